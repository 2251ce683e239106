"""Endpointing: how long a pause must last to end the caller's turn."""

import re

from talkover.text.language import Language, normalize_words, split_words
from talkover.turns.intents import Intent, IntentClassifier
from talkover.turns.rules import TurnRules

MIN_PAUSE_MS = 300  # a shorter pause is a gap between words
MARGIN_MS = 100
LEARNING_RATE = 0.5
DECAY_PER_TURN = 0.6
SHORT_COMMANDS = Intent.BACKCHANNEL, Intent.RESUME, Intent.WAIT, Intent.STOP


def score_end_of_turn(text: str, language: Language, intents: IntentClassifier) -> float:
    """Return how complete `text` is in `language`, from 0 to 1, by its syntax and intent.

    A full stop is weak evidence, because recognizers add one after almost anything.
    """
    words, text = split_words(text), text.rstrip()
    if text.endswith("?"):
        return 1.0
    if intents.classify(text) in SHORT_COMMANDS:
        return 0.8
    if not words or words[-1] in language.dangling or text.endswith((",", "-", "—", "...", "…")):
        return 0.0
    is_amount = re.search(r"[$€£:]\d[\d.,]*$|\d ?[%€]\.?$", text)
    if (words[-1].isdigit() and not is_amount) or words[-1] in language.numbers:
        return 0.2
    if language.greeting_pattern.fullmatch(normalize_words(text)):
        return 0.2
    return 0.8 if text.endswith((".", "!")) and words[-1] not in language.leading_on else 0.5


def get_wait_ms(score: float | None, rules: TurnRules) -> int:
    """Return the pause that ends a turn with the end-of-turn `score`, under `rules`."""
    return round(rules.long_wait_ms - (score or 0) * (rules.long_wait_ms - rules.short_wait_ms))


class PauseEstimator:
    """Learns how much longer than usual one caller pauses in mid-turn."""

    def __init__(self) -> None:
        self._extra_ms = 0.0

    def get_extra_wait_ms(self, rules: TurnRules) -> int:
        """Return the time to add to a wait, at most `rules.max_patience_ms`."""
        return min(round(self._extra_ms), rules.max_patience_ms)

    def record_pause(self, pause_ms: int, wait_ms: int) -> None:
        """Learn that the caller continued after `pause_ms`, where the text allowed `wait_ms`."""
        if pause_ms >= MIN_PAUSE_MS:
            error_ms = pause_ms + MARGIN_MS - wait_ms - self._extra_ms
            self._extra_ms += LEARNING_RATE * max(0, error_ms)

    def end_turn(self) -> None:
        """Decay the estimate."""
        self._extra_ms *= DECAY_PER_TURN
