"""The Realtime adapter, which composes client event handling with server event writing."""

import asyncio
from collections.abc import Collection
from typing import override

from talkover.calls.adapter import ProtocolAdapter
from talkover.protocols.realtime.client_events import ClientEventHandler
from talkover.protocols.realtime.config import SessionConfig
from talkover.protocols.realtime.outbox import Outbox
from talkover.protocols.realtime.server_events import ServerEventWriter
from talkover.protocols.realtime.state import RealtimeState
from talkover.session.call_session import CallSession
from talkover.session.events import CallEvent, CaptionUpdated
from talkover.transports.base import Data, Transport
from talkover.transports.frame_pump import FramePump


class RealtimeAdapter(ProtocolAdapter):
    """A Realtime session on `transport` that starts with `config`, and may use `voice_ids`.

    The constructor raises `InvalidInputError` if `config` names an unknown voice.
    """

    def __init__(
        self, transport: Transport, config: SessionConfig, voice_ids: Collection[str]
    ) -> None:
        super().__init__(transport)
        config.check_voice(voice_ids)
        self._initial_config = config
        self._voice_ids = voice_ids
        self._outbox = Outbox(transport.send_message)

    @override
    def attach_session(self, session: CallSession, pump: FramePump) -> None:
        super().attach_session(session, pump)
        state = RealtimeState(session, self._initial_config, self._voice_ids)
        self._writer = ServerEventWriter(
            session, state, self._outbox.send, self.transport.has_media_track
        )
        self._handler = ClientEventHandler(session, state, self._writer, self.transport, pump)

    @override
    def publish_event(self, event: CallEvent, saved: asyncio.Future[bool]) -> None:
        # Realtime events have a fixed order, so all wait behind one that confirms a write.
        if isinstance(event, CaptionUpdated) and event.is_final:
            self._outbox.delay_until(saved)
        self.send_event(event)

    @override
    async def flush_events(self, saved: asyncio.Future[bool]) -> None:
        await super().flush_events(saved)
        self._outbox.flush()

    @override
    def send_event(self, event: CallEvent) -> None:
        self._writer.handle_call_event(event)

    @override
    async def handle_message(self, data: Data) -> None:
        await self._handler.handle_message(data)
