"""Voice activity detection (VAD): classifies each input frame as quiet, voice-like or speech."""

from collections import deque
from enum import Enum, auto
from typing import Protocol

from talkover.audio.echo import EchoGate
from talkover.audio.frames import FRAME_MS, IN_SILENCE, to_samples

MIN_POWER_OVER_NOISE_FLOOR = 10 ** (6 / 10)
NOISE_FLOOR_BLOCK_MS = 500
NOISE_FLOOR_BLOCK_COUNT = 6
DETECTOR_HANGOVER_MS = 600  # after the last loud frame
MAX_NOISE_DURATION_MS = 1000
NOISE_RESET_MS = 1500


class Activity(Enum):
    """The class of one input frame. It is also the state machine's clock tick."""

    QUIET = auto()
    VOICE_LIKE = auto()
    SPEECH = auto()


class VoiceDetector(Protocol):
    """One call's voice activity detector, for frames of 16 kHz PCM."""

    def is_voice_like(self, frame: bytes) -> bool:
        """Return whether `frame` may be speech, with low latency and many false positives."""

    def is_speech(self, frame: bytes, is_needed: bool) -> bool:
        """Return whether `frame` is speech. Unless `is_needed`, inference may be deferred."""

    def reset(self) -> None:
        """Clear the state, because `is_speech` does not receive the quiet frames that follow."""


class ActivityClassifier:
    """Combines `detector` with a noise gate and echo suppression."""

    def __init__(self, detector: VoiceDetector) -> None:
        self._detector = detector
        self._echo = EchoGate()
        self._now = 0
        self._block_minimums = deque([0.0], maxlen=NOISE_FLOOR_BLOCK_COUNT)
        self._last_loud_ms = -DETECTOR_HANGOVER_MS
        self._noise_since_ms: int | None = None
        self._last_noise_ms = 0

    def record_output(self, frame: bytes | None) -> None:
        """Record the output `frame`, or None for silence, as the echo reference."""
        self._echo.record_output(frame)

    def classify_frame(self, frame: bytes, loudness_db: int) -> tuple[Activity, bytes]:
        """Return the class of `frame`, and the frame itself, muted if it contains only echo.

        A frame below `loudness_db`, in dBFS, is quiet.
        """
        self._now += FRAME_MS
        samples = to_samples(frame)
        power = float(samples @ samples) / len(samples)
        noise_floor = self._update_noise_floor(power)
        threshold = max(10 ** (loudness_db / 10), noise_floor * MIN_POWER_OVER_NOISE_FLOOR)
        is_loud = power * self._echo.estimate_near_end_ratio(samples, power > threshold) > threshold
        if power > threshold and not is_loud:
            frame = IN_SILENCE
        is_voice_like = self._detector.is_voice_like(frame)
        # A single loud frame is a click.
        is_sustained = is_loud and self._now - self._last_loud_ms <= 2 * FRAME_MS
        if is_loud:
            self._last_loud_ms = self._now
        elif self._now - self._last_loud_ms == DETECTOR_HANGOVER_MS:
            self._detector.reset()
        is_detecting = self._now - self._last_loud_ms < DETECTOR_HANGOVER_MS
        is_speech = is_detecting and self._detector.is_speech(frame, is_loud)
        if is_sustained and is_speech:
            self._noise_since_ms = None
            return Activity.SPEECH, frame
        if is_sustained and is_voice_like and not self._record_noise():
            return Activity.VOICE_LIKE, frame
        return Activity.QUIET, frame

    def _update_noise_floor(self, power: float) -> float:
        """Record a frame's `power`, and return the minimum of the last few seconds."""
        if self._now % NOISE_FLOOR_BLOCK_MS == 0:
            self._block_minimums.append(power)
        self._block_minimums[-1] = min(self._block_minimums[-1], power)
        return min(self._block_minimums)

    def _record_noise(self) -> bool:
        """Record a non-speech sound. Return whether noise is continuous, so only speech counts."""
        if self._noise_since_ms is None or self._now - self._last_noise_ms > NOISE_RESET_MS:
            self._noise_since_ms = self._now
        self._last_noise_ms = self._now
        return self._now - self._noise_since_ms > MAX_NOISE_DURATION_MS
