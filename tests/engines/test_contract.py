"""One contract for every adapter: the real SDK against a fake, or the real local model."""

import asyncio
import json
import logging
import os
import re
import signal
import traceback
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from talkover import ToolCall
from talkover.agents.tools import create_tool
from talkover.audio.frames import IN_SILENCE
from talkover.chat.prompt import Prompt
from talkover.engines import registry
from talkover.engines.errors import (
    EngineBadRequestError,
    EngineOutageError,
    EngineRateLimitError,
    EngineRefusalError,
)
from talkover.engines.failover import LLMChain, STTChain, TTSChain
from talkover.engines.openai import OpenAI
from talkover.errors import EngineError, SetupError
from talkover.inference import process
from talkover.runtime.context import RequestContext, current_context
from talkover.settings import Settings
from tests.support import split_frames
from tests.vendors import KEY, VOICES, encode_numbers

STT = ["stt deepgram", "stt deepgram:flux", "stt openai"]
LLM = ["llm openai", "llm claude", "llm bedrock"]
TTS = ["tts cartesia", "tts elevenlabs", "tts openai:some-voice-model"]
HOSTED, LOCAL = [*STT, *LLM, *TTS], ["stt local", "llm local", "tts local"]
CHAINS = {"stt": STTChain, "llm": LLMChain, "tts": TTSChain}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
# Without a system message, the local model samples an off-topic reply in about 3% of requests.
BRIEF_QUESTION = [{"role": "system", "content": "Be brief."}, *QUESTION]
PHRASE = "Bees gather nectar from many flowers."


def create_tool_message(call_id):
    message = {"role": "tool", "name": "book", "arguments": {"seats": 9}, "content": "Full."}
    return message if call_id is None else message | {"call_id": call_id}


async def send_call_ids(llm, vendors, call_ids):
    """Return the tool call IDs that the vendor receives for a prompt with `call_ids`."""
    await anext(steps := llm.respond([*QUESTION, *map(create_tool_message, call_ids)]))
    await steps.aclose()
    messages = json.dumps(vendors.requests[-1]["messages"])
    sent_ids = re.findall(r'"id": "(.*?)"', messages)
    assert re.findall(r'"tool_(?:call|use)_id": "(.*?)"', messages) == sent_ids
    return sent_ids


@dataclass
class Adapter:
    role: str
    engine: object
    speech: bytes

    async def stream_results(self, engine=None):
        engine = engine or self.engine
        if self.role == "stt":
            stt_stream = engine.open_stream(1000)
            stt_stream.push(self.speech + IN_SILENCE * 8)
            stt_stream.request(1000, final=True)
            stream = stt_stream.stream_transcripts()
        else:
            stream = engine.stream(BRIEF_QUESTION) if self.role == "llm" else engine.speak(PHRASE)
        async with aclosing(stream):
            async for result in stream:
                yield result
                if self.role == "stt" and result.final:
                    return

    async def collect_results(self, engine=None):
        return [result async for result in self.stream_results(engine)]

    async def assert_works(self, engine=None):
        results = await self.collect_results(engine)
        if self.role == "stt":
            assert results[-1].text.lower().strip(".") in ("one two three", "good morning to you")
            assert 1000 <= results[-1].start_ms < 1900 <= results[-1].end_ms
        elif self.role == "llm":
            assert "Paris" in "".join(results)
        else:
            assert 1.2 < sum(len(chunk.pcm) / 2 / chunk.rate for chunk in results) < 4
            starts_ms = [ms for chunk in results for ms in chunk.word_starts_ms]
            assert len(starts_ms) == (0 if "openai" in self.engine.name else 6)
            assert starts_ms == sorted(starts_ms)


@pytest.fixture
def start_adapter(vendors, stack, synthesize_speech):
    async def start_adapter(name, timeout_s=5, live=False):
        role, name = name.split()
        settings = {role: name, "engine_timeout_s": timeout_s}
        is_real = live or name == "local"
        if not is_real:
            url = vendors.url + "/v1" * name.startswith("openai")
            settings |= {f"{role}_url": url, f"{role}_key": KEY}
        engine = registry.create_engine(Settings(**settings), role, name)
        stack.push_async_callback(engine.stop)
        await engine.start(print)
        speech = (
            b"".join(split_frames(synthesize_speech("Good morning to you.")))
            if is_real
            else encode_numbers(1, 2, 3)
        )
        return Adapter(role, engine, speech)

    return start_adapter


@pytest.mark.parametrize("name", HOSTED + LOCAL)
async def test_a_request_succeeds_records_usage_and_succeeds_after_a_cancellation(
    start_adapter, name
):
    adapter = await start_adapter(name)
    current_context.set(context := RequestContext())
    await adapter.assert_works()
    assert context.usage and min(context.usage.values()) > 0
    task = asyncio.create_task(adapter.collect_results())
    await asyncio.sleep(0.002)
    task.cancel()
    await asyncio.wait([task])
    await adapter.assert_works()


@pytest.mark.parametrize("name", LLM + TTS)
async def test_cancellation_propagates_to_the_vendor(start_adapter, vendors, name):
    adapter, vendors.piece_s = await start_adapter(name), 0.1
    async with aclosing(adapter.stream_results()) as results:
        await anext(results)
    async with asyncio.timeout(5):
        assert await vendors.cancellation_received.wait()


@pytest.mark.parametrize("name", LLM + TTS)
async def test_the_first_request_reuses_the_warm_connection(start_adapter, vendors, name):
    adapter = await start_adapter(name)
    assert len(vendors.connections) == 1
    await adapter.assert_works()
    assert len(vendors.connections) == 1


@pytest.mark.parametrize("name", HOSTED)
async def test_an_engine_reconnects_after_its_idle_connection_closes(start_adapter, vendors, name):
    adapter = await start_adapter(name)
    await adapter.assert_works()
    vendors.drop_connections()
    await asyncio.sleep(0.05)
    await adapter.assert_works()


@pytest.mark.parametrize("name", HOSTED)
@pytest.mark.parametrize(
    ("fault", "error_type", "message"),
    [
        (400, EngineBadRequestError, "HTTP 400"),
        (401, EngineBadRequestError, "refused the key. Check [A-Z_]+"),
        (402, EngineRateLimitError, "used up its quota"),
        (429, EngineRateLimitError, "rate limit"),
        (503, EngineOutageError, "HTTP 503"),
        ("stall", EngineOutageError, "timed out after 0.3 s"),
        ("drop", EngineOutageError, "incomplete or invalid response|is unreachable"),
    ],
)
async def test_a_failure_raises_a_typed_error_without_the_key_or_sdk_retries(
    start_adapter, vendors, caplog, name, fault, error_type, message
):
    caplog.set_level(logging.INFO)
    adapter = await start_adapter(name, timeout_s=0.3 if fault == "stall" else 5)
    vendors.drop_connections()
    await asyncio.sleep(0.02)
    vendors.fault, vendors.remaining_fault_count = fault, 1
    with pytest.raises(error_type, match=message) as raised:
        await adapter.collect_results()
    assert KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text
    adapter.engine.timeout_s = 5
    await adapter.assert_works()


# Raw audio over HTTP has no last message, so only a broken connection reveals truncation there.
@pytest.mark.parametrize("name", [*STT, *LLM, "tts cartesia", "tts elevenlabs"])
async def test_a_truncated_stream_is_an_outage(start_adapter, vendors, name):
    adapter, vendors.fault = await start_adapter(name), "cut"
    with pytest.raises(EngineOutageError, match="incomplete or invalid response"):
        await adapter.collect_results()


@pytest.mark.parametrize("name", HOSTED)
async def test_an_empty_response_is_an_error_except_for_stt(start_adapter, vendors, name):
    adapter, vendors.fault = await start_adapter(name), "empty"
    if adapter.role == "stt":
        assert (await adapter.collect_results())[-1].text == ""
    else:
        with pytest.raises(
            EngineError, match=r"empty reply|no audio|incomplete or invalid response"
        ):
            await adapter.collect_results(CHAINS[adapter.role]([adapter.engine]))


@pytest.mark.integration
@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["drop", "stall"])
async def test_a_request_is_retried_after_a_worker_exits_or_stalls(
    start_adapter, monkeypatch, name, fault
):
    monkeypatch.setattr(process, "RESPONSE_TIMEOUT_S", 3)
    adapter = await start_adapter(name)
    os.kill(adapter.engine.pids[0], fault)
    await adapter.assert_works(CHAINS[adapter.role]([adapter.engine]))


@pytest.mark.parametrize("name", HOSTED)
def test_a_missing_key_error_names_the_variable(name, monkeypatch):
    monkeypatch.setattr("boto3.Session.get_credentials", lambda self: None)
    role, name = name.split()
    with pytest.raises(SetupError, match=r"needs a key\. Set [A-Z_]+"):
        registry.create_engine(Settings(**{role: name}), role, name)


@pytest.mark.parametrize("name", [name for name in HOSTED if name != "llm bedrock"])
async def test_a_rejected_key_is_reported_at_startup(start_adapter, vendors, capsys, name):
    vendors.fault = 401
    await start_adapter(name)
    assert "refused the key" in capsys.readouterr().out


@pytest.mark.parametrize("name", LLM)
async def test_tool_calls_and_results_use_the_vendors_format_and_ids(start_adapter, vendors, name):
    def book(seats: int): ...

    llm, vendors.tool_call = (await start_adapter(name)).engine, ("book", {"seats": 2})
    tool_message = create_tool_message("call00001")
    steps = [step async for step in llm.respond([*QUESTION, tool_message], [create_tool(book)])]
    assert steps == [ToolCall("book", {"seats": 2})]
    assert steps[0].id == vendors.tool_call_id
    _, call, result = vendors.requests[-1]["messages"]
    assert "call00001" in str(call) and "call00001" in str(result) and "Full." in str(result)
    assert "seats" in str(vendors.requests[-1]["tools"])


@pytest.mark.parametrize("name", LLM)
async def test_missing_repeated_and_invalid_call_ids_are_replaced(start_adapter, vendors, name):
    llm = (await start_adapter(name)).engine
    call_ids = ["call00001", "call00001", None, None, "", "functions.book:0", "x" * 65, "é" * 9]
    sent_ids = await send_call_ids(llm, vendors, call_ids)
    assert sent_ids[0] == "call00001" and len(set(sent_ids)) == len(call_ids)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", call_id) for call_id in sent_ids)
    assert await send_call_ids(llm, vendors, call_ids[-3:]) == sent_ids[-3:]


@pytest.mark.parametrize("name", LLM)
@pytest.mark.parametrize("call_id", ["toolu_01A09q90qw90lq917835lq9", None])
async def test_a_vendor_gets_its_own_call_id_back(start_adapter, vendors, name, call_id):
    llm = (await start_adapter(name)).engine
    vendors.tool_call, vendors.tool_call_id = ("book", {}), call_id
    (call,) = [step async for step in llm.respond(QUESTION)]
    assert call.id == (call_id or "")
    (sent_id,) = await send_call_ids(llm, vendors, [call.id])
    assert sent_id == call_id if call_id else sent_id.isalnum()


@pytest.mark.parametrize(
    ("is_openai", "length", "is_kept"), [(True, 40, True), (True, 41, False), (False, 40, False)]
)
async def test_another_vendors_call_id_is_kept_only_if_the_server_is_known_to_accept_it(
    start_adapter, vendors, is_openai, length, is_kept
):
    llm, call_id = (await start_adapter("llm openai")).engine, "toolu_".ljust(length, "x")
    llm.is_openai = is_openai
    assert (await send_call_ids(llm, vendors, [call_id]) == [call_id]) == is_kept


@pytest.mark.parametrize("name", ["llm claude", "llm bedrock"])
async def test_a_refusal_raises_a_refusal_error(start_adapter, vendors, name):
    adapter, vendors.stop_reason = await start_adapter(name), "refusal"
    with pytest.raises(EngineRefusalError, match="declined"):
        await adapter.collect_results()


@pytest.mark.parametrize("name", HOSTED)
async def test_capabilities_describe_the_adapter(start_adapter, name):
    adapter = await start_adapter(name)
    capabilities, is_llm = adapter.engine.capabilities, adapter.role == "llm"
    assert capabilities.streaming == (name != "stt openai")
    assert capabilities.tools == capabilities.schemas == bool(capabilities.context_size) == is_llm
    assert CHAINS[adapter.role]([adapter.engine]).capabilities == capabilities


async def test_a_prompt_is_fitted_to_the_context_size(stack, vendors):
    llm = OpenAI(url=f"{vendors.url}/v1", key=KEY, context=1024)
    stack.push_async_callback(llm.stop)
    await llm.generate_text(Prompt(QUESTION * 200))
    assert llm.capabilities.context_size == 1024
    assert 20 < len(vendors.requests[-1]["messages"]) < 50


@pytest.mark.parametrize("name", LLM)
@pytest.mark.parametrize("reply", ["Paris is the capital.", "the capital."])
async def test_a_prefix_is_continued_whether_or_not_the_model_repeats_it(
    start_adapter, vendors, name, reply
):
    llm, vendors.reply = (await start_adapter(name)).engine, reply
    assert await llm.generate_text(Prompt(QUESTION, prefix="Paris is")) == " the capital."


@pytest.mark.parametrize("name", [*LLM, "llm local"])
async def test_structured_output_matches_the_schema(start_adapter, vendors, name):
    class Answer(BaseModel, extra="forbid"):
        city: Literal["Paris"]

    llm, vendors.reply = (await start_adapter(name)).engine, '{"city": "Paris"}'
    vendors.tool_call = ("answer", {"city": "Paris"}) if "bedrock" in name else None
    assert await llm.generate_structured(QUESTION, Answer) == Answer(city="Paris")
    assert all("'city'" in str(request) for request in vendors.requests)


@pytest.mark.parametrize("name", ["tts cartesia", "tts elevenlabs"])
async def test_every_page_of_voices_is_listed(start_adapter, name):
    assert [voice.id for voice in await (await start_adapter(name)).engine.list_voices()] == VOICES


async def test_a_retired_openai_speech_model_has_a_specific_error(start_adapter, vendors):
    adapter, vendors.fault = await start_adapter("tts openai:tts-1"), 404
    with pytest.raises(EngineBadRequestError, match="speech models end"):
        await adapter.collect_results()


async def test_openai_chat_requests_opt_out_of_storage(start_adapter, vendors):
    await (await start_adapter("llm openai")).assert_works()
    assert [request["store"] for request in vendors.requests] == [False]


async def test_store_is_omitted_once_a_compatible_server_rejects_it(start_adapter, vendors):
    adapter, vendors.unknown_fields = await start_adapter("llm openai"), ("store",)
    await adapter.assert_works()
    await adapter.assert_works()
    assert ["store" in request for request in vendors.requests] == [True, False, False]


async def test_store_is_kept_after_an_unrelated_rejection(start_adapter, vendors):
    adapter, vendors.unknown_fields = await start_adapter("llm openai"), ("messages",)
    with pytest.raises(EngineBadRequestError, match="HTTP 400"):
        await adapter.collect_results()
    assert [request["store"] for request in vendors.requests] == [False]


async def test_the_store_keyword_overrides_the_default(stack, vendors):
    llm = OpenAI(url=f"{vendors.url}/v1", key=KEY, store=True)
    stack.push_async_callback(llm.stop)
    await llm.generate_text(Prompt(QUESTION))
    assert [request["store"] for request in vendors.requests] == [True]


@pytest.mark.integration
@pytest.mark.parametrize("name", LOCAL)
async def test_a_worker_ignores_signals_for_the_process_group(start_adapter, name):
    adapter = await start_adapter(name)
    (pid,) = adapter.engine.pids
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.kill(pid, signal_number)
    await adapter.assert_works()
    assert adapter.engine.pids == [pid]


@pytest.mark.live
@pytest.mark.parametrize("name", [name for name in HOSTED if not name.startswith("tts openai")])
async def test_a_request_to_the_live_service_succeeds(start_adapter, name):
    try:
        adapter = await start_adapter(name, timeout_s=15, live=True)
    except SetupError as error:
        pytest.skip(str(error))
    await adapter.assert_works()
