"""The WebSocket transport. Audio travels in messages, which the protocol adapter encodes."""

import asyncio
from contextlib import suppress
from typing import override

from aiohttp import WSMsgType, web

from talkover.audio.frames import FRAME_MS, IN_SILENCE
from talkover.transports.base import CallSink, Data, Transport
from talkover.transports.message_queue import MessageQueue

FRAME_BYTES = len(IN_SILENCE)
MAX_UNSENT_BYTES = 16 << 20  # a caller that is further behind is disconnected
MAX_TRANSCRIPT_LAG_MS = 10_000  # past this, buffered audio is delivered at real time
MAX_BUFFERED_BYTES = 1500 * FRAME_BYTES  # past this, reading pauses (backpressure)
MAX_FRAMES_PER_TICK = 10  # for audio that is sent faster than real time
MAX_LEAD_FRAMES, MAX_LAG_FRAMES = 12, 5  # of the delivered audio, relative to the frame clock
PING_INTERVAL_S = 15
FLUSH_TIMEOUT_S = 1


class WebSocketTransport(Transport):
    """Upgrades `request`, with one of `subprotocols`, for messages up to `max_message_bytes`."""

    has_media_track = False

    def __init__(
        self, request: web.Request, max_message_bytes: int, subprotocols: tuple[str, ...] = ()
    ) -> None:
        self._request = request
        self._response = web.WebSocketResponse(
            heartbeat=PING_INTERVAL_S,
            max_msg_size=max_message_bytes,
            compress=False,
            protocols=subprotocols,
            timeout=FLUSH_TIMEOUT_S,
        )
        self._sink: CallSink | None = None
        self._unsent = MessageQueue(MAX_UNSENT_BYTES)
        self._is_writable = True
        self._writer: asyncio.Task[None] | None = None
        self._audio = bytearray()
        self._may_have_unread = False
        """False while the reader waits for the network, or for the audio before a message."""
        self._lead_frames, self._frame_budget = 0, MAX_FRAMES_PER_TICK
        self._ticked, self._closed = asyncio.Event(), asyncio.Event()

    @property
    def is_accepted(self) -> bool:
        """Whether the upgrade response was sent, so that no HTTP error can follow."""
        return self._response.prepared

    async def wait_until_closed(self) -> web.StreamResponse:
        """Return the response after `close`. The HTTP handler must not return earlier."""
        await self._closed.wait()
        return self._response

    @override
    async def accept(self) -> None:
        if self._writer is None:
            await self._response.prepare(self._request)
            self._writer = asyncio.create_task(self._write_messages())

    @override
    async def connect(self, sink: CallSink) -> bool:
        self._sink = sink
        return True

    @override
    async def receive_message(self) -> Data | None:
        self._may_have_unread = True
        await asyncio.sleep(0)  # a backlog of messages must not delay the clock
        self._may_have_unread = False
        message = await self._response.receive()
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            await self.drain_audio()
            return None
        self._may_have_unread = self._sink is not None
        data: Data = message.data
        return data

    @override
    def send_message(self, data: Data) -> None:
        if self._is_writable and not self._unsent.try_put(data):
            self._abort_connection()
            if self._sink:
                asyncio.get_running_loop().call_soon(self._sink.report_disconnect)

    @override
    def tick(self) -> None:
        assert self._sink
        self._lead_frames = min(self._lead_frames - 1, MAX_LEAD_FRAMES)
        is_throttled = self._lead_frames > 0 and (
            self._sink.transcript_lag_ms > MAX_TRANSCRIPT_LAG_MS
        )
        self._frame_budget = 1 if is_throttled else MAX_FRAMES_PER_TICK
        self._deliver_frames()
        if self._lead_frames < -MAX_LAG_FRAMES:  # no audio arrives, but the clock must advance
            self._lead_frames += 1
            self._sink.deliver_frame(IN_SILENCE)
        self._ticked.set()

    @override
    async def feed_audio(self, pcm: bytes) -> None:
        self._audio += pcm
        self._deliver_frames()
        await self._wait_for_buffer_size(MAX_BUFFERED_BYTES)

    @override
    async def drain_audio(self) -> None:
        self._may_have_unread = False
        await self._wait_for_buffer_size(FRAME_BYTES - 1)

    @override
    def get_buffered_ms(self) -> int:
        # Unread messages count as one frame, since their content is unknown.
        return (len(self._audio) // FRAME_BYTES + self._may_have_unread) * FRAME_MS

    @override
    async def close(self) -> None:
        try:
            if self._writer and not self._closed.is_set():
                self._is_writable = False
                self._unsent.close()
                async with asyncio.timeout(FLUSH_TIMEOUT_S):
                    await self._writer
                    await self._response.close()
        except TimeoutError:
            self._abort_connection()
        finally:
            self._closed.set()

    async def _wait_for_buffer_size(self, max_bytes: int) -> None:
        while len(self._audio) > max_bytes:
            self._ticked.clear()
            await self._ticked.wait()

    def _abort_connection(self) -> None:
        self._is_writable = False
        self._unsent.pop_all()
        if transport := self._request.transport:
            transport.abort()

    async def _write_messages(self) -> None:
        with suppress(ConnectionError):
            async for data in self._unsent:
                await (
                    self._response.send_str(data)
                    if isinstance(data, str)
                    else self._response.send_bytes(data)
                )
        self._is_writable = False  # the reader ends the call, after the messages that remain

    def _deliver_frames(self) -> None:
        while self._sink and len(self._audio) >= FRAME_BYTES and self._frame_budget:
            frame = bytes(self._audio[:FRAME_BYTES])
            del self._audio[:FRAME_BYTES]
            self._lead_frames += 1
            self._frame_budget -= 1
            self._sink.deliver_frame(frame)
