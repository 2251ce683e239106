import asyncio
import base64
import json

import numpy as np
import pytest
import soxr
from openai import AsyncOpenAI
from websockets.exceptions import InvalidStatus

from talkover import ToolCall
from talkover.app import Server
from talkover.audio import codecs
from talkover.audio.frames import IN_RATE, to_pcm, to_samples
from talkover.engines.scripted import ScriptedLLM
from talkover.loadtest.caller import Caller
from talkover.settings import Settings
from talkover.transports.clock import FrameClock
from tests.protocols.realtime_events import validate_event
from tests.support import create_tone, wait_until


class Client:
    """The openai SDK's own connection, with every event validated and stored."""

    def __init__(self, connection):
        self.sdk, self.events = connection, []

    async def wait_for_event(self, kind):
        async with asyncio.timeout(60):
            while True:
                self.events.append(event := validate_event(json.loads(await self.sdk.recv_bytes())))
                if event["type"] == kind:
                    return event
                assert event["type"] != "error", event

    async def update_session(self, **session):
        await self.sdk.session.update(session={"type": "realtime", **session})
        return (await self.wait_for_event("session.updated"))["session"]

    async def append_audio(self, samples, format="audio/pcm"):
        audio = codecs.AudioEncoder(IN_RATE, format).feed(to_pcm(samples))
        await self.sdk.input_audio_buffer.append(audio=base64.b64encode(audio).decode())

    async def create_text_item(self, text):
        content = [{"type": "input_text", "text": text}]
        await self.sdk.conversation.item.create(
            item={"type": "message", "role": "user", "content": content}
        )


@pytest.fixture
def connect(stack):
    async def connect(url, key="any-key"):
        sdk = await stack.enter_async_context(AsyncOpenAI(base_url=f"{url}/v1", api_key=key))
        client = Client(await stack.enter_async_context(sdk.realtime.connect(model="gpt-realtime")))
        client.session = (await client.wait_for_event("session.created"))["session"]
        return client

    return connect


@pytest.fixture
def serve_with_llm(stack, tmp_path):
    def serve_with_llm(llm):
        settings = Settings(engines="scripted", auth=False, port=0, data_dir=tmp_path)
        return stack.enter_async_context(Server(settings, given={"llm": [llm]}).serving())

    return serve_with_llm


@pytest.mark.exclusive
async def test_a_spoken_conversation_with_an_interruption_on_the_local_engines(
    serve, connect, client, synthesize_speech
):
    url = await serve(engines="local")
    realtime = await connect(url)
    await realtime.update_session(
        instructions="Answer at length.", audio={"output": {"voice": "marin"}}
    )
    await realtime.append_audio(synthesize_speech("Can you tell me a long story about the ocean?"))
    assert (
        "ocean"
        in (await realtime.wait_for_event("conversation.item.input_audio_transcription.completed"))[
            "transcript"
        ]
    )
    for _ in range(60):
        await realtime.wait_for_event("response.output_audio.delta")
    await realtime.append_audio(synthesize_speech("Actually, what is the capital of France?"))
    await realtime.wait_for_event("input_audio_buffer.speech_started")
    canceled = (await realtime.wait_for_event("response.done"))["response"]
    assert (canceled["status"], canceled["status_details"]["reason"]) == (
        "cancelled",
        "turn_detected",
    )
    await realtime.wait_for_event("response.output_audio_transcript.delta")
    record = await client(url)(
        "GET", f"/api/conversations/{realtime.session['id'].removeprefix('sess_')}"
    )
    assert record["messages"][1]["text"] == canceled["output"][0]["content"][0]["transcript"]
    assert "France" in record["messages"][2]["text"]


async def test_a_function_call_waits_for_its_output_and_then_for_response_create(
    serve_with_llm, connect
):
    llm = ScriptedLLM([ToolCall("weather", {"city": "Oslo"}), "It is raining."])
    realtime = await connect(await serve_with_llm(llm))
    tool = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
    await realtime.update_session(instructions="Be wet.", tools=[tool], output_modalities=["text"])
    await realtime.create_text_item("Weather?")
    await realtime.sdk.response.create(response={"metadata": {"for": "me"}})
    response = (await realtime.wait_for_event("response.done"))["response"]
    (call,) = response["output"]
    assert (call["name"], json.loads(call["arguments"]), response["metadata"]) == (
        "weather",
        {"city": "Oslo"},
        {"for": "me"},
    )
    await realtime.sdk.conversation.item.create(
        item={"type": "function_call_output", "call_id": call["call_id"], "output": "rain"}
    )
    await asyncio.sleep(0.3)
    assert len(llm.prompts) == 1
    await realtime.sdk.response.create()
    assert (await realtime.wait_for_event("response.output_text.done"))["text"] == "It is raining."
    assert [m["content"] for m in llm.prompts[-1]] == ["Be wet.", "Weather?", "rain"]
    assert not any("audio" in event["type"] for event in realtime.events)


@pytest.mark.parametrize("format", codecs.SAMPLE_RATES)
async def test_manual_turns_in_each_format(api, connect, synthesize_speech, format):
    realtime = await connect(api.url)
    await realtime.update_session(
        audio={
            "input": {"turn_detection": None, "format": {"type": format}},
            "output": {"format": {"type": format}},
        }
    )
    await realtime.append_audio(np.pad(synthesize_speech("Hello there."), (0, 3 * IN_RATE)), format)
    await asyncio.sleep(0.8)
    await realtime.sdk.input_audio_buffer.commit()
    assert (await realtime.wait_for_event("input_audio_buffer.committed")) is realtime.events[2]
    assert (await realtime.wait_for_event("conversation.item.input_audio_transcription.completed"))[
        "transcript"
    ]
    await realtime.sdk.response.create(response={"max_output_tokens": 3})
    assert (await realtime.wait_for_event("response.done"))["response"]["status"] == "incomplete"
    assert sum(event["type"] == "response.created" for event in realtime.events) == 1
    audio = b"".join(
        base64.b64decode(e["delta"])
        for e in realtime.events
        if e["type"] == "response.output_audio.delta"
    )
    samples = to_samples(codecs.AudioDecoder(format, IN_RATE).feed(audio))
    assert len(samples) == pytest.approx(0.9 * IN_RATE, rel=0.03)
    assert np.abs(np.fft.rfft(samples, IN_RATE)).argmax() == 220


async def test_a_commit_under_server_detection_waits_for_response_create(
    api, connect, synthesize_speech
):
    realtime = await connect(api.url)
    await realtime.append_audio(
        synthesize_speech("What is the weather like today")[: -IN_RATE // 4]
    )
    await realtime.sdk.input_audio_buffer.commit()
    await realtime.sdk.response.create(response={"output_modalities": ["text"]})
    assert (await realtime.wait_for_event("response.done"))["response"]["output_modalities"] == [
        "text"
    ]
    await realtime.sdk.output_audio_buffer.clear()
    await realtime.wait_for_event("output_audio_buffer.cleared")


async def test_cancel_truncate_and_delete_change_the_next_prompt(serve_with_llm, connect):
    realtime = await connect(
        await serve_with_llm(llm := ScriptedLLM(["one two three four five six seven eight nine."]))
    )
    for text in ("Forget me.", "Count."):
        await realtime.create_text_item(text)
    deleted_id = (await realtime.wait_for_event("conversation.item.added"))["item"]["id"]
    await realtime.sdk.conversation.item.delete(item_id=deleted_id)
    await realtime.sdk.response.create()
    for _ in range(4):
        item_id = (await realtime.wait_for_event("response.output_audio_transcript.delta"))[
            "item_id"
        ]
    await realtime.sdk.response.cancel()
    assert (await realtime.wait_for_event("response.done"))["response"]["status_details"][
        "reason"
    ] == "client_cancelled"
    await realtime.sdk.conversation.item.truncate(
        item_id=item_id, content_index=0, audio_end_ms=600
    )
    await realtime.sdk.conversation.item.retrieve(item_id=item_id)
    assert (await realtime.wait_for_event("conversation.item.retrieved"))["item"]["content"][0][
        "transcript"
    ] == "one two"
    await realtime.create_text_item("Again.")
    await realtime.sdk.response.create()
    await realtime.wait_for_event("response.output_audio.delta")
    assert [m["content"] for m in llm.prompts[-1][1:]] == ["Count.", "one two", "Again."]


async def test_unsupported_fields_are_named_in_errors_and_the_session_continues(api, connect):
    realtime = await connect(api.url)
    for event, expected_text in [
        ({"type": "session.update", "session": {"prompt": {"id": "p"}}}, "prompt"),
        (
            {
                "type": "session.update",
                "session": {"tools": [{"type": "mcp", "server_label": "x"}]},
            },
            "tools.0.type",
        ),
        ({"type": "session.update", "session": {"audio": {"output": {"speed": 1.5}}}}, "speed"),
        (
            {"type": "session.update", "session": {"audio": {"output": {"voice": "nobody"}}}},
            "voice",
        ),
        ({"type": "session.update", "session": {"modalities": ["text"]}}, "modalities"),
        ({"type": "response.create", "response": {"conversation": "none"}}, "conversation"),
        (
            {
                "type": "conversation.item.create",
                "item": {"role": "user", "content": [{"type": "input_image"}]},
            },
            "content.0.type",
        ),
        ({"type": "input_audio_buffer.append", "audio": "?"}, "base64"),
        ({"type": "input_audio_buffer.commit"}, "empty"),
        ({"type": "response.cancel"}, "no response"),
        ({"type": "transcription_session.update"}, "transcription_session.update"),
    ]:
        await realtime.sdk.send(event | {"event_id": "mine"})
        error = (await realtime.wait_for_event("error"))["error"]
        assert expected_text in error["message"] and error["event_id"] == "mine"
    assert (await realtime.update_session(instructions="Still here."))[
        "instructions"
    ] == "Still here."


async def test_keys_client_secrets_admission_and_the_sdks_webrtc_form(
    serve, connect, client, stack
):
    url = await serve(admin_token="a-long-admin-token", max_calls=2)
    sdk = await stack.enter_async_context(
        AsyncOpenAI(base_url=f"{url}/v1", api_key="a-long-admin-token")
    )
    secret = await sdk.realtime.client_secrets.create(
        session={"type": "realtime", "instructions": "Rhyme."}
    )
    type(secret).model_validate(secret.to_dict())
    assert (await connect(url, secret.value)).session["instructions"] == "Rhyme."
    assert await client(url, secret.value)("POST", "/v1/realtime/client_secrets", {}) == (
        403,
        "forbidden",
    )
    stack.push_async_callback((caller := Caller(None, FrameClock())).close)
    answer = await sdk.realtime.calls.create(
        sdp=(await caller.create_offer())["sdp"], session={"type": "realtime"}
    )
    assert (
        answer.text.startswith("v=0")
        and "/v1/realtime/calls/" in answer.response.headers["Location"]
    )
    for key, status in (("sk-wrong", "401"), (secret.value, "503")):
        with pytest.raises(InvalidStatus, match=status):
            await connect(url, key)


@pytest.mark.parametrize(
    ("operator_choice", "query", "expected"),
    [
        ({}, "", False),
        ({}, "?record=true", True),
        ({"record": True}, "", True),
        ({"record": True}, "?record=false", False),
        ({"record": False}, "?record=true", False),
    ],
)
async def test_a_call_is_recorded_only_on_request(serve, client, operator_choice, query, expected):
    admin = client(await serve())
    secret = await admin("POST", "/v1/realtime/client_secrets", operator_choice)
    async with client(admin.url, secret["value"]).http.ws_connect(f"/v1/realtime{query}") as socket:
        conversation_id = (await socket.receive_json())["session"]["id"].removeprefix("sess_")
        audio = base64.b64encode(to_pcm(create_tone(1, 24_000))).decode()
        content = [{"type": "input_text", "text": "Hello"}]
        item = {"type": "message", "role": "user", "content": content}
        await socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
        await socket.send_json({"type": "conversation.item.create", "item": item})
        await socket.send_json({"type": "response.create"})
        while (await socket.receive_json())["type"] != "response.output_audio.delta":
            pass

    async def has_ended():
        return not (await admin("GET", "/healthz"))["calls"]

    await wait_until(has_ended)
    response = await admin.http.get(f"/api/conversations/{conversation_id}/recording")
    assert response.status == (200 if expected else 404)


@pytest.mark.parametrize(("source", "target"), [(24_000, 16_000), (8000, 16_000), (24_000, 8000)])
def test_resampling_matches_soxr_across_chunk_boundaries(source, target):
    pcm, resampler = (
        to_pcm(
            create_tone(0.5, source, 1000)
            + create_tone(0.5, source, 0.45 * source) * (source > target)
        ),
        codecs.Resampler(source, target),
    )
    actual = to_samples(
        b"".join(resampler.feed(pcm[offset : offset + 202]) for offset in range(0, len(pcm), 202))
    )
    delay = codecs.FILTER_HALF_WIDTH * target // min(source, target)
    expected = soxr.resample(to_samples(pcm), source, target)
    assert np.abs(actual[delay:] - expected[:-delay])[200:-200].max() < 0.002
