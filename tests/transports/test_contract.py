"""The contract of `Transport`. To test a new transport, add its connector to `CONNECTORS`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import aiohttp
import numpy as np
import pytest
from aiohttp import test_utils, web
from aiortc import RTCSessionDescription

from talkover.audio.frames import IN_RATE, IN_SILENCE, OUT_RATE, to_pcm, to_samples
from talkover.audio.opus import OpusDecoder, OpusEncoder
from talkover.settings import Settings
from talkover.transports.base import Data, Transport
from talkover.transports.webrtc.aiortc_internals import IceSettings
from talkover.transports.webrtc.connection import create_peer_connection
from talkover.transports.webrtc.transport import WebRTCTransport
from talkover.transports.websocket import WebSocketTransport
from tests.extensions.test_memory_transport import MemoryTransport
from tests.support import create_tone, split_frames, wait_until

MESSAGES = ["first", b"\x00second", "third"]
TIMEOUT_S = 10


@dataclass
class FakeSink:
    frames: list[bytes] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    transcript_lag_ms: int = 0

    def deliver_frame(self, frame, packet=None):
        self.frames.append(frame)

    def report_disconnect(self):
        pytest.fail("The transport dropped its unread messages")

    def report_failure(self, error):
        pytest.fail(f"The transport failed: {error!r}")


@dataclass
class Connection:
    """A connected transport, and the operations of its client."""

    transport: Transport
    send_message: Callable[[Data], Awaitable[None]]
    send_frame: Callable[[bytes], Awaitable[None]]
    disconnect: Callable[[], Awaitable[object]]
    received_messages: asyncio.Queue
    """None marks the closing of the connection."""
    received_frames: list[bytes] = field(default_factory=list)


async def connect_memory(stack, sink):
    transport = MemoryTransport()
    await transport.accept()
    assert await transport.connect(sink)

    async def send_frame(frame):
        transport.inbound_frames.append(frame)

    send_message = transport.inbound_messages.put
    return Connection(
        transport,
        send_message,
        send_frame,
        lambda: send_message(None),
        transport.outbound_messages,
        transport.outbound_frames,
    )


async def connect_websocket(stack, sink):
    accepted, messages = asyncio.Future(), asyncio.Queue()

    async def handle_request(request):
        transport = WebSocketTransport(request, 1024)
        await transport.accept()
        accepted.set_result(transport)
        return await transport.wait_until_closed()

    async def read_messages():
        async for message in socket:
            messages.put_nowait(message.data)
        messages.put_nowait(None)

    app = web.Application()
    app.router.add_get("/", handle_request)
    server = await stack.enter_async_context(test_utils.TestServer(app))
    http = await stack.enter_async_context(aiohttp.ClientSession())
    socket = await http.ws_connect(server.make_url("/"))
    stack.callback(asyncio.create_task(read_messages()).cancel)
    transport = await accepted
    assert await transport.connect(sink)
    return Connection(
        transport,
        lambda data: socket.send_str(data) if isinstance(data, str) else socket.send_bytes(data),
        transport.feed_audio,  # as a protocol adapter does for an audio message
        lambda: socket.send_frame(b"", aiohttp.WSMsgType.CLOSE),
        messages,
    )


async def connect_webrtc(stack, sink):
    messages, frames = asyncio.Queue(), []
    encoder, decoder = OpusEncoder(IN_RATE), OpusDecoder(IN_RATE)
    peer, pipe = create_peer_connection(
        lambda sequence, payload: frames.append(decoder.decode(payload)), IceSettings()
    )
    stack.push_async_callback(peer.close)
    channel = peer.createDataChannel("events")
    channel.on("message", messages.put_nowait)
    channel.on("close", lambda: messages.put_nowait(None))
    await peer.setLocalDescription(await peer.createOffer())
    transport = WebRTCTransport(peer.localDescription.sdp, Settings())
    await transport.accept()
    await peer.setRemoteDescription(RTCSessionDescription(transport.answer, "answer"))
    assert await transport.connect(sink)
    await wait_until(lambda: channel.readyState == "open")

    async def send_message(data):
        channel.send(data)

    async def send_frame(frame):
        pipe.send(encoder.encode(frame))

    async def disconnect():
        await wait_until(lambda: not channel.bufferedAmount)
        await peer.close()

    return Connection(transport, send_message, send_frame, disconnect, messages, frames)


CONNECTORS = [connect_memory, connect_websocket, connect_webrtc]


@pytest.fixture
def sink():
    return FakeSink()


@pytest.fixture(params=CONNECTORS)
async def connection(request, stack, sink):
    connection = await request.param(stack, sink)
    stack.push_async_callback(connection.transport.close)
    return connection


async def collect_messages(receive):
    messages = []
    async with asyncio.timeout(TIMEOUT_S):
        while (data := await receive()) is not None:
            messages.append(data)
    return messages


def count_audible_frames(frames):
    return sum(np.std(to_samples(frame)) > 0.05 for frame in frames)


async def test_inbound_messages_keep_their_order_and_type_and_precede_a_disconnect(connection):
    await connection.transport.accept()  # repeated, so it has no effect
    for data in MESSAGES:
        await connection.send_message(data)
    await connection.disconnect()
    assert await collect_messages(connection.transport.receive_message) == MESSAGES


async def test_close_flushes_outbound_messages_in_order(connection):
    for data in MESSAGES:
        connection.transport.send_message(data)
    await connection.transport.close()
    assert await collect_messages(connection.received_messages.get) == MESSAGES


async def test_sending_and_closing_after_close_do_not_raise(connection):
    await connection.transport.close()
    connection.transport.send_message("late")
    await connection.transport.close()
    assert await collect_messages(connection.received_messages.get) == []


async def test_inbound_audio_is_delivered_in_whole_frames(connection, sink):
    for frame in split_frames(create_tone(0.3, IN_RATE)):
        await connection.send_frame(frame)

    def tick_until_delivered():
        for _ in range(3):
            connection.transport.tick()
        return count_audible_frames(sink.frames) >= 14  # a codec may attenuate the first

    await wait_until(tick_until_delivered)
    assert {len(frame) for frame in sink.frames} == {len(IN_SILENCE)}
    assert connection.transport.get_buffered_ms() == 0


async def test_silence_advances_the_clock_when_no_audio_arrives(connection, sink):
    for _ in range(50):
        connection.transport.tick()
    assert 45 <= len(sink.frames) <= 50
    assert set(sink.frames) == {IN_SILENCE}


async def test_outbound_frames_are_sent_only_on_a_media_track(connection):
    frame = to_pcm(create_tone(0.02, OUT_RATE, 200))
    for _ in range(10):
        connection.transport.send_frame(frame)
    if connection.transport.has_media_track:
        await wait_until(lambda: count_audible_frames(connection.received_frames) >= 9)
    await connection.transport.close()
    assert await collect_messages(connection.received_messages.get) == []
