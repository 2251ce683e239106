"""Validates Realtime client events, and applies them to the call."""

import asyncio
import base64
import json
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from talkover.audio import codecs
from talkover.audio.frames import FRAME_MS, IN_BYTES_PER_MS, IN_RATE, IN_SILENCE
from talkover.chat.items import USER, ChatItem, Message, ToolResultItem
from talkover.errors import InvalidInputError, format_validation_error
from talkover.protocols.rate_limiter import MessageRateLimiter
from talkover.protocols.realtime.config import StrictModel
from talkover.protocols.realtime.items import Content, Item
from talkover.protocols.realtime.server_events import ServerEventWriter
from talkover.protocols.realtime.state import RealtimeState, ResponseRequest
from talkover.session.call_session import CallSession
from talkover.text.json_values import validate_json_value
from talkover.transports.base import Data, Transport
from talkover.transports.frame_pump import FramePump
from talkover.turns.events import PushToTalk, Signal
from talkover.turns.state_machine import MAX_TURN_MS

FRAME_BYTES = len(IN_SILENCE)
BASE64_CHUNK_CHARS = 16_000  # decoded between two yields to the event loop
MAX_NON_AUDIO_BYTES = 1 << 20
COMMITTED_FRAMES_PER_TICK = 25
MAX_EVENTS_PER_SECOND = 200  # audio appends are not counted


class ClientEventError(InvalidInputError):
    """A client event is rejected with the Realtime error `code` and `message`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class _ResponseOptions(StrictModel):
    """The fields of `response.create` that a session does not have."""

    conversation: Literal["auto"] | None = None
    input: None = None
    metadata: dict[str, str] | None = Field(default=None, max_length=16)


class _ClientEvent(BaseModel):
    type: str = Field(max_length=100)
    event_id: str | None = Field(default=None, max_length=512)
    session: dict[str, Any] = {}
    response: dict[str, Any] | None = None
    audio: str = ""
    item: dict[str, Any] = {}
    item_id: str = ""
    previous_item_id: str | None = None
    audio_end_ms: int = Field(default=0, ge=0)


class ClientEventHandler:
    """Applies client events to `session` and `state`, and acknowledges them through `writer`.

    Audio goes to `transport` under server turn detection, and to `pump` on a manual commit.
    """

    def __init__(
        self,
        session: CallSession,
        state: RealtimeState,
        writer: ServerEventWriter,
        transport: Transport,
        pump: FramePump,
    ) -> None:
        self._session = session
        self._state = state
        self._writer = writer
        self._transport = transport
        self._pump = pump
        self._decoder = codecs.AudioDecoder("audio/pcm", IN_RATE)
        self._input_buffer = bytearray()
        """Without turn detection, the session gets no audio until the client commits."""
        self._rate_limiter = MessageRateLimiter(MAX_EVENTS_PER_SECOND)
        self._configure_input()

    async def handle_message(self, data: Data) -> None:
        """Apply the client event in `data`, or send an `error` event."""
        event = None
        try:
            event = _ClientEvent.model_validate_json(data)
            if len(data) - len(event.audio) > MAX_NON_AUDIO_BYTES:
                raise InvalidInputError("Apart from its audio, an event may have up to 1 MiB.")
            await self._apply_event(event)
        except (ValidationError, InvalidInputError) as error:
            message = (
                format_validation_error(error) if isinstance(error, ValidationError) else str(error)
            )
            code, event_id = getattr(error, "code", "invalid_value"), event and event.event_id
            self._writer.emit(
                "error",
                error={
                    "type": "invalid_request_error",
                    "code": code,
                    "message": message,
                    "event_id": event_id,
                },
            )
        if event is None or event.type != "input_audio_buffer.append":
            await self._rate_limiter.throttle()  # a flood is read more slowly, not dropped

    async def _apply_event(self, event: _ClientEvent) -> None:
        if event.type != "input_audio_buffer.append":
            await self._transport.drain_audio()
        match event.type:
            case "session.update":
                config = self._state.config.merge(event.session)
                config.check_voice(self._state.voice_ids)
                self._state.config = config
                self._configure_input()
                self._state.configure_session()
                self._writer.emit("session.updated", session=config.model_dump())
            case "input_audio_buffer.append":
                await self._append_audio(event.audio)
            case "input_audio_buffer.commit":
                await self._commit_buffer()
            case "input_audio_buffer.clear":
                self._input_buffer.clear()
                self._writer.emit("input_audio_buffer.cleared")
            case "conversation.item.create":
                if event.previous_item_id not in (None, self._state.items.last_id or "root"):
                    raise ClientEventError(
                        "unsupported", "previous_item_id: items can be added only at the end."
                    )
                self._create_item(
                    Item.model_validate({k: v for k, v in event.item.items() if v is not None})
                )
            case "conversation.item.retrieve":
                self._writer.emit(
                    "conversation.item.retrieved",
                    item=self._state.items.get_entry(event.item_id).item.serialize(),
                )
            case "conversation.item.truncate":
                self._truncate_item(event.item_id, event.audio_end_ms)
            case "conversation.item.delete":
                self._truncate_message(event.item_id, "")
                del self._state.items.entries[event.item_id]
                self._writer.emit("conversation.item.deleted", item_id=event.item_id)
            case "response.create":
                self._create_response(event.response or {})
            case "response.cancel" if not self._state.response:
                raise ClientEventError(
                    "response_cancel_not_active", "There is no response to cancel."
                )
            case "output_audio_buffer.clear" if not self._state.response:
                self._writer.emit(
                    "output_audio_buffer.cleared", response_id=self._state.last_response_id
                )
            case "response.cancel" | "output_audio_buffer.clear":
                self._cancel_response()
            case other:
                raise ClientEventError("unsupported", f"The event {other} is not supported.")

    async def _append_audio(self, audio: str) -> None:
        if self._transport.has_media_track:
            raise ClientEventError("unsupported", "With WebRTC, audio goes on the track.")
        for start in range(0, len(audio), BASE64_CHUNK_CHARS):
            try:
                pcm = self._decoder.feed(
                    base64.b64decode(audio[start : start + BASE64_CHUNK_CHARS], validate=True)
                )
            except ValueError as error:
                raise InvalidInputError("audio: it is not base64.") from error
            if self._state.config.audio.input.turn_detection:
                await self._transport.feed_audio(pcm)
            elif len(self._input_buffer) > MAX_TURN_MS * IN_BYTES_PER_MS:
                raise InvalidInputError(
                    "The input audio buffer holds ten minutes. Commit or clear it."
                )
            else:
                self._input_buffer += pcm
            if start:
                await asyncio.sleep(0)

    def _buffer_track_frame(self, frame: bytes) -> None:
        """A track never stops, so only its latest audio is kept."""
        self._input_buffer += frame
        del self._input_buffer[: max(0, len(self._input_buffer) - MAX_TURN_MS * IN_BYTES_PER_MS)]

    async def _commit_buffer(self) -> None:
        """Return once the audio is transcribed, so that the client's next events follow it."""
        audio, self._input_buffer = bytes(self._input_buffer), bytearray()
        if not (audio or self._session.is_caller_speaking):
            raise ClientEventError(
                "input_audio_buffer_commit_empty", "The input audio buffer is empty."
            )
        self._state.committed_item = item = self._writer.commit_audio_item(self._session.now_ms)
        self._state.configure_session()
        self._session.dispatch(PushToTalk(pressed=True))
        for index, start in enumerate(range(0, len(audio), FRAME_BYTES), 1):
            self._pump.push_frame(audio[start : start + FRAME_BYTES].ljust(FRAME_BYTES, b"\0"))
            if index % COMMITTED_FRAMES_PER_TICK == 0:
                await asyncio.sleep(FRAME_MS / 1000)
        self._session.dispatch(PushToTalk(pressed=False))
        while self._state.committed_item and not self._session.is_turn_idle:  # noqa: ASYNC110
            await asyncio.sleep(FRAME_MS / 1000)
        if self._state.committed_item:
            self._writer.complete_transcription(item, "", len(audio) / IN_BYTES_PER_MS / 1000)
        self._state.configure_session()

    def _create_item(self, item: Item) -> None:
        self._state.items.check_capacity(item)
        if any(part.audio for part in item.content or () if part.type == "input_audio"):
            raise ClientEventError(
                "unsupported", "content.audio: send audio with input_audio_buffer.append."
            )
        message = self._create_chat_item(item)
        entry, previous_id = self._state.items.add_item(item)
        if message:
            entry.message_id = message.id
            self._session.add_item(message)
        for kind in ("added", "done"):
            self._writer.emit(
                f"conversation.item.{kind}", item=item.serialize(), previous_item_id=previous_id
            )
        self._state.configure_session()

    def _create_chat_item(self, item: Item) -> ChatItem | None:
        now_ms, item_id = self._session.now_ms, self._session.create_item_id()
        if item.type == "message":
            if not (item.role and item.text):
                raise InvalidInputError("item: a message needs a role, and text in its content.")
            speaker = USER if item.role == "user" else next(iter(self._session.pipeline.speakers))
            return (
                None
                if item.role == "system"
                else Message(speaker, item.text, now_ms, now_ms, id=item_id)
            )
        if item.type == "function_call":
            _parse_arguments(item)
            return None
        if item.output is None:
            raise InvalidInputError("item.output: it is missing.")
        if self._state.functions.set_output(item.call_id or "", item.output):
            return None
        for function_call in (entry.item for entry in self._state.items.entries.values()):
            if function_call.type == "function_call" and function_call.call_id == item.call_id:
                # Each output stores its own copy of the arguments.
                self._state.items.reserve_characters(len(function_call.arguments or ""))
                return ToolResultItem(
                    id=item_id,
                    call_id=item.call_id or f"call_{item_id}",
                    name=function_call.name or "",
                    arguments=_parse_arguments(function_call),
                    start_ms=now_ms,
                    end_ms=now_ms,
                    result=item.output,
                )
        raise InvalidInputError("item.call_id: there is no function call with that id.")

    def _truncate_item(self, item_id: str, end_ms: int) -> None:
        entry = self._state.items.get_entry(item_id)
        if entry.item.role != "assistant":
            raise InvalidInputError("Only an assistant's message can be truncated.")
        if self._state.response and self._state.response.message_id == entry.message_id:
            self._cancel_response()
        word_count = max(
            (count for ms, count in entry.word_counts_by_ms if ms <= end_ms), default=0
        )
        if word_count < len(words := entry.item.text.split()):
            self._truncate_message(item_id, text := " ".join(words[:word_count]))
            entry.item.content = [Content(type="output_audio", transcript=text)]
        self._writer.emit(
            "conversation.item.truncated", item_id=item_id, content_index=0, audio_end_ms=end_ms
        )

    def _truncate_message(self, item_id: str, text: str) -> None:
        if (message_id := self._state.items.get_entry(item_id).message_id) is not None:
            if self._state.response and self._state.response.message_id == message_id:
                self._cancel_response()
            self._session.truncate_message(message_id, text)

    def _create_response(self, fields: dict[str, Any]) -> None:
        if self._state.response or self._state.response_request:
            raise ClientEventError(
                "conversation_already_has_active_response", "A response is under way."
            )
        options = _ResponseOptions.model_validate(
            {k: fields.pop(k) for k in _ResponseOptions.model_fields if k in fields}
        )
        config = self._state.config.merge(fields)
        config.check_voice(self._state.voice_ids)
        self._state.response_request = ResponseRequest(config, options.metadata)
        self._state.configure_session()
        if not self._state.functions.release_calls():
            self._session.request_reply()

    def _cancel_response(self) -> None:
        if self._state.response:
            self._state.response.stop_reason = "client_cancelled"
            self._session.dispatch(Signal.INTERRUPT_BUTTON)

    def _configure_input(self) -> None:
        config = self._state.config.audio.input
        is_buffered = self._transport.has_media_track and not config.turn_detection
        self._pump.redirect_input(self._buffer_track_frame if is_buffered else None)
        if config.format.type != self._decoder.format:
            self._decoder = codecs.AudioDecoder(config.format.type, IN_RATE)


def _parse_arguments(item: Item) -> dict[str, Any]:
    try:
        if item.name and isinstance(arguments := json.loads(item.arguments or ""), dict):
            validate_json_value(arguments)
            return arguments
    except InvalidInputError as error:
        raise InvalidInputError(f"item.arguments: {error}") from error
    except ValueError, RecursionError:
        pass
    raise InvalidInputError(
        "item: a function call needs a name, and a JSON object as its arguments."
    )
