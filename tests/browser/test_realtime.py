import subprocess
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from talkover import ToolCall
from talkover.app import Server
from talkover.audio.frames import IN_RATE
from talkover.engines.scripted import ScriptedLLM
from talkover.settings import Settings
from tests.protocols.realtime_events import validate_event
from tests.support import require_program

TEST_DIRECTORY = Path(__file__).parent
TRANSCRIPTS_EXPRESSION = "session.history.map((item) => item.content?.[0]?.transcript ?? '')"


@pytest.fixture(scope="module")
def bundle():
    esbuild = require_program("esbuild", TEST_DIRECTORY.parents[1] / "node_modules/.bin")
    return subprocess.check_output(
        [esbuild, TEST_DIRECTORY / "realtime-app.js", "--bundle"], text=True
    )


@pytest.fixture
async def open_application(bundle, stack, browse, client, tmp_path):
    """A factory that opens realtime-app.js on a separate origin, with a client secret."""

    async def get_index_page(request):
        return web.Response(text="<title>App</title>", content_type="text/html")

    async def open_application(microphone, engines, engine_instances):
        options = {
            "engines": engines,
            "allow_origin": str(site.make_url("/")),
            "admin_token": "a" * 16,
        }
        server = Server(Settings(port=0, data_dir=tmp_path, **options), given=engine_instances)
        url = await stack.enter_async_context(server.serving())
        secret = await client(url, "a" * 16)("POST", "/v1/realtime/client_secrets", {})
        page = await browse(str(site.make_url("/")), microphone=microphone, script=bundle)
        await page.evaluate(
            "(parameters) => start(...parameters)", [url, secret["value"], bool(engine_instances)]
        )
        return page

    app = web.Application()
    app.router.add_get("/", get_index_page)
    site = await stack.enter_async_context(TestServer(app))
    return open_application


async def get_validated_events(page):
    assert await page.evaluate("observed.errors") == []
    return [validate_event(event) for event in await page.evaluate("observed.events")]


@pytest.mark.exclusive
async def test_barge_in_cancels_the_response_on_the_local_engines(
    open_application, synthesize_speech
):
    question, barge_in = (
        synthesize_speech("Can you tell me a long story about the ocean?"),
        synthesize_speech("Actually, what is the capital of France?"),
    )
    microphone = np.concatenate([np.pad(question, (2 * IN_RATE, int(3.5 * IN_RATE))), barge_in])
    page = await open_application(microphone, "local", {})
    await page.wait_for_function(
        f"() => /ocean.*France[^|]*\\|\\w/is.test({TRANSCRIPTS_EXPRESSION}.join('|'))",
        timeout=80_000,
    )
    responses = [
        e["response"] for e in await get_validated_events(page) if e["type"] == "response.done"
    ]
    assert responses[0]["status_details"]["reason"] == "turn_detected"
    get_audio_energy = """async () => {
      const reports = await session.transport.connectionState.peerConnection.getStats();
      return [...reports.values()].find(({ type }) => type == "inbound-rtp").totalAudioEnergy;
    }"""
    assert await page.evaluate(get_audio_energy) > 0


async def test_the_client_executes_a_tool_call_and_returns_its_result(
    open_application, synthesize_speech
):
    llm = ScriptedLLM([ToolCall("weather", {"city": "Oslo"}), "It is raining."])
    page = await open_application(
        np.pad(synthesize_speech("How is the weather?"), 2 * IN_RATE), "scripted", {"llm": [llm]}
    )
    await page.wait_for_function(f"() => {TRANSCRIPTS_EXPRESSION}.includes('It is raining.')")
    assert await page.evaluate("observed.cities") == ["Oslo"]
    assert llm.prompts[-1][-1]["content"] == "rain"
    assert await get_validated_events(page)
