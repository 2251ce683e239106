"""The native protocol: JSON text or msgpack messages, validated before they reach the session."""

import json
from typing import Annotated, Any, Literal, override

import msgpack
from pydantic import (
    BaseModel,
    Field,
    StrictBool,
    StrictBytes,
    StringConstraints,
    TypeAdapter,
    ValidationError,
)

from talkover.audio.frames import FRAME_MS
from talkover.calls.adapter import ProtocolAdapter
from talkover.errors import InvalidInputError, format_validation_error
from talkover.protocols.native_events import serialize_event
from talkover.protocols.rate_limiter import MessageRateLimiter
from talkover.session.call_session import CallSession
from talkover.session.events import AudioPlayed, CallEvent
from talkover.transports.base import Data, Transport
from talkover.turns.events import PushToTalk, Signal

MAX_MESSAGE_BYTES = 32_768
MAX_TEXT_CHARS = 4000
MAX_ID_CHARS = 64
MAX_MESSAGES_PER_SECOND = 50
MAX_SMALL_AUDIO_MESSAGES_PER_SECOND = 1000  # further ones are read in the next second
SMALL_AUDIO_BYTES = 160  # larger messages are paced by the socket's audio buffer


class _Text(BaseModel):
    type: Literal["user:text"]
    text: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_CHARS)
    ]
    id: Annotated[str, StringConstraints(min_length=1, max_length=MAX_ID_CHARS)] | None = None


class _Talk(BaseModel):
    type: Literal["user:talk"]
    pressed: StrictBool


class _Rules(BaseModel):
    type: Literal["rules:update"]
    rules: dict[str, object]


class _Signal(BaseModel):
    type: Literal[
        "user:interrupt", "user:busy", "user:unclear", "recording:stop", "conversation:end"
    ]


class _Audio(BaseModel):
    type: Literal["audio"]
    pcm: StrictBytes


_Message = _Audio | _Text | _Talk | _Rules | _Signal
_MESSAGE: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="type")])


class NativeAdapter(ProtocolAdapter):
    """Replies on `transport` in the encoding last received, at first msgpack if `is_binary`."""

    def __init__(self, transport: Transport, is_binary: bool = False) -> None:
        super().__init__(transport)
        self._is_binary = is_binary
        self._message_limiter = MessageRateLimiter(MAX_MESSAGES_PER_SECOND)
        self._audio_limiter = MessageRateLimiter(MAX_SMALL_AUDIO_MESSAGES_PER_SECOND)

    @override
    def send_event(self, event: CallEvent) -> None:
        if isinstance(event, AudioPlayed):
            self._send_audio(event.frame)
        elif fields := serialize_event(event):
            data = msgpack.packb(fields) if self._is_binary else json.dumps(fields)
            self.transport.send_message(data)

    @override
    def send_keep_alive(self) -> None:
        self._send_audio(b"")

    @override
    async def handle_message(self, data: Data) -> None:
        session, transport = self._session, self.transport
        self._is_binary = isinstance(data, bytes)
        if len(data) > MAX_MESSAGE_BYTES:
            if self._admit_message():
                session.report_error(
                    "too_large", f"A message may have up to {MAX_MESSAGE_BYTES} bytes."
                )
            return
        try:
            message = _MESSAGE.validate_python(decode_message(data))
            if isinstance(message, _Audio):
                await transport.feed_audio(message.pcm)
                if len(message.pcm) < SMALL_AUDIO_BYTES and not transport.has_media_track:
                    await self._audio_limiter.throttle()
            elif message.type in ("recording:stop", "conversation:end") or self._admit_message():
                follows_burst = transport.get_buffered_ms() > FRAME_MS
                await transport.drain_audio()
                if follows_burst and isinstance(message, _Text):  # text closes the utterance
                    await session.wait_until_transcribed()
                _apply_message(session, message)
        except (ValidationError, InvalidInputError) as error:
            if self._admit_message():
                session.report_error(
                    "bad_message",
                    format_validation_error(error)
                    if isinstance(error, ValidationError)
                    else str(error),
                )

    def _send_audio(self, pcm: bytes) -> None:
        if not self.transport.has_media_track:
            self.transport.send_message(msgpack.packb({"type": "audio", "pcm": pcm}))

    def _admit_message(self) -> bool:
        """Return whether a message is within the rate limit. The first that is not is reported."""
        excess_count = self._message_limiter.count_message()
        if excess_count == 1:
            self._session.report_error(
                "too_fast", f"Messages past {MAX_MESSAGES_PER_SECOND} a second are ignored."
            )
        return not excess_count


def decode_message(data: Data) -> Any:
    """Return the value in `data`, which is JSON if it is text, and otherwise msgpack."""
    try:
        return json.loads(data) if isinstance(data, str) else msgpack.unpackb(data)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidInputError("A message must be JSON text, or one msgpack map.") from error


def _apply_message(session: CallSession, message: _Message) -> None:
    match message:
        case _Text(text=text, id=client_id):
            session.submit_text(text, client_id)
        case _Talk(pressed=pressed):
            session.dispatch(PushToTalk(pressed))
        case _Rules(rules=changes):
            session.set_rules(session.rules.merge(changes))
        case _Signal(type="user:interrupt"):
            session.dispatch(Signal.INTERRUPT_BUTTON)
        case _Signal(type="user:busy"):
            session.dispatch(Signal.CALLER_BUSY)
        case _Signal(type="user:unclear"):
            session.dispatch(Signal.UNCLEAR_SPEECH)
        case _Signal(type="recording:stop"):
            session.withdraw_recording_consent()
        case _Signal(type="conversation:end"):
            session.end("caller_ended")
