"""Cartesia TTS, with the phrases of all calls multiplexed on one WebSocket."""

import asyncio
import base64
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, override
from uuid import uuid4

from cartesia import AsyncCartesia

from talkover.audio.frames import OUT_RATE
from talkover.engines.hosted import HostedTTS, VendorStreamError, get_websocket_options
from talkover.engines.protocols import AudioChunk, Voice
from talkover.runtime.context import get_request_context
from talkover.runtime.supervisor import start_task

DEFAULT_VOICE = "f786b574-daa5-4673-aa0c-cbe3e8534c02"
MAX_UNREAD_MESSAGES = 2048  # more than one phrase produces
OUTPUT_FORMAT = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": OUT_RATE}


class Cartesia(HostedTTS):
    """Speech synthesis by `model` of Cartesia, by default in the voice with the ID `voice`.

    `key` is the API key, `url` replaces the API's base URL, and `timeout_s` applies to each chunk.
    """

    kind, key_variable = "cartesia", "CARTESIA_API_KEY"

    def __init__(
        self,
        model: str = "sonic-3.5",
        *,
        voice: str = DEFAULT_VOICE,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float = 3,
    ) -> None:
        super().__init__(model, timeout_s, voice)
        url = url or os.environ.get("CARTESIA_BASE_URL") or "https://api.cartesia.ai"
        socket_url = url.replace("http", "ws", 1)
        self._client = AsyncCartesia(
            api_key=self.resolve_key(key),
            base_url=url,
            websocket_base_url=socket_url,
            max_retries=0,
        )
        self._options: Any = get_websocket_options(socket_url)
        self._tts, self._voices = self._client.tts, self._client.voices  # imported on first use
        self._connection_lock = asyncio.Lock()
        self._connection: _Connection | None = None

    @override
    async def probe(self) -> None:
        await self._get_connection()

    @override
    async def stop(self) -> None:
        if self._connection:
            await self._connection.close()
        await self._client.close()

    @override
    async def synthesize(self, phrase: str, voice: str) -> AsyncGenerator[AudioChunk]:
        connection, context_id, is_done = await self._get_connection(), uuid4().hex, False
        queue = connection.queues[context_id] = asyncio.Queue(MAX_UNREAD_MESSAGES)
        request = {
            "context_id": context_id,
            "model_id": self.model,
            "transcript": phrase,
            "voice": voice,
            "language": get_request_context().language,
            "output_format": OUTPUT_FORMAT,
            "add_timestamps": True,
            "max_buffer_delay_ms": 0,  # by default it waits 3 s for more text
            "continue": False,
        }
        try:
            await connection.send(request)
            while not is_done:
                match event := await queue.get():
                    case Exception():
                        raise event
                    case _ if event.type == "chunk":
                        yield AudioChunk(base64.b64decode(event.data), OUT_RATE)
                    case _ if event.type == "timestamps" and event.word_timestamps:
                        starts_ms = [round(s * 1000) for s in event.word_timestamps.start]
                        yield AudioChunk(b"", OUT_RATE, starts_ms)
                is_done = event.type == "done"
        finally:
            del connection.queues[context_id]
            if not is_done:
                with suppress(Exception):
                    async with asyncio.timeout(0.2):
                        await connection.send({"context_id": context_id, "cancel": True})

    @override
    async def list_voices(self) -> list[Voice]:
        return [voice async for voice in self.guard_stream(self._stream_voices())]

    async def _stream_voices(self) -> AsyncGenerator[Voice]:
        async for voice in self._voices.list(limit=100):
            yield Voice(voice.id, voice.name, voice.description or "")

    async def _get_connection(self) -> _Connection:
        """Reconnect with a new manager, because the SDK's reconnection reuses the closed socket."""
        async with self._connection_lock:
            if self._connection and self._connection.response_wait_s > self.timeout_s * 0.9:
                await self._connection.close()
            if self._connection is None or self._connection.is_closed:
                manager = self._tts.websocket_connect(websocket_connection_options=self._options)
                self._connection = _Connection(await manager.enter())
            return self._connection


class _Connection:
    """Routes messages by context ID. After a disconnect, the SDK's router blocks its readers."""

    def __init__(self, socket: Any) -> None:
        self.queues: dict[str, asyncio.Queue[Any]] = {}
        self._socket = socket
        self._waiting_since: float | None = None
        self._reader = start_task(self._read_messages(), "cartesia_reader")

    @property
    def is_closed(self) -> bool:
        return self._reader.done()

    @property
    def response_wait_s(self) -> float:
        now = asyncio.get_running_loop().time()
        return now - (self._waiting_since or now)

    async def send(self, message: dict[str, Any]) -> None:
        if "transcript" in message:
            self._waiting_since = self._waiting_since or asyncio.get_running_loop().time()
        elif self.response_wait_s < 1:  # a phrase cancelled this early may get no response
            self._waiting_since = None
        await self._socket.send(message)

    async def close(self) -> None:
        await self._socket.close()
        await asyncio.wait([self._reader])

    async def _read_messages(self) -> None:
        with suppress(Exception):
            async for event in self._socket:
                self._waiting_since = None
                context_id = getattr(event, "context_id", None)
                if event.type == "error":
                    self._route_event(
                        context_id, VendorStreamError(event.status_code, event.error_code)
                    )
                elif context_id:
                    self._route_event(context_id, event)
        self._route_event(None, EOFError())
        await self._socket.close()

    def _route_event(self, context_id: str | None, event: object) -> None:
        for queue_context_id, queue in self.queues.items():
            if context_id in (None, queue_context_id):
                if queue.full():
                    queue.get_nowait()
                    queue.put_nowait(OverflowError())
                else:
                    queue.put_nowait(event)
