"""Talk time, speaking rate, pauses and barge-in counts, from a transcript's timestamps."""

from collections.abc import Sequence
from itertools import pairwise

from pydantic import BaseModel, Field

from talkover.chat.items import USER, Message

MIN_PAUSE_MS = 2000


class SpeakerStatistics(BaseModel):
    """The totals of one speaker."""

    speaker: str
    turns: int
    words: int
    talk_ms: int
    talk_share: float
    words_per_minute: int | None = Field(description="Null if every turn was typed")
    interruptions: int = Field(description="Barge-ins by the user, or on this agent's replies")


class Span(BaseModel):
    """The interval of one message or one pause."""

    speaker: str | None = Field(description="Null in a pause")
    start_ms: int
    end_ms: int
    interrupted: bool = False


class Timeline(BaseModel):
    """Who spoke when, and each speaker's totals."""

    duration_ms: int
    speakers: list[SpeakerStatistics]
    segments: list[Span]
    pauses: list[Span] = Field(description=f"Silences of {MIN_PAUSE_MS} ms or more between turns")
    interruptions: int


def compute_timeline(messages: Sequence[Message]) -> Timeline:
    """Return the timeline of the transcript `messages`."""
    pairs = list(pairwise(messages))
    # A reply that was ended by a hang-up or a failure does not count as a barge-in.
    interrupted = [a for a, b in pairs if a.interrupted and a.speaker != USER == b.speaker]
    speakers = dict.fromkeys(message.speaker for message in messages)
    return Timeline(
        duration_ms=max((message.end_ms for message in messages), default=0),
        speakers=[_compute_statistics(speaker, messages, interrupted) for speaker in speakers],
        segments=[Span.model_validate(vars(message)) for message in messages],
        pauses=[
            Span(speaker=None, start_ms=a.end_ms, end_ms=b.start_ms)
            for a, b in pairs
            if b.start_ms - a.end_ms >= MIN_PAUSE_MS
        ],
        interruptions=len(interrupted),
    )


def _compute_statistics(
    speaker: str, messages: Sequence[Message], interrupted: Sequence[Message]
) -> SpeakerStatistics:
    turns = [message for message in messages if message.speaker == speaker]
    talk_ms, total_ms = (sum(m.end_ms - m.start_ms for m in group) for group in (turns, messages))
    spoken_word_count = sum(len(m.text.split()) for m in turns if m.end_ms > m.start_ms)
    return SpeakerStatistics(
        speaker=speaker,
        turns=len(turns),
        words=sum(len(message.text.split()) for message in turns),
        talk_ms=talk_ms,
        talk_share=round(talk_ms / (total_ms or 1), 3),
        words_per_minute=round(spoken_word_count * 60_000 / talk_ms) if talk_ms else None,
        interruptions=sum(speaker in (USER, message.speaker) for message in interrupted),
    )
