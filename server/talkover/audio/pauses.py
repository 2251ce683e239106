"""Finds the pause at which a clip of speech can be split between words."""

from typing import NamedTuple

import numpy as np

from talkover.audio.frames import FRAME_MS, IN_RATE, Samples

FRAME_SAMPLES = IN_RATE * FRAME_MS // 1000
PAUSE_FRAMES = 15
MAX_PAUSE_LEVEL = 0.1  # relative to the mean level; the gaps inside words are shallower


class SplitPoint(NamedTuple):
    """A frame boundary at `time_ms`. `is_pause` is false if it may be inside a word."""

    time_ms: int
    is_pause: bool


def find_split_point(samples: Samples, first_ms: int, last_ms: int) -> SplitPoint:
    """Return the quietest frame boundary from `first_ms` to `last_ms`, inclusive."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    window = np.hanning(PAUSE_FRAMES)
    levels = np.convolve(np.abs(frames).mean(axis=1), window / window.sum(), "same")
    first_frame = first_ms // FRAME_MS
    candidates = levels[first_frame : last_ms // FRAME_MS + 1]
    # In digital silence all levels are equal: use the middle of the first such run.
    start = int(candidates.argmin())
    run_length = int(np.append(candidates[start:] > candidates[start], True).argmax())
    return SplitPoint(
        (first_frame + start + run_length // 2) * FRAME_MS,
        bool(candidates[start] <= MAX_PAUSE_LEVEL * candidates.mean()),
    )
