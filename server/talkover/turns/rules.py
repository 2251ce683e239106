"""The thresholds of turn-taking. The page builds its settings panel from these fields."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


def _create_field(default: int, minimum: int, maximum: int, title: str, description: str) -> Any:
    return Field(default, ge=minimum, le=maximum, title=title, description=description)


class TurnRules(BaseModel):
    """The thresholds for barge-in, endpointing, speculative generation and idle timeouts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    loudness_db: int = _create_field(
        -55, -80, -10, "Loudness", "Sound below this level (dBFS) is ignored."
    )
    interrupt_after_ms: int = _create_field(
        2500, 0, 10_000, "Interrupt after", "Talking this long ends a reply, whatever the words."
    )
    gap_tolerance_ms: int = _create_field(
        600, 0, 3000, "Gap tolerance", "A gap up to this long still counts as talking."
    )
    quiet_before_resume_ms: int = _create_field(
        400, 200, 3000, "Quiet before resume", "Quiet needed after a noise or an acknowledgement."
    )
    silent_resume_ms: int = _create_field(
        2000, 200, 10_000, "Silent resume", "A reply resumes after this much quiet with no words."
    )
    transcribe_after_ms: int = _create_field(
        80, 40, 2000, "Transcribe after", "The pause at which a final transcript is asked for."
    )
    short_wait_ms: int = _create_field(
        300, 0, 10_000, "Short wait", "The pause that ends a turn that sounds finished."
    )
    long_wait_ms: int = _create_field(
        1800, 0, 20_000, "Long wait", "The pause that ends a turn that sounds unfinished."
    )
    max_patience_ms: int = _create_field(
        1000, 0, 5000, "Patience", "The most that is added to a wait for a caller who pauses long."
    )
    repair_ms: int = _create_field(
        800, 0, 5000, "Repair", "Speech this early in a reply continues the turn before it."
    )
    drafts_per_turn: int = _create_field(
        4, 0, 20, "Drafts", "How many replies may be prepared before a turn is over."
    )
    check_in_after_ms: int = _create_field(
        60_000, 0, 3_600_000, "Check in after", "Silence before the agent checks in. 0: never."
    )
    hang_up_after_ms: int = _create_field(
        180_000, 0, 3_600_000, "Hang up after", "Silence before the call ends. 0: never."
    )

    @model_validator(mode="after")
    def _validate_wait_order(self) -> Self:
        if self.short_wait_ms > self.long_wait_ms:
            raise ValueError("short_wait_ms must not exceed long_wait_ms")
        return self

    def merge(self, changes: Mapping[str, object]) -> Self:
        """Return a validated copy with the values in `changes`."""
        return self.model_validate({**self.model_dump(), **changes})
