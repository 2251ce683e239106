"""Finds speech in a clip that its transcript does not account for. Runs in a worker."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from faster_whisper.vad import get_vad_model

from talkover.audio.frames import IN_RATE, Samples
from talkover.audio.pauses import find_split_point

VAD_WINDOW_SAMPLES = 512
VAD_WINDOW_MS = VAD_WINDOW_SAMPLES * 1000 // IN_RATE
SPEECH_THRESHOLD = 0.5
SPEECH_MS_PER_BYTE = 60  # of UTF-8 text, at a typical speaking rate
SPEECH_MS_PER_DIGIT = 320  # in addition: each digit is spoken as a word
MAX_TEXT_DEFICIT_MS = 2000  # over a whole clip; slow speakers come close to it
MAX_UNCOVERED_MS = 500  # speech attributed to one word, beyond that word's expected duration
LONG_OMISSION_MS = 1200  # more than a hesitation or a drawn-out word
SEARCH_MARGIN_MS = 300  # the error of a word's start time
MIN_PART_SPEECH_MS = 500  # on each side of a split


class Span(NamedTuple):
    """A run of text, which lasts until the next span starts."""

    start_ms: int
    text: str


class Omission(NamedTuple):
    """Speech that is missing from a transcript."""

    split_ms: int
    """The quietest point in or next to the omitted speech."""
    is_long: bool


def estimate_speech_ms(text: str) -> int:
    """Return how long `text` takes to say."""
    digit_count = sum(map(str.isdigit, text))
    return len(text.encode()) * SPEECH_MS_PER_BYTE + digit_count * SPEECH_MS_PER_DIGIT


def has_too_little_text(samples: Samples, text: str) -> bool:
    """Whether the speech outlasts `text` by `MAX_TEXT_DEFICIT_MS`. Most clips need no VAD run."""
    limit_ms = estimate_speech_ms(text) + MAX_TEXT_DEFICIT_MS
    return len(samples) * 1000 > limit_ms * IN_RATE and SpeechActivity(samples).speech_ms > limit_ms


class SpeechActivity:
    """The times in `samples` at which the VAD detects speech. `speech_ms` is their total."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        scores = get_vad_model()(np.pad(samples, (0, -len(samples) % VAD_WINDOW_SAMPLES)))
        self._speech_times_ms = np.flatnonzero(scores.ravel() > SPEECH_THRESHOLD) * VAD_WINDOW_MS
        self.speech_ms = len(self._speech_times_ms) * VAD_WINDOW_MS

    def find_omission(self, spans: Sequence[Span]) -> Omission | None:
        """Return the longest omission, or None if `spans` cover the speech."""
        if self.speech_ms <= 2 * MIN_PART_SPEECH_MS:
            return None
        clip_end = Span(len(self._samples) * 1000 // IN_RATE, "")
        uncovered_ms, start_ms, end_ms = max(
            (self._measure_uncovered_ms(span, next_span), span.start_ms, next_span.start_ms)
            for span, next_span in pairwise([*spans, clip_end])
        )
        if uncovered_ms <= MAX_UNCOVERED_MS:
            return None
        margin_windows = MIN_PART_SPEECH_MS // VAD_WINDOW_MS
        first_ms, last_ms = np.clip(
            [start_ms - SEARCH_MARGIN_MS, end_ms + SEARCH_MARGIN_MS],
            self._speech_times_ms[margin_windows],
            self._speech_times_ms[-margin_windows],
        ).tolist()
        split_point = find_split_point(self._samples, first_ms, last_ms)
        return Omission(split_point.time_ms, is_long=uncovered_ms > LONG_OMISSION_MS)

    def _measure_uncovered_ms(self, span: Span, next_span: Span) -> int:
        first, last = np.searchsorted(self._speech_times_ms, [span.start_ms, next_span.start_ms])
        return int(last - first) * VAD_WINDOW_MS - estimate_speech_ms(span.text)
