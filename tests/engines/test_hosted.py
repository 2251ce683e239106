"""Whole calls on hosted engines, against the fakes."""

import asyncio
import os
import sys

import aiohttp
import pytest
from websockets import InvalidStatus

from talkover.engines import deepgram
from talkover.loadtest.caller import open_call
from tests.vendors import KEY, REPLY


@pytest.fixture
def hosted_settings(vendors):
    os.environ |= dict.fromkeys(["DEEPGRAM_API_KEY", "CARTESIA_API_KEY", "ANTHROPIC_API_KEY"], KEY)
    urls = {f"{role}_url": vendors.url for role in ("stt", "llm", "tts")}
    return {"stt": "deepgram", "llm": "claude", "tts": "cartesia", **urls}


async def test_usage_and_cost_are_recorded(serve, hosted_settings, vendors):
    prices = {
        "claude": {"per_million_input_tokens": 1e6, "per_million_output_tokens": 1e7},
        "cartesia:sonic-3.5": {"per_million_characters": 1e6},
    }
    async with open_call(
        await serve(**hosted_settings, prices=prices), voice="voice-249"
    ) as caller:
        caller.send("user:text", text="What is the capital of France?")
        await caller.wait_until(lambda: caller.sounds and caller.get_silence_duration() > 0.5)
        usage = (await caller.fetch_conversation())["usage"]
    characters = len(REPLY) - (len([r for r in vendors.requests if "voice" in r]) - 1)
    assert (usage["input_tokens"], usage["output_tokens"]) == (11, 7)
    assert (usage["characters"], usage["discarded_drafts"]) == (characters, 0)
    assert usage["cost"] == pytest.approx(11 + 70 + characters)
    assert usage["audio_seconds"] > 1
    assert usage["by_engine"]["deepgram:nova-3"]["cost"] is None
    assert vendors.requests[-1]["voice"] == "voice-249"


async def test_a_rejected_key_is_reported_by_variable_and_never_disclosed(
    serve, hosted_settings, vendors, caplog
):
    url, vendors.fault = await serve(**hosted_settings), 401
    async with open_call(url) as caller:
        caller.send("user:text", text="Hello")
        await caller.wait_until(lambda: "ANTHROPIC_API_KEY" in str(caller.events))
        await caller.wait_until(lambda: "DEEPGRAM_API_KEY" in str(caller.events))
        assert KEY not in f"{caller.events} {await caller.fetch_conversation()} {caplog.text}"
        vendors.fault = None
        caller.send("user:text", text="Hello again")
        await caller.wait_until(lambda: caller.sounds)


async def test_a_key_alone_selects_no_hosted_engine(serve, hosted_settings, vendors):
    async with aiohttp.ClientSession(await serve()) as http:
        config = await (await http.get("/api/config")).json()
    assert set(config["engines"].values()) == {"scripted"}


async def test_openais_key_is_not_sent_to_another_server(serve, vendors):
    os.environ["OPENAI_API_KEY"] = "sk-for-openai-only"
    async with open_call(await serve(llm="openai:m", llm_url=f"{vendors.url}/v1")) as caller:
        caller.send("user:text", text="Hello")
        await caller.wait_until(lambda: caller.sounds)  # the fake would refuse that key
    assert not caller.get_events("error")


async def test_voice_previews_are_cached(serve, hosted_settings, vendors):
    async with aiohttp.ClientSession(await serve(**hosted_settings)) as http:
        voices = await (await http.get("/api/voices")).json()
        for _ in range(2):
            sample = await (await http.get("/" + voices[-1]["preview_url"])).read()
        assert (await http.get("/api/voices/nope/preview")).status == 404
    assert len(voices) == 250
    assert sample.startswith(b"RIFF") and len(sample) > 48_000
    assert len([request for request in vendors.requests if "voice" in request]) == 1


async def test_an_allowed_origin_may_call_but_not_read_records(serve):
    origin_header = {"Origin": "https://shop.example"}
    async with aiohttp.ClientSession(await serve(allow_origin="https://Shop.example/")) as http:
        preflight = await http.options("/api/calls", headers=origin_header)
        assert preflight.headers["Access-Control-Allow-Origin"] == origin_header["Origin"]
        assert (await http.get("/api/conversations/any", headers=origin_header)).status == 403
        embedded = {"Sec-Fetch-Site": "cross-site"}
        assert (await http.get("/api/voices/low/preview", headers=embedded)).status == 403


@pytest.mark.parametrize(("fault", "status"), [(None, 0), (401, 1)])
async def test_doctor_checks_each_hosted_engine(hosted_settings, vendors, tmp_path, fault, status):
    vendors.fault = fault
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in hosted_settings.items()]
    command = [sys.executable, "-m", "talkover", "doctor", "--port=0", f"--data-dir={tmp_path}"]
    doctor = await asyncio.create_subprocess_exec(*command, *flags, stdout=asyncio.subprocess.PIPE)
    report = (await doctor.communicate())[0].decode()
    assert doctor.returncode == status
    assert report.count("refused the key" if fault else " ms\n") == 3


async def test_a_rejected_handshake_is_not_logged_after_its_reader_is_cancelled(vendors, caplog):
    vendors.fault = 401
    url = f"{vendors.url.replace('http', 'ws')}/v1/listen"
    transport = deepgram._WebSocketTransport(url, {"Authorization": f"Token {KEY}"})
    cancelled_reader = asyncio.create_task(transport.recv())
    await asyncio.sleep(0)
    cancelled_reader.cancel()
    with pytest.raises(InvalidStatus):
        await transport.recv()
    await transport.close()
    assert KEY not in caplog.text
