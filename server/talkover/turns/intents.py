"""Intent classification: what the caller means by an utterance, given what the agent last said."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from talkover.text.recording_requests import RequestMatch


class Intent(Enum):
    """The meanings that change how a turn is handled."""

    NOISE = auto()
    """No words, or only hesitations."""
    BACKCHANNEL = auto()
    RESUME = auto()
    WAIT = auto()
    STOP = auto()
    """Stop speaking."""
    REPEAT = auto()
    SKIP = auto()
    GOODBYE = auto()
    """End the call or the interview."""
    CORRECTION = auto()
    NEW_TOPIC = auto()
    ANSWER = auto()
    """Anything else: content for the agent."""


@dataclass(frozen=True)
class IntentContext:
    """What the agent was doing when the caller spoke."""

    expects_answer: bool = False
    """It has just asked a question or has not spoken yet, so "yes" is no backchannel."""
    scripted_question: bool = False
    """It is asking from a script, so the caller may skip, repeat or end the questions."""
    interrupted_topic: str = ""
    """The exchange that the caller interrupted, from which a request may change the topic."""


NO_CONTEXT = IntentContext()
EXPECTING_ANSWER = IntentContext(expects_answer=True)
SCRIPTED_QUESTION = IntentContext(scripted_question=True)


class IntentClassifier(Protocol):
    """Interprets words as commands, for turn-taking and for every mode."""

    def classify(self, text: str, context: IntentContext = NO_CONTEXT) -> Intent:
        """Return the intent of `text` in `context`. It is called on every frame of an utterance."""

    def remove_command(self, text: str, intent: Intent) -> str:
        """Return the words of `text` besides those that express `intent` at a scripted question."""

    def match_recording_request(self, text: str, is_partial: bool = False) -> RequestMatch:
        """Return whether all or part of `text` asks to stop recording.

        With `is_partial`, `text` is a caption whose last sentence may be incomplete.
        """
