"""Serializes call events as Realtime server events."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

from talkover.chat.items import USER, Message
from talkover.protocols.realtime.items import Content, Item, create_id
from talkover.protocols.realtime.response import Response
from talkover.protocols.realtime.state import RealtimeState, ResponseRequest
from talkover.session.call_session import CallSession
from talkover.session.events import (
    AudioPlayed,
    CallEnded,
    CallerSpeakingChanged,
    CallEvent,
    CallStarted,
    CaptionUpdated,
    ErrorReported,
    ReplyEnded,
    ReplyStarted,
    ToolStarted,
)


class ServerEventWriter:
    """Updates `state` from the events of `session`, and passes server events as JSON to `send`.

    With `has_media_track`, audio is in no event.
    """

    def __init__(
        self,
        session: CallSession,
        state: RealtimeState,
        send: Callable[[str], None],
        has_media_track: bool,
    ) -> None:
        self._session = session
        self._state = state
        self._send = send
        self._has_media_track = has_media_track
        self._speech_item_id: str | None = None
        """The ID announced by `speech_started`, until `speech_stopped`."""
        self._last_caller_turn = 0, ""
        self._client_function_names: set[str] = set()

    def emit(self, type: str, **fields: Any) -> None:
        """Send a server event of `type` with `fields`."""
        self._send(json.dumps({"type": type, "event_id": create_id("event"), **fields}))

    def handle_call_event(self, event: CallEvent) -> None:
        """Send the server events that correspond to `event`."""
        state, response = self._state, self._state.response
        match event:
            case AudioPlayed(frame) if response:
                response.add_audio(frame)
            case CaptionUpdated(message, is_final) if message.speaker == USER:
                if is_final and message.text and message.word_times:
                    self._on_caller_turn(message)
            case CaptionUpdated(message) if response and response.message_id == message.id:
                response.update_text(message.text)
            case CallerSpeakingChanged(is_speaking=True):
                self._start_speech()
            case CallerSpeakingChanged() if self._speech_item_id:
                self._stop_speech(self._session.now_ms)
            case ReplyStarted(message_id):
                self._start_response(message_id)
            case ToolStarted(call) if response and call.name in self._client_function_names:
                state.functions.add_call(call_id := create_id("call"), call)
                response.add_function_call(call, call_id)
            case ReplyEnded(message, error):
                self._finish_response(message, error)
            case ErrorReported(code, text):
                self.emit("error", error={"type": "server_error", "code": code, "message": text})
            case CallStarted(conversation_id=conversation_id):
                state.config.id = f"sess_{conversation_id}"
                state.configure_session()
                self.emit("session.created", session=state.config.model_dump())
            case CallEnded():
                state.functions.release_calls(include_unanswered=True)

    def commit_audio_item(self, end_ms: int) -> Item:
        """Stop any speech at `end_ms`, then add and return the item for the caller's audio."""
        item_id = self._stop_speech(end_ms) if self._speech_item_id else None
        item = Item(
            id=item_id or create_id("item"), role="user", content=[Content(type="input_audio")]
        )
        _, previous_id = self._state.items.add_item(item)
        self.emit("input_audio_buffer.committed", item_id=item.id, previous_item_id=previous_id)
        self.emit("conversation.item.added", item=item.serialize(), previous_item_id=previous_id)
        return item

    def complete_transcription(self, item: Item, text: str, duration_s: float) -> None:
        """Set `text` as the transcript of the audio `item`, which lasts `duration_s`."""
        item.content = [Content(type="input_audio", transcript=text)]
        self._state.committed_item = None
        self.emit("conversation.item.done", item=item.serialize())
        self.emit(
            "conversation.item.input_audio_transcription.completed",
            item_id=item.id,
            content_index=0,
            transcript=text,
            usage={"type": "duration", "seconds": duration_s},
        )

    def _start_speech(self) -> None:
        if not (self._speech_item_id or self._state.committed_item):
            self._speech_item_id = create_id("item")
            self._state.functions.release_calls()
            self.emit(
                "input_audio_buffer.speech_started",
                item_id=self._speech_item_id,
                audio_start_ms=self._session.speech_start_ms,
            )

    def _stop_speech(self, end_ms: int) -> str | None:
        item_id, self._speech_item_id = self._speech_item_id, None
        self.emit("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=end_ms)
        return item_id

    def _on_caller_turn(self, message: Message) -> None:
        """An amended turn becomes one more item, with only its new words."""
        state, (last_id, last_text) = self._state, self._last_caller_turn
        self._last_caller_turn = message.id, message.text
        text = message.text.removeprefix(last_text if message.id == last_id else "").strip()
        self._start_speech()
        item = state.committed_item or self.commit_audio_item(message.end_ms)
        state.items.entries[item.id].message_id = message.id
        self.complete_transcription(item, text, (message.end_ms - message.start_ms) / 1000)
        if state.response_request and not self._session.pipeline.auto_reply:
            asyncio.get_running_loop().call_soon(self._session.request_reply)

    def _start_response(self, message_id: int) -> None:
        state = self._state
        request = state.response_request or ResponseRequest(state.config)
        state.response_request = None
        self._client_function_names = {function.name for function in request.config.tools}
        state.response = Response(
            message_id,
            request.config,
            request.metadata,
            state.items,
            self.emit,
            self._has_media_track,
        )
        state.last_response_id = state.response.id

    def _finish_response(self, message: Message, error: str | None) -> None:
        if self._session.is_caller_speaking:  # clients stop their playback on `speech_started`
            self._start_speech()
        response, self._state.response = self._state.response, None
        if response:
            response.finish(message.text, message.interrupted, error)
        # Deferred, because a tool that has just started is looked up when its task first runs.
        asyncio.get_running_loop().call_soon(self._state.configure_session)
