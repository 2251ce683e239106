"""Signals, worker processes, the shared call limit, and the banner of an embedded app."""

import asyncio
import os
import pty
import signal
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import psutil
import pytest
from aiohttp.test_utils import TestServer

from talkover import create_app
from talkover.http.auth.authentication import Authenticator
from talkover.loadtest.caller import open_call
from talkover.runtime import signals
from tests.calls.support import get_metrics, send_text_and_wait
from tests.support import run_server_process, wait_until

# Runs the CLI with a slow `Store.close` that leaves a marker file at its start and at its end.
SLOW_CLOSE_SCRIPT = """
import asyncio, os, pathlib
from talkover.cli import main as cli
from talkover.store import Store

async def close_slowly(self, close=Store.close):
    pathlib.Path(f"closing-{os.getpid()}").touch()
    await asyncio.sleep(0.7)
    await close(self)
    pathlib.Path(f"closed-{os.getpid()}").touch()

Store.close = close_slowly
cli.main()
"""


@pytest.fixture
def start_process(stack, tmp_path):
    def start_process(*flags, **options):
        command = "-c", SLOW_CLOSE_SCRIPT, "serve", "--port=0", "--engines=scripted"
        url, process = stack.enter_context(
            run_server_process(f"--data-dir={tmp_path}", *flags, command=command, **options)
        )
        stack.callback(process.send_signal, signal.SIGINT)
        return url, process

    return start_process


def signal_all_processes(process, signal_number):
    parent = psutil.Process(process.pid)
    for member in [parent, *parent.children()]:
        member.send_signal(signal_number)


async def wait_for_exit(process):
    await wait_until(lambda: process.poll() is not None)
    return process.returncode


async def wait_until_draining(api):
    async def is_draining():
        return await api("GET", "/readyz") == (503, "draining")

    await wait_until(is_draining)


@pytest.mark.integration
@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP], ids=["TERM", "HUP"])
async def test_a_signal_to_every_process_drains(
    start_process, client, tmp_path, worker_count, signal_number
):
    terminal, terminal_device = pty.openpty()
    reset_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # pytest may be in nohup
    url, process = start_process(
        f"--workers={worker_count}", stderr=terminal_device, preexec_fn=reset_sighup
    )
    async with open_call(url) as caller:
        os.close(terminal_device)
        os.close(terminal)  # every later log line fails
        signal_all_processes(process, signal_number)
        await wait_until_draining(client(url))
        await asyncio.sleep(2 * signals.DUPLICATE_WINDOW_S)
        process.send_signal(signal.SIGHUP)
        await asyncio.sleep(0.2)
        await send_text_and_wait(caller)
        assert not caller.get_events("conversation:ended")
    assert await wait_for_exit(process) == 0
    assert len([*tmp_path.glob("closed-*")]) == worker_count


@pytest.mark.integration
@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
async def test_a_second_signal_stops_calls_and_no_later_one_interrupts_the_store(
    start_process, client, tmp_path, worker_count, signal_number
):
    url, process = start_process(f"--workers={worker_count}")
    async with open_call(url) as caller:
        process.terminate()
        await wait_until_draining(client(url))
        await asyncio.sleep(2 * signals.DUPLICATE_WINDOW_S)
        process.send_signal(signal_number)
        await wait_until(lambda: len([*tmp_path.glob("closing-*")]) == worker_count)
        process.send_signal(signal.SIGINT)
        process.terminate()
        await caller.wait_until(lambda: caller.get_events("conversation:ended"))
        assert caller.get_events("conversation:ended")[0]["reason"] == "server_stopped"
    assert await wait_for_exit(process) == 0
    assert len([*tmp_path.glob("closed-*")]) == worker_count


async def test_sighup_stays_ignored_under_nohup(start_process, client):
    ignore_sighup = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    url, process = start_process("--workers=2", preexec_fn=ignore_sighup)
    workers = psutil.Process(process.pid).children()
    signal_all_processes(process, signal.SIGHUP)
    await asyncio.sleep(1)
    assert (await client(url)("GET", "/readyz"))["status"] == "ready"
    assert psutil.Process(process.pid).children() == workers


def test_a_forwarded_duplicate_of_sigterm_does_not_stop_calls(monkeypatch):
    actions = []
    policy = signals.ShutdownPolicy(lambda: actions.append("drain"), lambda: actions.append("stop"))
    for time_s in (100, 100.01, 101):
        monkeypatch.setattr(signals.time, "monotonic", lambda time_s=time_s: time_s)
        policy.handle_signal(signal.SIGTERM)
    monkeypatch.undo()
    assert actions == ["drain", "drain", "stop"]


async def open_websocket_calls(stack, api, attempt_count):
    """Dial concurrently, and return the number of calls admitted."""

    async def dial():
        try:
            await stack.enter_async_context(api.http.ws_connect("/v1/realtime"))
        except aiohttp.WSServerHandshakeError as error:
            assert error.status == 503
            return False
        return True

    return sum(await asyncio.gather(*(dial() for _ in range(attempt_count))))


async def test_workers_admit_exactly_max_calls_also_after_a_kill(start_process, client):
    url, process = start_process("--workers=2", "--max-calls=5")
    api = client(url)

    async def has_gauges(active_calls):
        samples = await get_metrics(client(url))
        gauges = samples.get(("talkover_active_calls",)), samples.get(("talkover_call_capacity",))
        return gauges == (active_calls, 5)

    async with AsyncExitStack() as calls:
        assert await open_websocket_calls(calls, api, 12) == 5
    await wait_until(partial(has_gauges, 0))
    async with AsyncExitStack() as calls:
        assert [await open_websocket_calls(calls, api, 1) for _ in range(7)] == [1] * 5 + [0] * 2
        parent = psutil.Process(process.pid)
        for worker in (killed_workers := parent.children()):
            worker.kill()
        await wait_until(
            lambda: [
                c for c in parent.children() if c not in killed_workers and c.net_connections()
            ]
        )
        await wait_until(partial(has_gauges, 0))
        assert await open_websocket_calls(calls, api, 12) == 5


@pytest.mark.parametrize("auth", [True, False])
async def test_an_embedded_app_prints_sign_in_help_once(tmp_path, monkeypatch, capsys, auth):
    monkeypatch.setattr(Authenticator, "format_sign_in_help", lambda self, url: f"help for {url!r}")
    async with TestServer(create_app(engines="scripted", data_dir=tmp_path, auth=auth)):
        assert capsys.readouterr().out.split("\n").count("  help for ''") == auth


async def test_workers_are_restarted_share_calls_and_metrics_and_drain(tmp_path, client):
    flags = "--engines=scripted", f"--data-dir={tmp_path}", "--workers=2", "--drain-s=60"
    with run_server_process(*flags) as (url, process):
        api, parent = client(url), psutil.Process(process.pid)
        (killed := parent.children()[0]).kill()
        await wait_until(
            lambda: [c for c in parent.children() if c != killed and c.net_connections()][1:]
        )
        await asyncio.sleep(3)
        async with AsyncExitStack() as calls:
            callers = [await calls.enter_async_context(open_call(url)) for _ in range(14)]
            assert (await get_metrics(api))["talkover_active_calls",] == 14
            assert all(worker.net_connections("udp") for worker in parent.children())
            for superseded in callers[:4]:  # whichever worker the new call goes to
                await calls.enter_async_context(
                    open_call(url, conversation_id=superseded.conversation_id)
                )
                await superseded.wait_until(
                    lambda superseded=superseded: superseded.get_events("conversation:ended")
                )
            process.send_signal(signal.SIGTERM)
            await asyncio.sleep(0.5)
            assert await api("GET", "/readyz") == (503, "draining")
            await send_text_and_wait(callers[-1])
        assert await wait_until(lambda: process.poll() is not None) and process.returncode == 0
