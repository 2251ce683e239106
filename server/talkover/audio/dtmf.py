"""Mutes in-band DTMF tones, from which the keys could be decoded in a recording."""

import numpy as np

from talkover.audio.frames import IN_RATE, IN_SILENCE, SAMPLE_BYTES, to_samples

ROW_HZ, COLUMN_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
FREQUENCY_TOLERANCE = 0.025
MIN_PAIR_RATIO, MIN_TONE_RATIO = 0.95, 0.08  # of the frame's energy
PEAK_HALF_WIDTH_HZ = 80
FFT_SIZE = 1024

_FRAME_BYTES = len(IN_SILENCE)
_WINDOW = np.hanning(_FRAME_BYTES // SAMPLE_BYTES)
_BIN_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / IN_RATE)
_BIN_GROUPS = (_BIN_HZ < 1075, ROW_HZ), (_BIN_HZ >= 1075, COLUMN_HZ)


def is_dtmf_frame(frame: bytes) -> bool:
    """Whether nearly all the energy of `frame` is in one row tone and one column tone."""
    power = np.abs(np.fft.rfft(to_samples(frame) * _WINDOW, FFT_SIZE)) ** 2
    ratios = []
    for bins, frequencies in _BIN_GROUPS:
        peak_hz = float(_BIN_HZ[np.argmax(power * bins)])
        if min(abs(peak_hz / hz - 1) for hz in frequencies) > FREQUENCY_TOLERANCE:
            return False
        ratios.append(power[np.abs(_BIN_HZ - peak_hz) <= PEAK_HALF_WIDTH_HZ].sum() / power.sum())
    return bool(min(ratios) >= MIN_TONE_RATIO and sum(ratios) >= MIN_PAIR_RATIO)


class DtmfFilter:
    """Delays audio by one frame, to mute the partial frames at both ends of a tone as well."""

    def __init__(self) -> None:
        self._input = b""
        self._delayed = b""
        self._follows_tone = False

    def filter_audio(self, pcm: bytes) -> bytes:
        """Return the whole filtered frames for `pcm`, which is 16 kHz audio of any length."""
        pcm, output = self._input + pcm, []
        length = len(pcm) - len(pcm) % _FRAME_BYTES
        for start in range(0, length, _FRAME_BYTES):
            frame = pcm[start : start + _FRAME_BYTES]
            is_tone = is_dtmf_frame(frame)
            output.append(bytes(len(self._delayed)) if is_tone else self._delayed)
            self._delayed = IN_SILENCE if is_tone or self._follows_tone else frame
            self._follows_tone = is_tone
        self._input = pcm[length:]
        return b"".join(output)

    def flush(self) -> bytes:
        """Return the delayed frame, at the end of the stream."""
        delayed, self._delayed = self._delayed, b""
        return delayed
