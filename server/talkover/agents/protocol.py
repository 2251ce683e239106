"""The `Agent` protocol: the turn that an agent receives, and the steps that it yields."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel

from talkover.chat.history import History
from talkover.chat.items import Message, ToolCallItem, ToolResultItem
from talkover.chat.prompt import Say, Tool, ToolCall
from talkover.engines.protocols import LLM
from talkover.text.language import Language
from talkover.turns.events import Listen
from talkover.turns.intents import IntentClassifier
from talkover.turns.phrase_classifier import get_intent_classifier

Cue = Literal["words", "silence", "unclear", "news", "more"]
"""Why the agent is called. `news` follows a tool result, and `more` follows a `More` step."""


@dataclass(frozen=True)
class Turn:
    """Everything that an agent may base one reply on."""

    history: History
    language: Language
    llm: LLM
    tools: Sequence[Tool] = ()
    cue: Cue = "words"
    instructions: str = ""
    """The client's system prompt, on a protocol that has one."""
    keys: str = field(default="", repr=False)
    """The real keys, if the caller's last turn was a keypad entry. They are never stored."""

    @property
    def text(self) -> str:
        """The text of the last message."""
        return next((item.text for item in reversed(self.history) if isinstance(item, Message)), "")

    @property
    def results(self) -> list[ToolResultItem]:
        """The tool results that have not been delivered to the caller."""
        latest = takewhile(lambda item: isinstance(item, ToolCallItem), reversed(self.history))
        return [item for item in latest if isinstance(item, ToolResultItem)][::-1]

    @property
    def intents(self) -> IntentClassifier:
        """The classifier that also drives turn-taking in this call."""
        return get_intent_classifier(self.language)

    def get_state[State: BaseModel](self, state_type: type[State]) -> State | None:
        """Return the last state that a `SetState` step committed, as a `state_type`, or None."""
        messages = reversed(self.history.get_utterances())
        return next((m.get_state(state_type) for m in messages if m.state is not None), None)


@dataclass(frozen=True)
class End:
    """Hang up, if the reply is played to its end and the caller adds nothing."""


@dataclass(frozen=True)
class Speaker:
    """Select which of several speakers says this reply. It must precede the first `Say`."""

    name: str
    selection: Mapping[str, Any] | None = None
    """How the speaker was selected, for the record."""


@dataclass(frozen=True)
class More:
    """Call the agent again after this reply. The next reply is generated during playback."""


@dataclass(frozen=True)
class SetState:
    """Commit `state` when playback passes this step.

    It is stored with the reply's message, so it survives a reconnection, and it is sent to the
    client. A draft, or a reply that is interrupted before this step, commits nothing.
    """

    state: BaseModel


Step = Say | ToolCall | End | Speaker | More | SetState | Listen

Agent = Callable[[Turn], AsyncGenerator[Step]]
"""It may be called speculatively and then cancelled, so it must have no side effects."""

TurnJudge = Callable[[Turn], Awaitable[float]]
"""Returns the probability, from 0 to 1, that the caller has finished the turn."""
