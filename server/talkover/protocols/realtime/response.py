"""One reply, as the sequence of server events that a Realtime client expects."""

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any

from talkover.audio import codecs
from talkover.audio.frames import FRAME_MS, OUT_RATE
from talkover.chat.prompt import ToolCall
from talkover.protocols.realtime.config import ResponseConfig
from talkover.protocols.realtime.items import Content, Item, ItemEntry, ItemList, create_id

Emit = Callable[..., None]


class Response:
    """Passes the events of the reply `message_id` to `emit`, and adds its output to `items`.

    With `has_media_track`, the audio is in no event.
    """

    def __init__(
        self,
        message_id: int,
        config: ResponseConfig,
        metadata: Mapping[str, str] | None,
        items: ItemList,
        emit: Emit,
        has_media_track: bool,
    ) -> None:
        self.id, self.message_id = create_id("resp"), message_id
        self.stop_reason: str | None = None
        self._metadata, self._items, self._emit, self._has_media_track = (
            metadata,
            items,
            emit,
            has_media_track,
        )
        self._config, self._has_audio = config, config.output_modalities == ["audio"]
        self._encoder = codecs.AudioEncoder(OUT_RATE, config.audio.output.format.type)
        self._output: list[Item] = []
        self._entry: ItemEntry | None = None
        self._part_location: dict[str, Any] = {}
        self._text = ""
        emit("response.created", response=self._serialize("in_progress"))

    def add_audio(self, frame: bytes) -> None:
        """Emit the played `frame`, unless the response is text only."""
        if self._has_audio:
            self._open_message().audio_ms += FRAME_MS
        if self._has_audio and not self._has_media_track:
            delta = base64.b64encode(self._encoder.feed(frame)).decode()
            self._emit("response.output_audio.delta", **self._part_location, delta=delta)

    def update_text(self, text: str) -> None:
        """Emit the new suffix of `text`, which is all that has been played."""
        if len(text) > len(self._text):
            entry, delta, self._text = self._open_message(), text[len(self._text) :], text
            entry.word_counts_by_ms.append((entry.audio_ms, len(text.split())))
            kind = "output_audio_transcript" if self._has_audio else "output_text"
            self._emit(f"response.{kind}.delta", **self._part_location, delta=delta)

    def add_function_call(self, call: ToolCall, call_id: str) -> None:
        """Emit `call` as `call_id`. A client runs it once `finish` completes the item."""
        item = Item(
            type="function_call",
            status="in_progress",
            name=call.name,
            call_id=call_id,
            arguments="",
        )
        location = self._add_output_item(item)[1] | {"call_id": call_id}
        item.arguments = json.dumps(call.arguments)
        self._emit("response.function_call_arguments.delta", **location, delta=item.arguments)
        self._emit(
            "response.function_call_arguments.done",
            **location,
            name=call.name,
            arguments=item.arguments,
        )

    def finish(self, text: str, interrupted: bool, error: str | None) -> None:
        """Emit the closing events for the final `text`, with a status by `interrupted`, `error`."""
        self.update_text(text)
        status = "completed"
        details: dict[str, Any] | None = None
        if error:
            status, details = "failed", {"error": {"type": "server_error", "message": error}}
        elif interrupted:
            status, details = "cancelled", {"reason": self.stop_reason or "turn_detected"}
        elif self.stop_reason == "max_output_tokens":
            status, details = "incomplete", {"reason": self.stop_reason}
        if self._entry:
            self._close_message(self._entry.item)
        for index, item in enumerate(self._output):
            is_complete = status == "completed" or item.type == "function_call"
            item.status = "completed" if is_complete else "incomplete"
            self._emit("conversation.item.done", item=item.serialize())
            self._emit(
                "response.output_item.done",
                response_id=self.id,
                output_index=index,
                item=item.serialize(),
            )
        self._emit(
            "response.done",
            response=self._serialize(status, details and details | {"type": status}),
        )
        if self._entry and self._has_audio and self._has_media_track:
            self._emit(
                f"output_audio_buffer.{'cleared' if interrupted else 'stopped'}",
                response_id=self.id,
            )

    def _open_message(self) -> ItemEntry:
        if self._entry is None:
            self._entry, location = self._add_output_item(
                Item(role="assistant", status="in_progress", content=[])
            )
            self._entry.message_id, self._part_location = (
                self.message_id,
                location | {"content_index": 0},
            )
            self._emit(
                "response.content_part.added", **self._part_location, part=self._serialize_part()
            )
            if self._has_audio and self._has_media_track:
                self._emit("output_audio_buffer.started", response_id=self.id)
        return self._entry

    def _close_message(self, item: Item) -> None:
        if self._has_audio:
            item.content = [Content(type="output_audio", transcript=self._text)]
            self._emit("response.output_audio.done", **self._part_location)
            self._emit(
                "response.output_audio_transcript.done",
                **self._part_location,
                transcript=self._text,
            )
        else:
            item.content = [Content(type="output_text", text=self._text)]
            self._emit("response.output_text.done", **self._part_location, text=self._text)
        self._emit("response.content_part.done", **self._part_location, part=self._serialize_part())

    def _add_output_item(self, item: Item) -> tuple[ItemEntry, dict[str, Any]]:
        location = {"response_id": self.id, "output_index": len(self._output)}
        self._output.append(item)
        entry, previous_id = self._items.add_item(item)
        self._emit("response.output_item.added", **location, item=item.serialize())
        self._emit("conversation.item.added", previous_item_id=previous_id, item=item.serialize())
        return entry, location | {"item_id": item.id}

    def _serialize_part(self) -> dict[str, str]:
        return (
            {"type": "audio", "transcript": self._text}
            if self._has_audio
            else {"type": "text", "text": self._text}
        )

    def _serialize(self, status: str, details: Mapping[str, Any] | None = None) -> dict[str, Any]:
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details,
            "output": [item.serialize() for item in self._output],
            "output_modalities": self._config.output_modalities,
            "max_output_tokens": self._config.max_output_tokens,
            "metadata": self._metadata,
        }
