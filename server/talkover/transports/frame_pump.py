"""Joins any transport to a call session, and moves one frame each way on every clock tick."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, override

from talkover.audio.frames import IN_SILENCE, OUT_RATE
from talkover.audio.opus import OpusEncoder
from talkover.session.call_session import CallSession
from talkover.transports.base import CallSink, Data, Transport
from talkover.transports.clock import FrameClock
from talkover.transports.recorder import Recorder

type HandleMessage = Callable[[Data], Awaitable[None]]


class FramePump(CallSink):
    """Moves audio between `transport` and `session`, and copies both directions to `recorder`."""

    def __init__(
        self, transport: Transport, session: CallSession, recorder: Recorder | None = None
    ) -> None:
        self._transport = transport
        self._session = session
        self._recorder = recorder
        self._redirect: Callable[[bytes], None] | None = None

    @property
    @override
    def counts(self) -> Counter[str]:
        return self._session.counts

    @property
    @override
    def transcript_lag_ms(self) -> int:
        return self._session.transcript_lag_ms

    @override
    def deliver_frame(self, frame: bytes, packet: bytes | None = None) -> None:
        if self._redirect:
            self._redirect(frame)
            frame, packet = IN_SILENCE, None
        self.push_frame(frame, packet)

    @override
    def report_disconnect(self) -> None:
        self._session.end("disconnected")

    @override
    def report_failure(self, error: Exception) -> None:
        self._session.fail(error)

    def redirect_input(self, on_frame: Callable[[bytes], None] | None) -> None:
        """Pass the transport's frames to `on_frame`, and silence to the session. None undoes it."""
        self._redirect = on_frame

    def push_frame(self, frame: bytes, packet: bytes | None = None) -> None:
        """Record the caller's `frame`, or its Opus `packet`, and push it to the session."""
        if self._session.accepts_audio:
            if self._recorder:
                self._recorder.add_caller_frame(frame, packet)
            self._session.push_frame(frame)

    async def run(
        self, clock: FrameClock, handle_message: HandleMessage, on_connected: Callable[[], None]
    ) -> None:
        """Connect, call `on_connected`, and run the session on `clock` until it ends.

        Messages go to `handle_message` one at a time.
        """
        if not await self._connect_transport():
            self._session.end("connection_failed")
            return
        on_connected()
        reader = asyncio.create_task(self._read_messages(handle_message))
        clock.add(self._exchange_frames)
        try:
            await self._session.run()
        finally:
            clock.remove(self._exchange_frames)
            reader.cancel()
            await asyncio.wait([reader])
            if self._recorder:
                self._recorder.flush()

    @cached_property
    def _encoder(self) -> OpusEncoder:
        return OpusEncoder(OUT_RATE)

    async def _connect_transport(self) -> bool:
        """Return False if the connection fails, or if the call ends first."""
        connecting = asyncio.create_task(self._transport.connect(self))
        try:
            futures: list[asyncio.Future[Any]] = [connecting, self._session.ended]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            return connecting.done() and connecting.result()
        finally:
            connecting.cancel()

    async def _read_messages(self, handle_message: HandleMessage) -> None:
        try:
            while (data := await self._transport.receive_message()) is not None:
                await handle_message(data)
        except Exception as error:
            self.report_failure(error)
        self.report_disconnect()

    def _exchange_frames(self, is_late: bool) -> None:
        session = self._session
        try:
            self._transport.tick()
            session.finish_if_transcribed()
            frame = session.pull_frame()
            packet = self._transport.send_frame(frame)
            if self._recorder:
                packet = packet or self._encoder.encode(frame)
                self._recorder.add_agent_packet(packet, is_audible=frame is not None)
        except Exception as error:
            session.fail(error)
        counts = session.counts
        counts["frames"] += 1
        counts["frames_late"] += is_late
