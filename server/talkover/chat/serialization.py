"""The released JSON form of a message, which stored rows and `transcript:update` both extend."""

from collections.abc import Mapping
from typing import Any

from talkover.chat.items import Message
from talkover.text.json_values import sanitize_json_value

CONTROL_NOTE = {"control": "stop_recording"}


def serialize_message(message: Message) -> dict[str, Any]:
    """Return the JSON fields of `message`. Its unheard text is not among them."""
    return {
        "id": message.id,
        "speaker": message.speaker,
        "text": message.text,
        "start_ms": message.start_ms,
        "end_ms": message.end_ms,
        "interrupted": message.interrupted,
        "contest": message.speaker_selection,
        "note": CONTROL_NOTE if message.is_control else message.state,
        "marks": message.word_times,
        "client_id": message.client_id,
    }


def deserialize_message(fields: Mapping[str, Any]) -> Message:
    """Return the message whose `serialize_message` form is `fields`."""
    is_control = fields["note"] == CONTROL_NOTE
    return Message(
        fields["speaker"],
        fields["text"],
        fields["start_ms"],
        fields["end_ms"],
        fields["interrupted"],
        id=fields["id"],
        speaker_selection=sanitize_json_value(fields["contest"]),
        state=None if is_control else sanitize_json_value(fields["note"]),
        word_times=fields["marks"],
        client_id=fields["client_id"],
        is_control=is_control,
    )
