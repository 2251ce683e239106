"""Admission control, isolation between calls, and resource leaks."""

import asyncio
import gc
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from aioice import ice

from talkover import Say
from talkover.calls import admission
from talkover.calls.admission import Admission
from talkover.calls.slots import SharedCallSlots
from talkover.engines.protocols import Capabilities
from talkover.engines.scripted import ScriptedSTT
from talkover.errors import RequestError
from talkover.loadtest.caller import Caller, open_call
from talkover.settings import Settings
from talkover.store import database
from talkover.telemetry.metrics import Metrics
from talkover.transports.clock import FrameClock
from tests.calls.support import get_metrics, send_text_and_wait
from tests.support import wait_until


async def test_200_calls_leak_no_resources_when_half_disconnect_abruptly(
    serve, client, monkeypatch
):
    monkeypatch.setattr(ice, "CONSENT_INTERVAL", 0.2)
    monkeypatch.setattr(ice, "CONSENT_FAILURES", 2)
    # A pool starts its threads on demand, so a larger one can grow at any time without a leak.
    monkeypatch.setattr(database, "READER_COUNT", 1)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    api, clock = client(await serve(admission=False)), FrameClock()

    async def run_call(close_gracefully):
        await (caller := Caller(api.http, clock)).connect()
        await send_text_and_wait(caller)
        await caller.close(close_gracefully)

    async def is_idle():
        return (await api("GET", "/healthz"))["calls"] == 0

    async def count_resources_after(call_count):
        for _ in range(call_count // 10):
            await asyncio.gather(*(run_call(n % 2) for n in range(10)))
        await wait_until(is_idle, 60)
        await asyncio.sleep(1)
        gc.collect()
        socket_count = len(psutil.Process().net_connections("udp"))
        return (
            len(asyncio.all_tasks()),
            threading.active_count(),
            socket_count,
            len(gc.get_objects()),
        )

    *early, objects_early = await count_resources_after(40)
    *late, objects_late = await count_resources_after(160)
    assert late == early and late[-1] == 0
    assert objects_late - objects_early < 160 * 20  # a leaked call would add thousands


async def test_a_stalled_agent_does_not_block_other_calls(serve):
    async def agent(turn):
        await asyncio.sleep(1000 * (turn.text == "Slow"))
        yield Say("Here.")

    url = await serve(agent)
    async with open_call(url) as stalled, open_call(url) as other:
        stalled.send("user:text", text="Slow")
        await send_text_and_wait(other)
        assert not stalled.sounds and stalled.counts["frames"]


async def test_a_refusal_is_a_503_with_retry_after_and_is_counted(
    serve, client, stack, monkeypatch
):
    monkeypatch.setattr(ScriptedSTT, "capabilities", Capabilities(shares_cpu=True))
    monkeypatch.setattr(admission, "SAMPLE_INTERVAL_S", 0.05)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 1)
    api = client(await serve())
    callers = [await stack.enter_async_context(open_call(api.url)) for _ in range(2)]
    offer = {"sdp": callers[0].connection.localDescription.sdp, "type": "offer"}
    response = await api.http.post("/api/calls", json=offer)
    assert (response.status, response.headers["Retry-After"]) == (503, "2")
    await send_text_and_wait(callers[0])
    await asyncio.sleep(0.3)  # several sample intervals
    samples = await get_metrics(api)
    assert (
        samples["talkover_calls_refused_total",]
        == samples["talkover_stage_seconds_count", "llm"]
        == 1
    )
    assert samples["talkover_active_calls",] == 2
    assert (
        samples["talkover_frames_total",] > 0
        and samples["talkover_frame_lateness_seconds_count",] > 0
    )


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_replacing_call_inherits_its_slot(is_shared):
    controller = Admission(Settings(max_calls=2), [], 2, Metrics(None))
    with tempfile.TemporaryFile() as lock_file:
        if is_shared:
            controller.slots = SharedCallSlots(2, lock_file.fileno())
        for _ in range(3):
            controller.check_capacity()
        replaced, _ = controller.acquire(), controller.acquire()
        replacement = controller.acquire(replaces=True)
        replaced.release()
        replaced.release()
        for check in (controller.acquire, controller.check_capacity):
            with pytest.raises(RequestError, match="max-calls"):
                check()
        replacement.release()
        controller.acquire()
