"""The input events and output commands of the turn-taking state machine."""

from dataclasses import dataclass, field
from enum import Enum, auto

from talkover.audio.activity import Activity
from talkover.chat.items import WordTimes


@dataclass(frozen=True)
class Transcript:
    """The text of a span of audio. It replaces transcripts that start at or after `start_ms`."""

    text: str
    start_ms: int
    end_ms: int
    final: bool
    end_of_turn_score: float | None = None
    """The recognizer's end-of-turn score, from 0 to 1. It takes precedence over the judge's."""

    @property
    def is_stable(self) -> bool:
        """Whether it is final and certain. An eager end of turn may still be resumed."""
        return self.final and self.end_of_turn_score in (None, 1)


@dataclass(frozen=True)
class EndOfTurnScore:
    """The probability `score`, from 0 to 1, that `text` is a complete turn."""

    text: str
    score: float


@dataclass(frozen=True)
class TextInput:
    """A turn that was typed, or entered on a keypad."""

    text: str
    client_id: str | None = None
    """The idempotency key of a `user:text` event."""
    keys: str = field(default="", repr=False)
    """The keys of a keypad entry, for which `text` may be a mask."""
    amends: bool = False
    """Whether it replaces the last turn."""


@dataclass(frozen=True)
class PushToTalk:
    """The push-to-talk button was pressed or released."""

    pressed: bool


@dataclass(frozen=True)
class Listen:
    """Expect an answer. The agent is called if it is unclear, or absent after `timeout_ms`."""

    timeout_ms: int


class Signal(Enum):
    """The events that have no payload."""

    CALLER_BUSY = auto()
    """The caller is active, for example typing, so the silence timers restart."""
    UNCLEAR_SPEECH = auto()
    INTERRUPT_BUTTON = auto()
    ENTRY_CONTINUED = auto()
    """A key continues the keypad entry that is being answered, so the reply is withdrawn."""
    REPLY_AUDIBLE = auto()
    QUESTION_ASKED = auto()
    REPLY_ENDED = auto()
    END_REQUESTED = auto()
    TOOL_STARTED = auto()
    REPLY_REQUESTED = auto()
    """Start a reply as soon as the state machine is idle."""


Event = Activity | Transcript | EndOfTurnScore | TextInput | PushToTalk | Listen | Signal


@dataclass(frozen=True)
class Transcribe:
    """Request a partial or `final` transcript of the audio from `start_ms` until now."""

    start_ms: int
    final: bool


@dataclass(frozen=True)
class ScoreEndOfTurn:
    """Request an `EndOfTurnScore` for `text`, which replaces the last turn if `amends`."""

    text: str
    amends: bool = False


@dataclass(frozen=True)
class Draft:
    """Speculative generation: prepare a reply to `text`, in case it is the complete turn."""

    text: str
    amends: bool = False


@dataclass(frozen=True)
class Commit:
    """End of turn: store the caller's turn and play the reply."""

    text: str
    start_ms: int
    end_ms: int
    transcribed_ms: int
    amends: bool = False
    """Whether it replaces the last turn, whose text it extends."""
    word_times: WordTimes = ()
    client_id: str | None = None
    keys: str = field(default="", repr=False)


@dataclass(frozen=True)
class HangUp:
    """End the call for `reason`."""

    reason: str


class ReplyCommand(Enum):
    """The commands that start, pause or end a reply."""

    DISCARD_DRAFT = auto()
    PAUSE = auto()
    RESUME = auto()
    INTERRUPT = auto()
    WITHDRAW = auto()
    """Cancel a reply that began too early, and remove it from the history."""
    PROMPT_ON_SILENCE = auto()
    REPROMPT = auto()
    START_REPLY = auto()


Command = Transcribe | ScoreEndOfTurn | Draft | Commit | HangUp | ReplyCommand
