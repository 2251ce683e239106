"""A new transport is one class and one `CallManager.connect` call, with no edit elsewhere."""

import asyncio
import json
from collections import deque

from talkover.app import Server
from talkover.audio.frames import IN_SILENCE
from talkover.calls.planning import CallRequest
from talkover.engines.scripted import QUESTION
from talkover.http.auth.authentication import Credential
from talkover.http.services import SERVICES
from talkover.protocols.native import NativeAdapter
from talkover.settings import Settings
from talkover.transports.base import Transport
from tests.support import create_fixed_agent, split_frames, wait_until


class MemoryTransport(Transport):
    """The client is whoever uses these four collections. A None message is a disconnect."""

    def __init__(self):
        self.inbound_messages, self.outbound_messages = asyncio.Queue(), asyncio.Queue()
        self.inbound_frames, self.outbound_frames = deque(), []

    async def connect(self, sink):
        self._sink = sink
        return True

    async def receive_message(self):
        return await self.inbound_messages.get()

    def send_message(self, data):
        self.outbound_messages.put_nowait(data)

    def tick(self):
        frames = self.inbound_frames
        self._sink.deliver_frame(frames.popleft() if frames else IN_SILENCE)

    def send_frame(self, frame):
        if frame:
            self.outbound_frames.append(frame)

    async def close(self):
        self.outbound_messages.put_nowait(None)


async def test_a_call_on_a_new_transport_is_answered_and_stored(
    stack, client, tmp_path, synthesize_speech
):
    settings = Settings(engines="scripted", auth=False, port=0, data_dir=tmp_path)
    server = Server(settings, create_fixed_agent("Sunny."))
    api = client(await stack.enter_async_context(server.serving()))
    services, transport = server.app[SERVICES], MemoryTransport()
    plan = await services.plan_call(Credential("caller"), CallRequest())

    session = await services.call_manager.connect(NativeAdapter(transport), plan)

    transport.inbound_frames.extend(split_frames(synthesize_speech("What is the weather like?")))
    await wait_until(lambda: transport.outbound_frames and session.is_idle)
    transport.inbound_messages.put_nowait(json.dumps({"type": "conversation:end"}))
    events = []
    while data := await transport.outbound_messages.get():
        events.append(json.loads(data))
    assert events[0]["type"] == "conversation:started"
    assert events[-1] == {"type": "conversation:ended", "reason": "caller_ended"}
    assert any(map(any, transport.outbound_frames))

    async def get_ended_record():
        record = await api("GET", f"/api/conversations/{plan.conversation.id}")
        return record["ended_at"] and record

    record = await wait_until(get_ended_record)
    assert [message["text"] for message in record["messages"]] == [QUESTION, "Sunny."]
    assert record["recorded"]
