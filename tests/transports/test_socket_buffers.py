"""Bursts of input, and clients that stop reading, on each WebSocket protocol."""

import base64
import io
import json
from contextlib import suppress

import aiohttp
import av
import msgpack
import numpy as np
import pytest

from talkover.audio import codecs
from talkover.audio.frames import IN_RATE, to_pcm
from talkover.engines.scripted import QUESTION
from tests.protocols.telephone import AUTH_TOKEN, open_stream
from tests.support import split_frames, wait_until

BURST_MS = 20_000


@pytest.fixture
def burst(synthesize_speech):
    """Speech without a pause, which the scripted recognizer transcribes as one turn."""
    samples = synthesize_speech(
        "I am training for the marathon in April and I run every single morning"
    )
    return np.resize(samples[: -IN_RATE // 4], BURST_MS * IN_RATE // 1000)


async def get_ended_record(api):
    async def find_ended():
        page = await api("GET", "/api/conversations")
        return [summary for summary in page["conversations"] if summary["ended_at"]]

    return await api("GET", f"/api/conversations/{(await wait_until(find_ended))[0]['id']}")


def get_user_messages(record):
    return [message for message in record["messages"] if message["speaker"] == "user"]


def encode_audio(samples, format):
    return base64.b64encode(codecs.AudioEncoder(IN_RATE, format).feed(to_pcm(samples))).decode()


async def open_call(api):
    socket = await api.http.ws_connect("/api/calls/socket")
    await socket.send_json({"type": "call:start"})
    return socket


async def receive_events(socket):
    return [
        msgpack.unpackb(m.data) if isinstance(m.data, bytes) else json.loads(m.data)
        async for m in socket
    ]


@pytest.mark.parametrize("ending", ["event", "close", "superseded"])
async def test_a_burst_of_audio_is_transcribed_and_recorded(api, burst, ending):
    socket = await open_call(api)
    started = msgpack.unpackb(await socket.receive_bytes())
    for frame in split_frames(burst):
        for half in (frame[:320], frame[320:]):  # 2,000 messages within a second
            await socket.send_bytes(msgpack.packb({"type": "audio", "pcm": half}))
    if ending == "event":
        await socket.send_json({"type": "conversation:end"})
        assert (await receive_events(socket))[-1]["reason"] == "caller_ended"
    elif ending == "superseded":
        async with api.http.ws_connect("/api/calls/socket") as second:
            id = started["conversation_id"]
            await second.send_json({"type": "call:start", "conversation_id": id})
            assert (await receive_events(socket))[-1]["reason"] == "superseded"
            await second.receive()
    await socket.close()
    record = await get_ended_record(api)
    assert get_user_messages(record)[-1]["end_ms"] > BURST_MS - 500
    audio = await api("GET", f"/api/conversations/{record['id']}/export?format=audio")
    with av.open(io.BytesIO(audio)) as container:
        assert sum(f.samples / f.rate for f in container.decode(audio=0)) >= BURST_MS / 1000 - 0.1


async def test_text_after_a_burst_follows_its_transcript(api, burst):
    socket = await open_call(api)
    for frame in split_frames(burst[: IN_RATE * 9 // 10]):  # too short for a partial transcript
        await socket.send_bytes(msgpack.packb({"type": "audio", "pcm": frame}))
    await socket.send_json({"type": "user:text", "text": "Typed.", "id": "a"})
    await socket.send_json({"type": "conversation:end"})
    await receive_events(socket)
    texts = [message["text"] for message in get_user_messages(await get_ended_record(api))]
    assert " ".join(texts) == f"{QUESTION} Typed."


async def test_a_realtime_burst_is_transcribed_after_a_close(api, burst):
    async with api.http.ws_connect("/v1/realtime") as socket:
        audio = encode_audio(burst, "audio/pcm")
        await socket.send_json({"type": "input_audio_buffer.append", "audio": audio})
    assert get_user_messages(await get_ended_record(api))[-1]["end_ms"] > BURST_MS - 500


async def test_twilio_keys_and_stop_follow_a_burst(serve, client, burst):
    api = client(await serve(twilio_auth_token=AUTH_TOKEN))
    async with await open_stream(api) as socket:
        for second in np.split(burst, BURST_MS // 1000):
            payload = encode_audio(second, "audio/pcmu")
            await socket.send_json({"event": "media", "media": {"payload": payload}})
        for digit in "4719":
            await socket.send_json({"event": "dtmf", "dtmf": {"digit": digit}})
        await socket.send_json({"event": "stop"})
    *_, speech, keys = get_user_messages(await get_ended_record(api))
    assert speech["end_ms"] > BURST_MS - 2000 and keys["text"] == "[keypad entry 1, 4 keys]"
    assert (await api("GET", "/api/conversations?q=4719"))["total"] == 0


async def test_a_flood_does_not_drop_a_withdrawal_or_a_hang_up(api):
    socket = await open_call(api)
    for kind in ["user:busy"] * 200 + ["recording:stop", "conversation:end"]:
        await socket.send_json({"type": kind})
    kinds = [event.get("code", event["type"]) for event in await receive_events(socket)]
    assert {"too_fast", "recording:update", "conversation:ended"} <= set(kinds)


async def test_a_client_that_stops_reading_is_disconnected(api):
    content = [{"type": "input_text", "text": "x" * 100_000}] * 10
    item = {"id": "large", "type": "message", "role": "user", "content": content}
    async with api.http.ws_connect("/v1/realtime") as socket:
        await socket.send_json({"type": "conversation.item.create", "item": item})
        with suppress(aiohttp.ClientConnectionError):
            for _ in range(600):
                await socket.send_json({"type": "conversation.item.retrieve", "item_id": "large"})
        await get_ended_record(api)
        assert len([message async for message in socket]) < 60
