"""The typed items of a conversation's history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel

USER, TOOL = "user", "tool"

WordTimes = Sequence[tuple[int, int]]
"""The words whose start is known, as `(word_index, start_ms)` pairs."""


@dataclass(frozen=True)
class Message:
    """One utterance. For an agent, `text` holds only the words that were played."""

    speaker: str
    text: str
    # Not compared, so that a draft based on a message that is still playing stays valid.
    start_ms: int = field(default=0, compare=False)
    end_ms: int = field(default=0, compare=False)
    interrupted: bool = False
    unheard: str = ""
    """The complete sentences that a barge-in kept from being played."""
    id: int = 0
    speaker_selection: Mapping[str, Any] | None = None
    """How the speaker was selected, if there were several candidates."""
    state: Mapping[str, Any] | None = None
    """The agent state that this message committed, as JSON."""
    word_times: WordTimes = field(default=(), compare=False)
    client_id: str | None = field(default=None, compare=False)
    """The `id` of the `user:text` event that produced this message."""
    is_control: bool = False
    """Whether this is a request to stop recording, or its confirmation. Agents see neither."""

    def get_state[State: BaseModel](self, state_type: type[State]) -> State | None:
        """Return the state that this message committed as a `state_type`, or None."""
        return None if self.state is None else state_type.model_validate(self.state)


@dataclass(frozen=True, kw_only=True)
class ToolCallItem:
    """A tool call that has started. A `ToolResultItem` with the same `id` replaces it."""

    # Every item has these, so that an agent can read a history without checking types.
    speaker: ClassVar[str] = TOOL
    text: ClassVar[str] = ""
    unheard: ClassVar[str] = ""
    interrupted: ClassVar[bool] = False

    id: int
    call_id: str
    """The model's ID for the call, which pairs it with its result in a prompt."""
    name: str
    arguments: Mapping[str, Any]
    start_ms: int = field(default=0, compare=False)
    end_ms: int = field(default=0, compare=False)
    result: str | None = None
    """None until the tool has finished."""

    def with_result(self, result: str, end_ms: int) -> ToolResultItem:
        """Return the item for this call after it returned `result` at `end_ms`."""
        fields: dict[str, Any] = vars(self) | {"result": result, "end_ms": end_ms}
        return ToolResultItem(**fields)


@dataclass(frozen=True, kw_only=True)
class ToolResultItem(ToolCallItem):
    """A finished tool call. It includes the call, so a barge-in cannot separate the two."""

    result: str = ""


type ChatItem = Message | ToolCallItem
