"""Loopback fakes of the vendors' wire protocols, written from their SDKs and documents."""

import asyncio
import base64
import json
import struct
import zlib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from aiohttp import web

from talkover.audio.frames import IN_BYTES_PER_MS, IN_SILENCE, OUT_RATE, to_pcm
from tests.support import create_tone

KEY = "sk-secret-0123456789"
REPLY = "Paris is the capital of France."
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
WORD_S = 0.3
VOICES = [f"voice-{n:03}" for n in range(250)]


def encode_numbers(*numbers):
    """Return audio that the fakes transcribe as `numbers`: 300 ms each, at 1000 times the value."""
    return b"".join(np.full(4800, 1000 * n, "<i2").tobytes() for n in numbers)


def decode_words(pcm):
    """Return the complete words in `encode_numbers` audio, each with its start and end."""
    time_s, words = 0, []
    for level, run in groupby(np.frombuffer(pcm, "<i2")[:: len(IN_SILENCE) // 2]):
        seconds = len(list(run)) * 0.02
        if level % 1000 == 0 and 0 < level < 10_000 and seconds > 0.25:
            words.append((WORDS[level // 1000], time_s, time_s + seconds))
        time_s += seconds
    return words


@dataclass
class FakeVendors:
    fault: object = None
    """An HTTP status, "stall", "empty", "cut" (a clean end) or "drop" (a reset), in mid-stream."""
    remaining_fault_count: float = float("inf")
    unknown_fields: tuple = ()
    """Request fields that get HTTP 400, as from a strict OpenAI-compatible server."""
    reply: str = REPLY
    tool_call: tuple | None = None
    tool_call_id: str | None = "vendor_id_1"
    stop_reason: str = "end_turn"
    hear: object = decode_words
    answers_finalize: bool = True
    final_s: float = 0
    first_token_s: float = 0
    first_audio_s: float = 0
    piece_s: float = 0
    url: str = ""
    requests: list = field(default_factory=list)
    connections: set = field(default_factory=set)
    cancellation_received: asyncio.Event = field(default_factory=asyncio.Event)

    def drop_connections(self):
        for transport in self.connections:
            transport.abort()

    async def kill(self):
        await self.site.stop()
        self.drop_connections()

    def consume_fault(self):
        self.remaining_fault_count -= 1
        return self.fault if self.remaining_fault_count >= 0 else None

    @web.middleware
    async def check_request(self, request, handler):
        self.connections.add(request.transport)
        credential = request.headers.get("Authorization") or request.headers.get("xi-api-key", "")
        status = isinstance(self.fault, int) and self.consume_fault()
        if status := status or (not credential.endswith((KEY, "none")) and 401):
            error = {"type": "error", "message": f"No: {credential}", "code": None}
            if status == 402:
                error["code"] = "insufficient_quota"
            return web.json_response({"error": error}, status=status)
        return await handler(request)

    async def pace_chunks(self, request, chunks, first_delay_s, closing_count=1):
        """Yield `chunks` with delays and the fault. The last `closing_count` end the stream."""
        fault = self.consume_fault()
        await asyncio.sleep(first_delay_s)
        if fault == "empty":
            chunks = chunks[len(chunks) - closing_count :]
        for index, chunk in enumerate(chunks):
            if index == len(chunks) // 2 and fault in ("stall", "cut", "drop"):
                await asyncio.sleep(3600 if fault == "stall" else 0.05)
                if fault == "drop":
                    request.transport.abort()
                return
            yield chunk
            await asyncio.sleep(self.piece_s)

    async def stream_response(self, request, chunks, first_delay_s, closing_count=1):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            async for chunk in self.pace_chunks(request, chunks, first_delay_s, closing_count):
                await response.write(chunk if isinstance(chunk, bytes) else chunk.encode())
        except asyncio.CancelledError, ConnectionError:
            self.cancellation_received.set()
            raise
        return response

    async def read_body(self, request):
        self.requests.append(await request.json())
        for name in self.requests[-1].keys() & self.unknown_fields:
            error = {"message": f"Unknown name {name!r}: Cannot find field."}
            raise web.HTTPBadRequest(text=json.dumps([{"error": error}]))
        return self.requests[-1]

    def get_tokens(self):
        return [] if self.tool_call else [f" {word}" for word in self.reply.split()]

    async def list_models(self, request):
        return web.json_response({"object": "list", "data": [], "has_more": False})

    async def handle_openai_chat(self, request):
        await self.read_body(request)
        deltas = [{"content": token} for token in self.get_tokens()]
        if self.tool_call:
            name, arguments = self.tool_call[0], json.dumps(self.tool_call[1])
            parts = [{"name": name}, *({"arguments": character} for character in arguments)]
            call = {"index": 0, "id": self.tool_call_id}  # some servers repeat the ID in each delta
            deltas = [{"content": None, "tool_calls": [call | {"function": p}]} for p in parts]
        chunks = [
            *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
            {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}},
        ]
        lines = [f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"]]
        return await self.stream_response(request, lines, self.first_token_s, closing_count=3)

    async def create_claude_events(self, request):
        messages = (await self.read_body(request))["messages"]
        if {messages[0]["role"], messages[-1]["role"]} != {"user"}:
            raise web.HTTPBadRequest
        block = {"type": "text", "text": ""}
        deltas = [{"type": "text_delta", "text": token} for token in self.get_tokens()]
        if self.tool_call:
            block = {
                "type": "tool_use",
                "id": self.tool_call_id,
                "name": self.tool_call[0],
                "input": {},
            }
            arguments = json.dumps(self.tool_call[1])
            deltas = [
                {"type": "input_json_delta", "partial_json": character} for character in arguments
            ]
        start = {"content": [], "usage": {"input_tokens": 11, "output_tokens": 1}}
        end = {"delta": {"stop_reason": self.stop_reason}, "usage": {"output_tokens": 7}}
        return [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", **end},
            {"type": "message_stop"},
        ]

    async def handle_claude(self, request):
        events = await self.create_claude_events(request)
        lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
        return await self.stream_response(request, lines, self.first_token_s, closing_count=2)

    async def handle_bedrock(self, request):
        frames = [encode_aws_frame(event) for event in await self.create_claude_events(request)]
        return await self.stream_response(request, frames, self.first_token_s, closing_count=2)

    async def handle_openai_speech(self, request):
        words = (await self.read_body(request))["input"].split()
        return await self.stream_response(
            request, [create_word_audio()] * len(words), self.first_audio_s, closing_count=0
        )

    async def handle_elevenlabs(self, request):
        lines = []
        for index, word in enumerate((await self.read_body(request))["text"].split()):
            times = list(np.linspace(index * WORD_S, (index + 1) * WORD_S, len(word) + 2))
            alignment = {
                "characters": [*word, " "],
                "character_start_times_seconds": times[:-1],
                "character_end_times_seconds": times[1:],
            }
            audio = base64.b64encode(create_word_audio()).decode()
            lines.append(json.dumps({"audio_base64": audio, "alignment": alignment}) + "\n")
        return await self.stream_response(request, lines, self.first_audio_s, closing_count=0)

    async def list_elevenlabs_voices(self, request):
        start = int(request.query.get("next_page_token", 0))
        end = start + min(100, int(request.query.get("page_size", 10)))
        voices = [{"voice_id": id, "name": id} for id in VOICES[start:end]]
        pagination = {"has_more": end < len(VOICES), "next_page_token": str(end)}
        return web.json_response({"voices": voices, "total_count": len(VOICES), **pagination})

    async def list_cartesia_voices(self, request):
        remaining_ids = [id for id in VOICES if id > request.query.get("starting_after", "")]
        voices = [{"id": id, "name": id, "description": ""} for id in remaining_ids[:100]]
        return web.json_response({"data": voices, "has_more": len(remaining_ids) > 100})

    async def handle_cartesia(self, request):
        async def speak(payload):
            words, audio = (
                payload["transcript"].split(),
                base64.b64encode(create_word_audio()).decode(),
            )
            starts = [index * WORD_S for index in range(len(words))]
            times = {"words": words, "start": starts, "end": [s + WORD_S for s in starts]}
            events = [
                {"type": "timestamps", "word_timestamps": times},
                *[{"type": "chunk", "data": audio, "step_time": 1.0}] * len(words),
                {"type": "done", "done": True},
            ]
            common_fields = {"context_id": payload["context_id"], "status_code": 206, "done": False}
            wait_s = self.first_audio_s + payload.get("max_buffer_delay_ms", 3000) / 1000
            async for event in self.pace_chunks(request, events, wait_s):
                await socket.send_json(common_fields | event)
            if event["type"] != "done":
                await socket.close()

        async with accept_websocket(request) as (socket, spawn):
            async for message in socket:
                if (payload := message.json()).get("cancel"):
                    self.cancellation_received.set()  # as documented, audio in flight is still sent
                else:
                    self.requests.append(payload)
                    spawn(speak(payload))
        return socket

    async def handle_openai_transcription(self, request):
        form = await request.post()
        self.requests.append(dict(form))
        wav = form["file"].file.read()
        assert wav.startswith(b"RIFF")
        words = [] if self.fault == "empty" else self.hear(wav[44:])
        text = json.dumps({"text": " ".join(word for word, _, _ in words)})
        if self.fault == "empty":
            return web.json_response(text=text)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        async for chunk in self.pace_chunks(request, [text[:5], text[5:]], self.final_s):
            await response.write(chunk.encode())
        return response

    async def handle_deepgram(self, request):
        self.requests.append(dict(request.query))
        fault, is_flux = self.consume_fault(), request.path == "/v2/listen"
        audio, start_s, last_update_s, is_eager = b"", 0, 0, False

        def create_result(event):
            nonlocal audio, start_s
            seconds = len(audio) / IN_BYTES_PER_MS / 1000
            recognized = [] if fault == "empty" else self.hear(audio)
            words = [
                {"word": w, "start": start_s + a, "end": start_s + b} for w, a, b in recognized
            ]
            text = " ".join(word for word, _, _ in recognized)
            message = create_nova_message(event, text, words, start_s, seconds)
            if is_flux:
                message = create_flux_message(event, text, words, start_s, seconds)
            if event in ("model", "manual"):
                audio, start_s = b"", start_s + seconds
            return message

        async def send_result(message):
            await asyncio.sleep(self.final_s)
            await socket.send_json(message)

        async with accept_websocket(request) as (socket, spawn):
            async for message in socket:
                if message.type == web.WSMsgType.TEXT:
                    self.requests.append(kind := message.json()["type"])
                    if kind in ("Finalize", "ForceEndTurn") and self.answers_finalize:
                        spawn(send_result(create_result("manual")))
                    continue
                audio += message.data
                now_s = start_s + len(audio) / IN_BYTES_PER_MS / 1000
                if now_s > 0.4 and fault in ("stall", "cut", "drop"):
                    await asyncio.sleep(3600 if fault == "stall" else 0)
                    await socket.close() if fault == "cut" else request.transport.abort()
                    break
                words = self.hear(audio) if is_flux else []
                silence_s = now_s - start_s - words[-1][2] if words else 0
                if silence_s >= 0.4:
                    is_eager = False
                    spawn(send_result(create_result("model")))
                elif silence_s >= 0.1 and not is_eager:
                    is_eager = True
                    spawn(send_result(create_result("EagerEndOfTurn")))
                elif is_eager and silence_s < 0.1:
                    is_eager = False
                    spawn(send_result(create_result("TurnResumed")))
                elif now_s - last_update_s >= (0.24 if is_flux else 1) and not is_eager:
                    last_update_s = now_s
                    spawn(send_result(create_result("Update")))
        return socket


def create_nova_message(event, text, words, start_s, seconds):
    channel = {"alternatives": [{"transcript": text, "confidence": 1, "words": words}]}
    final = {"is_final": event == "manual", "from_finalize": event == "manual"}
    return {"type": "Results", "start": start_s, "duration": seconds, "channel": channel, **final}


def create_flux_message(event, text, words, start_s, seconds):
    if event == "manual" and not text:
        return {"type": "Warning", "code": "FORCE_END_TURN_NO_ACTIVE_TURN", "description": ""}
    ends_turn = event in ("model", "manual")
    return {
        "type": "TurnInfo",
        "event": "EndOfTurn" if ends_turn else event,
        "transcript": text,
        "words": words,
        "audio_window_start": start_s,
        "audio_window_end": start_s + seconds,
        **({"trigger": event} if ends_turn else {}),
    }


def create_word_audio():
    return to_pcm(create_tone(WORD_S, OUT_RATE))


def encode_aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in [(b":message-type", b"event"), (b":event-type", b"chunk")]
    )
    frame = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack("!I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))


@asynccontextmanager
async def accept_websocket(request):
    socket, tasks = web.WebSocketResponse(timeout=0.1), []
    await socket.prepare(request)
    try:
        with suppress(ConnectionError):
            yield socket, lambda coroutine: tasks.append(asyncio.create_task(coroutine))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def run_fake_vendors(**options):
    fake = FakeVendors(**options)
    app = web.Application(middlewares=[fake.check_request])
    app.add_routes(
        [
            web.get("/v1/models", fake.list_models),
            web.post("/v1/chat/completions", fake.handle_openai_chat),
            web.post("/v1/audio/speech", fake.handle_openai_speech),
            web.post("/v1/audio/transcriptions", fake.handle_openai_transcription),
            web.post("/v1/messages", fake.handle_claude),
            web.post("/model/{id}/invoke-with-response-stream", fake.handle_bedrock),
            web.post("/v1/text-to-speech/{id}/stream/with-timestamps", fake.handle_elevenlabs),
            web.get("/v2/voices", fake.list_elevenlabs_voices),
            web.get("/voices", fake.list_cartesia_voices),
            web.get("/tts/websocket", fake.handle_cartesia),
            web.get("/v{n:[12]}/listen", fake.handle_deepgram),
        ]
    )
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    fake.site = web.TCPSite(runner, "127.0.0.1", 0)
    await fake.site.start()
    fake.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield fake
    finally:
        fake.drop_connections()
        await runner.cleanup()
