"""A simulated caller that plays clips into a call and records when the agent is audible."""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any, override

import aiohttp
import msgpack
import numpy as np
from aiortc import RTCSessionDescription

from talkover.audio.frames import IN_RATE, IN_SILENCE, Samples, to_pcm, to_samples
from talkover.audio.opus import OpusDecoder, OpusEncoder
from talkover.loadtest.audio_probe import AudioProbe
from talkover.loadtest.clips import FRAME_SAMPLES, Clip
from talkover.loadtest.network import NetworkEmulator
from talkover.transports.clock import PERIOD_S, FrameClock
from talkover.transports.webrtc.aiortc_internals import IceSettings
from talkover.transports.webrtc.connection import create_peer_connection

MAX_EVENT_COUNT = 20_000


class CallRefusedError(ConnectionRefusedError):
    """The server answered a call request with the HTTP error `status`."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Echo:
    """Acoustic echo: received audio returns to the microphone at `gain_db`, after `delay_ms`."""

    gain_db: float
    delay_ms: int
    _delay_line: Samples = field(init=False)

    def __post_init__(self) -> None:
        self._delay_line = np.zeros(self.delay_ms * IN_RATE // 1000, np.float32)

    def play(self, samples: Samples) -> None:
        """Append the received `samples` to the delay line."""
        self._delay_line = np.concatenate(
            [self._delay_line, samples * np.float32(10 ** (self.gain_db / 20))]
        )

    def read_frame(self) -> Samples:
        """Remove and return the next frame of echo."""
        frame, self._delay_line = self._delay_line[:FRAME_SAMPLES], self._delay_line[FRAME_SAMPLES:]
        return np.pad(frame, (0, FRAME_SAMPLES - len(frame)))


class BaseCaller(AudioProbe):
    """A caller on any protocol. A frame is sent at the capture time of its last sample."""

    def __init__(self, http: aiohttp.ClientSession, clock: FrameClock) -> None:
        super().__init__()
        self.events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENT_COUNT)
        self.conversation_id = ""
        self.setup_s = 0.0
        """From the first request to being connected."""
        self.echo: Echo | None = None
        self.uplink = self.downlink = NetworkEmulator(Random())
        self._http = http
        self._clock = clock
        self._speech: Samples = np.zeros(0, np.float32)
        self._speech_start: asyncio.Future[float] | None = None

    @property
    def connected(self) -> bool:
        """Whether the call is open."""
        raise NotImplementedError

    async def connect(self, timeout_s: float = 20, **options: Any) -> None:
        """Place the call with the request fields `options`, with a timeout of `timeout_s`."""
        async with asyncio.timeout(timeout_s):
            start_time = await self._dial(options)
        self.setup_s = time.monotonic() - start_time
        self._clock.add(self._on_tick)

    async def close(self, graceful: bool = True) -> None:
        """End the call. Unless `graceful`, a WebRTC caller does not notify the server."""
        self._clock.remove(self._on_tick)

    async def say(self, clip: Clip | Samples) -> float:
        """Play `clip` to its end, and return the time of its first sample."""
        self._queue_speech(clip)
        self._speech_start = asyncio.get_running_loop().create_future()
        start_time = await self._speech_start
        samples = clip.samples if isinstance(clip, Clip) else clip
        await asyncio.sleep(start_time + len(samples) / IN_RATE - time.monotonic())
        return start_time

    def get_events(self, type: str) -> list[dict[str, Any]]:
        """Return the received events whose type is `type`."""
        return [event for event in self.events if event["type"] == type]

    async def wait_until(self, condition: Callable[[], object], timeout_s: float = 20) -> None:
        """Poll `condition` until it is true. Raise TimeoutError after `timeout_s`."""
        async with asyncio.timeout(timeout_s):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(PERIOD_S)

    async def fetch_conversation(self) -> Any:
        """Fetch and return this call's stored conversation."""
        async with self._http.get(f"/api/conversations/{self.conversation_id}") as response:
            return await response.json()

    async def _dial(self, options: dict[str, Any]) -> float:
        """Open the connection with `options`, and return the time of the first request."""
        raise NotImplementedError

    def _send_frame(self) -> None:
        raise NotImplementedError

    def _queue_speech(self, clip: Clip | Samples) -> None:
        self._speech = clip.samples if isinstance(clip, Clip) else clip

    def _on_tick(self, is_late: bool) -> None:
        self.counts["frames_sent"] += 1
        self.counts["frames_sent_late"] += is_late
        if self._speech_start and not self._speech_start.done():
            self._speech_start.set_result(time.monotonic() - PERIOD_S)
        self._send_frame()

    def _read_microphone(self) -> bytes | None:
        """Return the next frame of speech and echo as PCM, or None for silence."""
        if not (len(self._speech) or self.echo):
            return None
        frame, self._speech = self._speech[:FRAME_SAMPLES], self._speech[FRAME_SAMPLES:]
        frame = np.pad(frame, (0, FRAME_SAMPLES - len(frame))) + (
            self.echo.read_frame() if self.echo else 0
        )
        return to_pcm(frame) if frame.any() else None


class Caller(BaseCaller):
    """A caller on the native protocol over WebRTC. `channel` is the data channel's label."""

    def __init__(
        self, http: aiohttp.ClientSession, clock: FrameClock, channel: str = "events"
    ) -> None:
        super().__init__(http, clock)
        self.connection, self.pipe = create_peer_connection(self._on_packet, IceSettings())
        self.channel = self.connection.createDataChannel(channel)
        self.channel.on("message", self._on_message)
        self._encoder, self._decoder = OpusEncoder(IN_RATE), OpusDecoder(IN_RATE)
        self._packets: Iterator[bytes] = iter(())
        self._silent_packet = b""

    @property
    @override
    def connected(self) -> bool:
        return bool(self.channel.readyState == "open")

    async def create_offer(self) -> dict[str, Any]:
        """Create an SDP offer, and return it as the body of a call request."""
        await self.connection.setLocalDescription(await self.connection.createOffer())
        return {"sdp": self.connection.localDescription.sdp, "type": "offer"}

    @override
    async def close(self, graceful: bool = True) -> None:
        await super().close()
        if not graceful:
            self.pipe.abort_sockets()
        await self.connection.close()

    def send(self, type: str, **fields: Any) -> None:
        """Send a client event of `type` with `fields`."""
        self.channel.send(json.dumps({"type": type, **fields}))

    async def _dial(self, options: dict[str, Any]) -> float:
        offer, opened = await self.create_offer() | options, asyncio.Event()
        self.channel.on("open", opened.set)
        start_time = time.monotonic()
        await self.connection.setRemoteDescription(
            RTCSessionDescription(await self._exchange_sdp(offer), "answer")
        )
        await opened.wait()
        return start_time

    async def _exchange_sdp(self, offer: dict[str, Any]) -> str:
        async with self._http.post("/api/calls", json=offer) as response:
            await raise_for_refusal(response)
            answer = await response.json()
        self.conversation_id = answer.get("conversation_id", "")
        return str(answer["sdp"])

    def _queue_speech(self, clip: Clip | Samples) -> None:
        if isinstance(clip, Clip) and not self.echo:
            self._packets = iter(clip.packets)
        else:
            super()._queue_speech(clip)

    def _send_frame(self) -> None:
        payload = next(self._packets, None) or self._encoder.encode(self._read_microphone())
        if packet := self.pipe.create_packet(payload):
            self.uplink.transmit(self.pipe.transmit, packet)

    def _on_packet(self, sequence: int, payload: bytes) -> None:
        self.record_arrival(sequence)
        self.downlink.transmit(self._play, payload)

    def _play(self, payload: bytes) -> None:
        pcm = IN_SILENCE
        if payload != self._silent_packet:
            pcm = self._decoder.decode(payload) or pcm
            self._silent_packet = b"" if self.record_audio(pcm) else payload
        if self.echo:
            self.echo.play(to_samples(pcm))

    def _on_message(self, data: str | bytes) -> None:
        event = msgpack.unpackb(data) if isinstance(data, bytes) else json.loads(data)
        self.events.append(event | {"at": time.monotonic(), "binary": isinstance(data, bytes)})


async def raise_for_refusal(response: aiohttp.ClientResponse) -> None:
    """Raise CallRefusedError, with the server's message, if `response` is an HTTP error."""
    if not response.ok:
        error_body = response.content_type == "application/json" and (await response.json()).get(
            "error"
        )
        raise CallRefusedError(
            response.status, error_body["message"] if error_body else f"HTTP {response.status}"
        )


@asynccontextmanager
async def open_call(
    url: str,
    clock: FrameClock | None = None,
    token: str = "",
    caller_class: Any = Caller,
    **options: Any,
) -> AsyncIterator[Caller]:
    """Yield a caller of class `kind` that is connected to `url`, and close it on exit.

    `token` is its bearer token, and `options` are passed to `BaseCaller.connect`.
    """
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession(url, headers=headers) as http:
        caller = caller_class(http, clock or FrameClock())
        try:
            await caller.connect(**options)
            yield caller
        finally:
            await caller.close()
