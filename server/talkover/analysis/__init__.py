"""Post-call analysis: metrics that are computed from the transcript, and an LLM's review."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import Field

from talkover.analysis.review import Review, ReviewContext, Reviewer
from talkover.analysis.timeline import Timeline, compute_timeline
from talkover.chat.items import Message

MAX_SMALL_MESSAGES = 200
MAX_SMALL_CHARS = 10_000


class Analysis(Review):
    """The analysis of a conversation, and the status of the job that produces it."""

    status: Literal["waiting", "running", "done", "failed"]
    progress: float = Field(default=0, description="From 0 to 1")
    error: str | None = None
    engine: str = ""
    timeline: Timeline


@dataclass(frozen=True)
class Analyzer:
    """Computes the fields of `Analysis` for a conversation on `topic`. A mode may subclass it.

    It must be picklable: `measure` runs in a worker process if the transcript is long.
    """

    topic: str
    requires_capable_llm: ClassVar[bool] = False
    """Whether `review` is skipped when the LLM fails `is_capable_llm`."""

    def measure(self, messages: Sequence[Message]) -> dict[str, Any]:
        """Return the fields that are computed from `messages` without an LLM."""
        return {"timeline": compute_timeline(messages)}

    async def review(
        self, messages: Sequence[Message], analysis: Analysis, context: ReviewContext
    ) -> dict[str, Any]:
        """Return the fields that the LLM of `context` adds to the measured `analysis`."""
        return dict(await Reviewer(context, messages).create_review(self.topic))


def is_small_transcript(text_lengths: Sequence[int]) -> bool:
    """Return whether analyzing messages of `text_lengths` costs no more than a normal request."""
    return len(text_lengths) <= MAX_SMALL_MESSAGES and sum(text_lengths) <= MAX_SMALL_CHARS
