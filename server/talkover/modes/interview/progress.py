"""The interviewer's stored actions, from which an interview's progress is derived."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from talkover.chat.items import USER, Message
from talkover.modes.interview.script import Question, Script

Action = Literal[
    "start_interview",
    "ask_followup",
    "move_to_next_question",
    "end_interview",
    "prompt",
    "repeat_question",
    "wait",
]
Reason = Literal[
    "start",
    "answered",
    "short",
    "vague",
    "incomplete",
    "skipped",
    "silence",
    "unclear",
    "stopped",
    "asked",
    "limit",
    "resumed",
]
Status = Literal["answered", "skipped", "unanswered", "unclear", "not_reached"]


class Decision(BaseModel):
    """One `action` of the interviewer and its `reason`, stored with the message that speaks it."""

    action: Action
    reason: Reason
    question: int = Field(description="The question that it leaves the interview at, from 1")
    asks: str = Field(default="", description="The question or follow-up that is then open")
    decided_by: Literal["rules", "llm"] = "rules"


@dataclass
class QuestionState:
    """The decisions and the caller's messages for one `question`, whose `number` starts at 1."""

    number: int
    question: Question
    is_answer: Callable[[str], bool]
    decisions: list[Decision] = field(default_factory=list)
    caller_messages: list[Message] = field(default_factory=list)
    close_reason: Reason | None = None

    @cached_property
    def answers(self) -> list[Message]:
        """The caller's messages that satisfy `is_answer`.

        It is lazy, so that a turn does not classify the messages of earlier questions.
        """
        return [message for message in self.caller_messages if self.is_answer(message.text)]

    @property
    def text(self) -> str:
        """The text of all `answers`, joined by spaces."""
        return " ".join(answer.text for answer in self.answers)

    @property
    def follow_ups(self) -> list[Decision]:
        """The decisions that asked a follow-up question."""
        return [decision for decision in self.decisions if decision.action == "ask_followup"]

    @property
    def status(self) -> Status:
        """ "answered" if there is an answer, or else the reason why there is none."""
        if self.answers:
            return "answered"
        if self.close_reason in ("skipped", "unclear"):
            return self.close_reason
        return "unanswered" if self.decisions else "not_reached"


@dataclass
class Progress:
    """The state of an interview, with one of `exchanges` for each question of its script."""

    exchanges: list[QuestionState]
    last_decision: Decision | None = None
    pending_turn_count: int = 0
    """The number of the caller's turns since `last_decision`."""

    @property
    def current_exchange(self) -> QuestionState:
        """The exchange of `last_decision`, or the first one before any decision."""
        return self.exchanges[self.last_decision.question - 1 if self.last_decision else 0]

    @property
    def is_finished(self) -> bool:
        """Whether `last_decision` ended the interview."""
        return self.last_decision is not None and self.last_decision.action == "end_interview"


def get_progress(
    script: Script, messages: Iterable[Message], is_answer: Callable[[str], bool]
) -> Progress:
    """Replay the decisions in `messages`, and return the resulting progress through `script`.

    `is_answer` returns whether the text of a caller's message is an answer, and not only a command.
    """
    questions = enumerate(script.questions, 1)
    progress = Progress(
        [QuestionState(number, question, is_answer) for number, question in questions]
    )
    for message in messages:
        if message.is_control:
            continue
        if message.speaker == USER:
            progress.pending_turn_count += 1
            if progress.last_decision and not progress.is_finished:
                progress.current_exchange.caller_messages.append(message)
        elif not progress.is_finished and (decision := message.get_state(Decision)):
            if decision.action in ("move_to_next_question", "end_interview"):
                progress.current_exchange.close_reason = decision.reason
            progress.last_decision, progress.pending_turn_count = decision, 0
            progress.current_exchange.decisions.append(decision)
    return progress
