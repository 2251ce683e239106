"""The server's end of one WebRTC connection: an Opus track each way, and a data channel."""

import asyncio
from contextlib import suppress
from typing import override

from aiortc import RTCDataChannel, RTCSessionDescription

from talkover.audio.frames import OUT_RATE
from talkover.audio.opus import OpusEncoder
from talkover.errors import RequestError
from talkover.settings import Settings
from talkover.transports.base import CallSink, Data, Transport
from talkover.transports.message_queue import MessageQueue
from talkover.transports.webrtc.aiortc_internals import IceSettings, PortsExhaustedError
from talkover.transports.webrtc.connection import create_peer_connection
from talkover.transports.webrtc.jitter_buffer import JitterBuffer
from talkover.transports.webrtc.offers import InvalidOfferError, filter_candidates, validate_offer

CONNECT_TIMEOUT_S = 15
FLUSH_TIMEOUT_S = 0.5
MAX_QUEUED_BYTES = 4 << 20  # in each direction; a caller that exceeds it is disconnected


class WebRTCTransport(Transport):
    """Answers the SDP `offer`, with ICE as `settings` say. Messages use `channel_label`."""

    def __init__(self, offer: str, settings: Settings, channel_label: str = "events") -> None:
        self.answer = ""
        """The SDP answer, after `accept`."""
        self._offer = offer
        self._channel_label = channel_label
        self._is_behind_nat = settings.stun_url is not None
        advertised_ip = str(settings.advertise_ip) if settings.advertise_ip else None
        self._connection, self._pipe = create_peer_connection(
            self._on_packet, IceSettings(settings.stun_url, advertised_ip, settings.udp_ports)
        )
        self._ice = self._connection.getTransceivers()[0].sender.transport.transport
        self._connection.on("datachannel", self._on_channel_opened)
        self._connection.on("connectionstatechange", self._on_state_changed)
        self._encoder = OpusEncoder(OUT_RATE)
        self._channel: RTCDataChannel | None = None
        self._unsent = MessageQueue(MAX_QUEUED_BYTES)
        """The messages that precede the opening of the data channel."""
        self._unread = MessageQueue(MAX_QUEUED_BYTES)
        self._has_overflowed = False
        self._connect_finished = asyncio.Event()
        self._sink: CallSink | None = None
        self._jitter_buffer: JitterBuffer | None = None

    @override
    async def accept(self) -> None:
        if self.answer:
            return
        validate_offer(self._offer)
        offer = RTCSessionDescription(filter_candidates(self._offer, self._is_behind_nat), "offer")
        try:
            await self._connection.setRemoteDescription(offer)
            await self._connection.setLocalDescription(await self._connection.createAnswer())
        except PortsExhaustedError as error:
            raise RequestError(503, "busy", str(error)) from error
        except Exception as error:  # aiortc's parser raises exceptions of any type
            raise InvalidOfferError(
                f"The SDP cannot be used: {str(error)[:200] or 'malformed'}"
            ) from error
        self.answer = self._connection.localDescription.sdp

    @override
    async def connect(self, sink: CallSink) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await self._connect_finished.wait()
        self._sink, self._jitter_buffer = sink, JitterBuffer(sink.deliver_frame, sink.counts)
        return bool(self._connection.connectionState == "connected")

    @override
    async def receive_message(self) -> Data | None:
        await asyncio.sleep(0)  # a backlog of messages must not delay the clock
        return await self._unread.get()

    @override
    def send_message(self, data: Data) -> None:
        if self._has_overflowed:
            return
        if self._channel is None:
            if not self._unsent.try_put(data):  # a call without a data channel continues
                self._has_overflowed = True
                self._unsent.pop_all()
        elif self._channel.bufferedAmount >= MAX_QUEUED_BYTES:
            self._has_overflowed = True
            self._disconnect()
        elif self._channel.readyState == "open":
            self._channel.send(data)

    @override
    def tick(self) -> None:
        assert self._jitter_buffer
        self._jitter_buffer.tick()

    @override
    def send_frame(self, frame: bytes | None) -> bytes:
        packet = self._encoder.encode(frame)
        self._pipe.send(packet)
        return packet

    @override
    async def close(self) -> None:
        if self._channel and self._connection.connectionState == "connected":
            closed = asyncio.Event()
            self._channel.on("close", closed.set)
            self._channel.close()  # acknowledged only after the last messages have arrived
            if self._channel.readyState != "closed":
                with suppress(TimeoutError):
                    async with asyncio.timeout(FLUSH_TIMEOUT_S):
                        await closed.wait()
        try:
            await self._connection.close()
        except AttributeError:  # aiortc applied only part of the offer
            await self._ice.stop()

    def _disconnect(self) -> None:
        """End the call, after the messages that were received."""
        self._unread.close()

    def _on_message(self, data: Data) -> None:
        if not self._unread.try_put(data):
            self._disconnect()

    def _on_packet(self, sequence: int, payload: bytes) -> None:
        if self._sink and self._jitter_buffer:
            try:
                self._jitter_buffer.add_packet(sequence, payload)
            except Exception as error:
                self._sink.report_failure(error)

    def _on_channel_opened(self, channel: RTCDataChannel) -> None:
        if channel.label != self._channel_label or self._channel:
            channel.close()
            return
        self._channel = channel
        channel.on("message", self._on_message)
        if self._has_overflowed:
            self._disconnect()
        for data in self._unsent.pop_all():
            self.send_message(data)

    def _on_state_changed(self) -> None:
        state = self._connection.connectionState
        if state in ("connected", "failed", "closed"):
            self._connect_finished.set()
        if state in ("failed", "closed"):
            self._disconnect()
