"""Fails when a private API of aiortc or aioice that `aiortc_internals` uses has changed."""

import asyncio
import threading

from talkover.transports.webrtc.aiortc_internals import IceSettings
from talkover.transports.webrtc.connection import create_peer_connection


async def test_rtp_pipe_carries_packets_and_aiortc_starts_no_media_tasks(stack):
    received = asyncio.Queue()
    (offerer, pipe), (answerer, _) = (
        create_peer_connection(print, IceSettings()),
        create_peer_connection(lambda _, p: received.put_nowait(p), IceSettings()),
    )
    stack.push_async_callback(offerer.close)
    stack.push_async_callback(answerer.close)
    await offerer.setLocalDescription(await offerer.createOffer())
    await answerer.setRemoteDescription(offerer.localDescription)
    await answerer.setLocalDescription(await answerer.createAnswer())
    await offerer.setRemoteDescription(answerer.localDescription)

    async with asyncio.timeout(10):
        while received.empty():
            pipe.send(b"opus")
            await asyncio.sleep(0.02)
    assert received.get_nowait() == b"opus"
    assert isinstance(pipe._ice._queue, asyncio.Queue)
    assert pipe._ice.stun_server is None
    assert not [thread for thread in threading.enumerate() if "decoder" in thread.name]
    assert not [task for task in asyncio.all_tasks() if "_run_rt" in repr(task)]
