"""Acoustic echo suppression: distinguishes the agent's audio from the caller's speech.

For each delay and frequency band, it tracks a low quantile of the input level over the output
level. That gain stays high only at the echo's true delay, and falls everywhere when there is no
echo. Power above the predicted echo is near-end speech. Comparing levels, not waveforms, makes it
insensitive to codecs, clock drift and the browser's own processing.
"""

from collections import deque

import numpy as np

from talkover.audio.frames import FRAME_MS, OUT_SILENCE, Samples, to_samples

DELAY_FRAME_COUNT = 640 // FRAME_MS
BAND_EDGES = np.array([100, 300, 500, 750, 1050, 1450, 2000, 2700, 3600, 5000, 7000]) // 50
SILENT_DB = -120.0
MIN_REFERENCE_DB = -48.0  # a quieter output band gives no information about the echo
MAX_GAIN_RISE_DB = 0.5
ADAPTATION_RATE = 0.25
MARGIN_DB = 9.0
DECAY_DB = 6.0  # per frame, to model reverberation
MIN_NEAR_END_RATIO = 0.1

# A quiet input frame lowers the gain estimate. It converges after this many, so more are skipped.
MAX_QUIET_UPDATES, QUIET_UPDATES_PER_LOUD_FRAME = 100, 0.5

_WINDOWS = {size: np.hanning(size).astype(np.float32) / size for size in (320, 480)}


def _compute_band_levels(samples: Samples) -> Samples:
    """Return the level in dB of each band of `samples`: one frame, or one frame per row."""
    spectrum = np.abs(np.fft.rfft(samples * _WINDOWS[samples.shape[-1]])[..., : BAND_EDGES[-1]])
    power = np.add.reduceat(spectrum * spectrum, BAND_EDGES[:-1], axis=-1)
    levels: Samples = 10 * np.log10(power + np.float32(1e-12))
    return levels


class EchoGate:
    """One call's echo estimator."""

    def __init__(self) -> None:
        shape = DELAY_FRAME_COUNT, len(BAND_EDGES) - 1
        self._reference_db = np.full(shape, SILENT_DB, np.float32)  # newest first
        self._gain_db = np.full(shape, -6, np.float32)  # initially assume a loudspeaker
        self._echo_db = np.full(shape[1], SILENT_DB, np.float32)
        self._silent_frame_count = DELAY_FRAME_COUNT
        self._pending_frames: deque[bytes] = deque(maxlen=DELAY_FRAME_COUNT)
        self._quiet_update_budget: float = MAX_QUIET_UPDATES

    def record_output(self, frame: bytes | None) -> None:
        """Add the output `frame`, or None for silence, to the reference signal."""
        self._silent_frame_count = 0 if frame else self._silent_frame_count + 1
        if self._silent_frame_count <= DELAY_FRAME_COUNT:
            self._pending_frames.appendleft(frame or OUT_SILENCE)

    def estimate_near_end_ratio(self, samples: Samples, is_loud: bool) -> float:
        """Return the fraction of the power of `samples` that is not echo, or 1 unless `is_loud`."""
        has_reference = self._silent_frame_count < DELAY_FRAME_COUNT
        if not (has_reference and (is_loud or self._quiet_update_budget >= 1)):
            return 1.0
        self._quiet_update_budget = min(
            MAX_QUIET_UPDATES,
            self._quiet_update_budget + (QUIET_UPDATES_PER_LOUD_FRAME if is_loud else -1),
        )
        if self._pending_frames:
            newest_db = _compute_band_levels(
                to_samples(b"".join(self._pending_frames)).reshape(len(self._pending_frames), -1)
            )
            self._reference_db = np.concatenate([newest_db, self._reference_db])[:DELAY_FRAME_COUNT]
            self._pending_frames.clear()
        input_db = _compute_band_levels(samples)
        expected_db = self._reference_db + self._gain_db
        self._echo_db = np.maximum(expected_db.max(axis=0), self._echo_db - DECAY_DB)
        step_db = np.maximum(
            np.minimum((input_db - expected_db) * ADAPTATION_RATE, MAX_GAIN_RISE_DB), -6
        )
        gain_db = self._gain_db + step_db * (self._reference_db > MIN_REFERENCE_DB)
        self._gain_db = np.maximum(np.minimum(gain_db, 6), -80)  # faster than np.clip
        if not is_loud:
            return 1.0
        input_power = 10 ** (input_db / 10)
        residual = np.maximum(input_power - 10 ** ((self._echo_db + MARGIN_DB) / 10), 0)
        ratio = float(residual.sum() / input_power.sum())
        return ratio if ratio >= MIN_NEAR_END_RATIO else 0.0
