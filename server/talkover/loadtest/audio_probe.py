"""Timing of the audio that a caller receives.

Times are `time.monotonic()`, and there is no jitter buffer.
"""

import time
from collections import Counter, deque
from itertools import takewhile

import numpy as np

from talkover.audio.frames import IN_RATE
from talkover.transports.clock import PERIOD_S

AUDIBLE_AMPLITUDE = 328  # -40 dB
MAX_SOUND_FRAMES = 30_000
MIN_SILENCE_S = 0.25  # a shorter silence is a pause between words
MIN_GAP_S = 0.08  # an interval between packets that no jitter buffer conceals
MAX_DRIFT_RATE = 0.01  # how fast the expected schedule follows packets that stay late


class AudioProbe:
    """Records when received audio is audible, and counts late frames and gaps."""

    def __init__(self) -> None:
        self.sounds: deque[tuple[float, float]] = deque(maxlen=MAX_SOUND_FRAMES)
        """The times of the first and last audible sample of each audible frame."""
        self.counts: Counter[str] = Counter()
        self._expected_time: float | None = None
        self._sequence = 0
        self._arrival_time = 0.0

    def find_first_sound(self, after: float) -> float | None:
        """Return the first time at or after `after` with audible audio, or None."""
        return next((max(start, after) for start, _ in self._get_sounds_after(after)), None)

    def get_silence_duration(self) -> float:
        """Return the seconds since the last audible sample, or infinity if there was none."""
        return time.monotonic() - self.sounds[-1][1] if self.sounds else float("inf")

    def measure_silence_time(self, onset: float) -> float | None:
        """Return the seconds from the caller's speech `onset` until the agent is silent.

        Return None if the agent was not speaking at `onset`.
        """
        stop_time = None
        for start, end in self._get_sounds_after(onset - 0.03):
            if start > (stop_time + MIN_SILENCE_S if stop_time else onset + 0.03):
                break
            stop_time = end
        return max(0, stop_time - onset) if stop_time else None

    def record_arrival(self, sequence: int) -> None:
        """Count the RTP packet numbered `sequence`, as late if it is a whole period overdue."""
        now, sequence_delta = (
            time.monotonic(),
            (sequence - self._sequence + 0x8000) % 0x10000 - 0x8000,
        )
        expected_time = (
            now
            if self._expected_time is None
            else self._expected_time + sequence_delta * PERIOD_S * (1 + MAX_DRIFT_RATE)
        )
        self._expected_time, self._sequence = min(expected_time, now), sequence
        self.counts["frames"] += 1
        self.counts["frames_late"] += now - expected_time >= PERIOD_S
        is_mid_reply = self.sounds and self._arrival_time - self.sounds[-1][1] < MIN_SILENCE_S
        self.counts["gaps"] += bool(is_mid_reply and now - self._arrival_time >= MIN_GAP_S)
        self._arrival_time = now

    def record_audio(self, pcm: bytes) -> bool:
        """Record the audible span of `pcm`, and return whether it has one."""
        now = time.monotonic()
        audible: bytes = (np.abs(np.frombuffer(pcm, "<i2")) > AUDIBLE_AMPLITUDE).tobytes()
        if (first_index := audible.find(1)) >= 0:
            self.sounds.append((now + first_index / IN_RATE, now + audible.rfind(1) / IN_RATE))
        return first_index >= 0

    def _get_sounds_after(self, timestamp: float) -> list[tuple[float, float]]:
        return [*takewhile(lambda sound: sound[1] > timestamp, reversed(self.sounds))][::-1]
