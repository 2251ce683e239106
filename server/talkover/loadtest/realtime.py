"""Callers for the Realtime API, over a WebSocket and over WebRTC."""

import asyncio
import base64
import json
import time
from contextlib import suppress
from typing import Any, override

import aiohttp

from talkover.audio import codecs
from talkover.audio.frames import IN_RATE, IN_SILENCE, to_samples
from talkover.loadtest.caller import BaseCaller, Caller, CallRefusedError, raise_for_refusal
from talkover.transports.clock import FrameClock

MAX_QUEUED_MESSAGES = 500


class WebSocketCaller(BaseCaller):
    """A WebSocket caller whose JSON messages carry base64 audio, encoded as `format`."""

    format: codecs.AudioEncoding

    def __init__(self, http: aiohttp.ClientSession, clock: FrameClock) -> None:
        super().__init__(http, clock)
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._send_queue: asyncio.Queue[str] = asyncio.Queue(MAX_QUEUED_MESSAGES)
        self._tasks: list[asyncio.Task[None]] = []
        self._decoder = codecs.AudioDecoder(self.format, IN_RATE)
        self._encoder = codecs.AudioEncoder(IN_RATE, self.format)

    @property
    @override
    def connected(self) -> bool:
        return self._socket is not None and not self._socket.closed

    @override
    async def close(self, graceful: bool = True) -> None:
        await super().close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._socket:
            await self._socket.close()

    def queue_message(self, message: dict[str, Any]) -> None:
        """Queue `message` for sending. It is dropped if the queue is full."""
        with suppress(asyncio.QueueFull):
            self._send_queue.put_nowait(json.dumps(message))

    async def _open(self, path: str, **options: Any) -> None:
        try:
            socket = self._socket = await self._http.ws_connect(path, **options)
        except aiohttp.WSServerHandshakeError as error:
            raise CallRefusedError(error.status, f"HTTP {error.status}") from error

        async def receive_messages() -> None:
            async for message in socket:
                self._on_message(json.loads(message.data))

        async def send_messages() -> None:
            while True:
                await socket.send_str(await self._send_queue.get())

        self._tasks = [
            asyncio.create_task(receive_messages()),
            asyncio.create_task(send_messages()),
        ]

    def _on_message(self, message: dict[str, Any]) -> None:
        raise NotImplementedError

    def _encode_next_frame(self) -> str:
        return base64.b64encode(self._encoder.feed(self._read_microphone() or IN_SILENCE)).decode()

    def _play(self, audio: str) -> None:
        self.record_audio(pcm := self._decoder.feed(base64.b64decode(audio)))
        if self.echo:
            self.echo.play(to_samples(pcm))


class RealtimeWebSocketCaller(WebSocketCaller):
    """A Realtime API caller over a WebSocket."""

    format: codecs.AudioEncoding = "audio/pcm"

    async def _dial(self, options: dict[str, Any]) -> float:
        start_time = time.monotonic()
        await self._open("/v1/realtime")
        return start_time

    def _send_frame(self) -> None:
        self.queue_message(
            {"type": "input_audio_buffer.append", "audio": self._encode_next_frame()}
        )

    def _on_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "response.output_audio.delta":
            self._play(message["delta"])
        else:
            self.events.append(message)


class RealtimeWebRTCCaller(Caller):
    """A Realtime API caller over WebRTC."""

    def __init__(self, http: aiohttp.ClientSession, clock: FrameClock) -> None:
        super().__init__(http, clock, "oai-events")

    async def _exchange_sdp(self, offer: dict[str, Any]) -> str:
        headers = {"Content-Type": "application/sdp"}
        async with self._http.post(
            "/v1/realtime/calls", data=offer["sdp"], headers=headers
        ) as response:
            await raise_for_refusal(response)
            return await response.text()


CALLER_CLASSES: dict[str, type[BaseCaller]] = {
    "webrtc": Caller,
    "realtime": RealtimeWebSocketCaller,
    "realtime-webrtc": RealtimeWebRTCCaller,
}
