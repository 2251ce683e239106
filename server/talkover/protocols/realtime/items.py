"""The conversation as a Realtime client knows it: items, each tied to a message of the call."""

from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from talkover.errors import InvalidInputError
from talkover.protocols.realtime.config import MAX_TEXT_CHARS

MAX_ITEMS, MAX_CHARACTERS = 10_000, 4_000_000


def create_id(prefix: str) -> str:
    """Return a random ID that starts with `prefix`."""
    return f"{prefix}_{uuid4().hex[:22]}"


class Content(BaseModel):
    """One content part of a message item."""

    type: Literal["input_text", "output_text", "output_audio", "input_audio"]
    text: str | None = Field(default=None, max_length=MAX_TEXT_CHARS)
    transcript: str | None = Field(default=None, max_length=MAX_TEXT_CHARS)
    audio: str | None = Field(default=None, exclude=True)


class Item(BaseModel):
    """A Realtime conversation item: a message, a function call, or its output."""

    id: str = Field(default_factory=lambda: create_id("item"), max_length=100)
    object: Literal["realtime.item"] = "realtime.item"
    type: Literal["message", "function_call", "function_call_output"] = "message"
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    role: Literal["user", "assistant", "system"] | None = None
    content: list[Content] | None = Field(default=None, max_length=20)
    name: str | None = Field(default=None, max_length=128)
    call_id: str | None = Field(default=None, max_length=100)
    arguments: str | None = Field(default=None, max_length=MAX_TEXT_CHARS)
    output: str | None = Field(default=None, max_length=MAX_TEXT_CHARS)

    @property
    def text(self) -> str:
        """The text and transcripts of all content parts."""
        return " ".join(part.text or part.transcript or "" for part in self.content or ()).strip()

    def serialize(self) -> dict[str, Any]:
        """Return the JSON fields for a server event."""
        fields = self.model_dump(exclude_none=True)
        for part in fields.get("content", ()):
            if part["type"] == "input_audio":
                part.setdefault("transcript", None)  # the JavaScript client skips an item without
        return fields


@dataclass
class ItemEntry:
    """An `item`, with the ID of the call's message that it corresponds to."""

    item: Item
    message_id: int | None = None
    audio_ms: int = 0
    word_counts_by_ms: list[tuple[int, int]] = field(default_factory=list)
    """`(audio_ms, word_count)` pairs: the number of words played by each audio offset."""


class ItemList:
    """A session's items in order, bounded by `MAX_ITEMS` and `MAX_CHARACTERS`."""

    def __init__(self) -> None:
        self.entries: dict[str, ItemEntry] = {}
        self._character_count = 0

    def add_item(self, item: Item) -> tuple[ItemEntry, str | None]:
        """Append `item`, and return its entry and the ID of the previous item."""
        previous_id, self.entries[item.id] = self.last_id, ItemEntry(item)
        return self.entries[item.id], previous_id

    def check_capacity(self, item: Item) -> None:
        """Reserve room for `item`. Raise `InvalidInputError` for a duplicate ID or a full list."""
        if item.id in self.entries:
            raise InvalidInputError(f"There is an item with the id {item.id} already.")
        self.reserve_characters(len(item.text) + len(item.output or "") + len(item.arguments or ""))

    def reserve_characters(self, count: int) -> None:
        """Add `count` characters to the total, and raise `InvalidInputError` past a limit."""
        self._character_count += count
        if len(self.entries) >= MAX_ITEMS or self._character_count > MAX_CHARACTERS:
            raise InvalidInputError(
                f"A session holds {MAX_ITEMS:,} items, of {MAX_CHARACTERS:,} characters."
            )

    @property
    def last_id(self) -> str | None:
        """The ID of the last item, or None."""
        return next(reversed(self.entries), None)

    def get_system_texts(self) -> list[str]:
        """Return the text of each system message."""
        return [entry.item.text for entry in self.entries.values() if entry.item.role == "system"]

    def get_entry(self, item_id: str) -> ItemEntry:
        """Return the entry for `item_id`, or raise `InvalidInputError`."""
        if item_id not in self.entries:
            raise InvalidInputError(f"There is no item with the id {item_id[:100]}.")
        return self.entries[item_id]
