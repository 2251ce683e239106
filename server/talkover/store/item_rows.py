"""Maps chat items to and from rows of the `messages` table."""

from collections.abc import Mapping
from typing import Any

from talkover.chat.items import ChatItem, Message, ToolCallItem
from talkover.chat.serialization import deserialize_message, serialize_message
from talkover.text.json_values import sanitize_json_value


def to_row(item: ChatItem) -> dict[str, Any]:
    """Return the columns of `item`, except `conversation_id`."""
    if isinstance(item, Message):
        row = serialize_message(item) | {"tool": None}
        return row | {name: sanitize_json_value(row[name]) for name in ("contest", "note")}
    tool = {name: getattr(item, name) for name in ("call_id", "name", "arguments", "result")}
    message = Message(item.speaker, item.text, item.start_ms, item.end_ms, id=item.id)
    return serialize_message(message) | {"tool": tool}


def from_row(row: Mapping[Any, Any]) -> ChatItem:
    """Return the item stored in `row`."""
    if not row["tool"]:
        return deserialize_message(row)
    # Schema 0003 has no call IDs, and accepted values that no response can serialize.
    tool = {name: sanitize_json_value(value) for name, value in row["tool"].items()}
    call = ToolCallItem(
        id=row["id"],
        call_id=tool.get("call_id", f"call_{row['id']}"),
        name=tool["name"],
        arguments=tool["arguments"],
        start_ms=row["start_ms"],
        end_ms=row["end_ms"],
    )
    return call if tool["result"] is None else call.with_result(tool["result"], row["end_ms"])
