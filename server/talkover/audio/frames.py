"""The audio formats of a call: mono, signed 16-bit, in 20 ms frames."""

import io
import wave

import numpy as np
import soxr
from numpy.typing import NDArray

FRAME_MS = 20
SAMPLE_BYTES = 2

IN_RATE = 16_000
IN_BYTES_PER_MS = IN_RATE * SAMPLE_BYTES // 1000
IN_SILENCE = bytes(IN_BYTES_PER_MS * FRAME_MS)

OUT_RATE = 24_000
OUT_BYTES_PER_MS = OUT_RATE * SAMPLE_BYTES // 1000
OUT_SILENCE = bytes(OUT_BYTES_PER_MS * FRAME_MS)

Samples = NDArray[np.float32]
_SAMPLE_SCALE = np.float32(1 / 32768)


def to_samples(pcm: bytes) -> Samples:
    """Return 16-bit `pcm` as floats from -1 to 1."""
    samples: Samples = np.frombuffer(pcm, "<i2") * _SAMPLE_SCALE
    return samples


def to_pcm(samples: Samples) -> bytes:
    """Return `samples` as 16-bit PCM, clipped to its range."""
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype("<i2").tobytes()


def to_wav(pcm: bytes, rate: int) -> bytes:
    """Return a mono WAV file that contains `pcm` at the sample rate `rate`."""
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, SAMPLE_BYTES, rate, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()


def fade_in(pcm: bytes, duration_ms: int) -> bytes:
    """Return `pcm`, at `OUT_RATE`, with a linear fade-in of `duration_ms`."""
    return to_pcm(to_samples(pcm) * _create_ramp(pcm, duration_ms))


def fade_out(pcm: bytes, duration_ms: int) -> bytes:
    """Return `pcm`, at `OUT_RATE`, fading from its first sample to silence at `duration_ms`."""
    return to_pcm(to_samples(pcm) * (1 - _create_ramp(pcm, duration_ms)))


def _create_ramp(pcm: bytes, duration_ms: int) -> Samples:
    indexes = np.arange(len(pcm) // SAMPLE_BYTES, dtype=np.float32)
    return (indexes / np.float32(OUT_RATE * duration_ms / 1000)).clip(max=1)


class OutputResampler:
    """Converts chunks of any size and sample rate to one continuous stream at `OUT_RATE`."""

    def __init__(self) -> None:
        self._resampler: soxr.ResampleStream | None = None
        self._odd_byte = b""
        self._rate = OUT_RATE

    def feed(self, pcm: bytes, rate: int) -> bytes:
        """Return the output for the next chunk, `pcm`, whose sample rate is `rate`."""
        if rate != self._rate:  # failover to another engine
            tail, self._rate, self._odd_byte = self.flush(), rate, b""
            self._resampler = None if rate == OUT_RATE else soxr.ResampleStream(rate, OUT_RATE, 1)
            return tail + self.feed(pcm, rate)
        pcm = self._odd_byte + pcm
        aligned_length = len(pcm) - len(pcm) % SAMPLE_BYTES
        pcm, self._odd_byte = pcm[:aligned_length], pcm[aligned_length:]
        if self._resampler is None:
            return pcm
        return to_pcm(self._resampler.resample_chunk(to_samples(pcm)))

    def flush(self) -> bytes:
        """Return the buffered output, at the end of the stream."""
        if self._resampler is None:
            return b""
        return to_pcm(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
