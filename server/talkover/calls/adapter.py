"""The base class of protocol adapters: native, OpenAI Realtime and Twilio."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import replace

from talkover.session.call_session import CallSession
from talkover.session.events import CallEnded, CallEvent, CaptionUpdated, RecordingStopped
from talkover.transports.base import Data, Transport
from talkover.transports.frame_pump import FramePump

PROVISIONAL_CAPTION_DELAY_S = 0.2
FLUSH_TIMEOUT_S = 1


class ProtocolAdapter(ABC):
    """Translates between the messages on `transport` and one call session."""

    _session: CallSession

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._ended_event: CallEnded | None = None

    def attach_session(self, session: CallSession, pump: FramePump) -> None:
        """Bind the adapter to `session`, whose audio `pump` moves. It precedes the first event."""
        self._session = session

    def publish_event(self, event: CallEvent, saved: asyncio.Future[bool]) -> None:
        """Send `event`. One that confirms a write waits until `saved` says that it is durable."""
        match event:
            case CaptionUpdated(is_final=True):
                provisional = replace(event, is_final=False)
                timer = saved.get_loop().call_later(
                    PROVISIONAL_CAPTION_DELAY_S, self.send_event, provisional
                )
                saved.add_done_callback(lambda _: timer.cancel())
                saved.add_done_callback(
                    lambda _: self.send_event(event if saved.result() else provisional)
                )
            case RecordingStopped():
                saved.add_done_callback(lambda _: self.send_event(event))
            case CallEnded():
                self._ended_event = event
            case _:
                self.send_event(event)

    async def flush_events(self, saved: asyncio.Future[bool]) -> None:
        """Send the events that wait for `saved`, if it resolves in time, then the last event."""
        await asyncio.wait([saved], timeout=FLUSH_TIMEOUT_S)
        await asyncio.sleep(0)  # its callbacks may only have been scheduled
        if self._ended_event:
            self.send_event(self._ended_event)

    @abstractmethod
    def send_event(self, event: CallEvent) -> None:
        """Serialize `event` and send it now, if the protocol has a message for it."""

    @abstractmethod
    async def handle_message(self, data: Data) -> None:
        """Validate the client's message `data`, and apply it to the session."""

    def send_keep_alive(self) -> None:  # noqa: B027
        """Send a keep-alive message, if the protocol has one. It is called twice a second."""
