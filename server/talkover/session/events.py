"""The typed events that a call emits. Each protocol serializes the ones that it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from talkover.chat.items import ChatItem, Message
from talkover.chat.prompt import ToolCall
from talkover.turns.rules import TurnRules
from talkover.turns.state_machine import Status


@dataclass(frozen=True, slots=True, kw_only=True)
class CallStarted:
    """The first event of a call. `details` are its mode's JSON fields."""

    conversation_id: str
    call_id: str
    mode: str
    speakers: Sequence[str]
    is_recording: bool
    engines: Mapping[str, str]
    rules: TurnRules
    resume_token: str | None
    details: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class CallEnded:
    """The call ended for `reason`. A tool that outlives it may still emit `ItemRecorded`."""

    reason: str


@dataclass(frozen=True, slots=True)
class ErrorReported:
    """An error for the client: a machine-readable `code`, and a `message` for a person."""

    code: str
    message: str


@dataclass(frozen=True, slots=True)
class StatusChanged:
    """The turn state machine has a new `status`."""

    status: Status


@dataclass(frozen=True, slots=True)
class CallerSpeakingChanged:
    """The caller started or stopped speaking in its own turn. A backchannel does not count."""

    is_speaking: bool


@dataclass(frozen=True, slots=True)
class AgentSpeakingChanged:
    """The agent named `speaker` started or stopped speaking."""

    speaker: str
    is_speaking: bool


@dataclass(frozen=True, slots=True)
class CaptionUpdated:
    """`message` replaces the caption with the same ID. A final one with no text removes it."""

    message: Message
    is_final: bool = False


@dataclass(frozen=True, slots=True)
class ItemRecorded:
    """`item` must be stored, replacing any item with its ID. It precedes the final caption."""

    item: ChatItem


@dataclass(frozen=True, slots=True)
class RecordingStopped:
    """The caller withdrew recording consent."""


@dataclass(frozen=True, slots=True)
class ReplyStarted:
    """A reply was committed. Its message will have the ID `message_id`."""

    message_id: int


@dataclass(frozen=True, slots=True)
class TurnMeasured:
    """The reply `message_id` became audible, after the stages in `latencies_ms`."""

    message_id: int
    latencies_ms: Mapping[str, int]
    draft_count: int
    used_draft_count: int


@dataclass(frozen=True, slots=True)
class AudioPlayed:
    """One 20 ms `frame` of the agent's audio. Silence emits no event."""

    frame: bytes


@dataclass(frozen=True, slots=True)
class PlaybackStopped:
    """The reply was paused or interrupted, so a client must discard its queued audio."""


@dataclass(frozen=True, slots=True)
class ToolStarted:
    """The reply's `tool_call` began to execute."""

    tool_call: ToolCall


@dataclass(frozen=True, slots=True)
class ReplyEnded:
    """A reply finished, was interrupted, or failed with `error`. `message` is what was played."""

    message: Message
    error: str | None


type CallEvent = (
    CallStarted
    | CallEnded
    | ErrorReported
    | StatusChanged
    | CallerSpeakingChanged
    | AgentSpeakingChanged
    | CaptionUpdated
    | ItemRecorded
    | RecordingStopped
    | ReplyStarted
    | TurnMeasured
    | AudioPlayed
    | PlaybackStopped
    | ToolStarted
    | ReplyEnded
)

type EmitEvent = Callable[[CallEvent], None]
