"""Audio codecs of the WebSocket protocols: 24 kHz PCM, and G.711 at 8 kHz."""

import math
from functools import cache
from typing import Any, Literal

import av
import numpy as np
from numpy.typing import NDArray

from talkover.audio.frames import SAMPLE_BYTES, to_pcm, to_samples

AudioEncoding = Literal["audio/pcm", "audio/pcmu", "audio/pcma"]
SAMPLE_RATES: dict[AudioEncoding, int] = {
    "audio/pcm": 24_000,
    "audio/pcmu": 8000,
    "audio/pcma": 8000,
}
G711_CODECS = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}
FILTER_HALF_WIDTH = 16  # filter half-width, in periods of the lower rate


class Resampler:
    """Converts PCM from `source_rate` to `target_rate` with a 2 ms filter.

    soxr buffers 20 to 110 ms, and FFmpeg starts two threads per stream.
    """

    def __init__(self, source_rate: int, target_rate: int) -> None:
        divisor = math.gcd(source_rate, target_rate)
        self._up, self._down = target_rate // divisor, source_rate // divisor
        max_factor = max(self._up, self._down)
        offsets = np.arange(-FILTER_HALF_WIDTH * max_factor, FILTER_HALF_WIDTH * max_factor + 1)
        taps = np.sinc(0.92 * offsets / max_factor) * np.kaiser(len(offsets), 7)
        self._taps = (self._up * taps / taps.sum()).astype(np.float32)
        self._history = np.zeros(len(taps) - 1, np.float32)
        self._phase = 0

    def feed(self, pcm: bytes) -> bytes:
        """Return the resampled audio for the next chunk, `pcm`."""
        if self._up == self._down or not pcm:
            return pcm
        upsampled = np.zeros(len(pcm) // SAMPLE_BYTES * self._up, np.float32)
        upsampled[:: self._up] = to_samples(pcm)
        padded = np.concatenate([self._history, upsampled])
        filtered = np.convolve(padded, self._taps, "valid")[self._phase :: self._down]
        self._history, self._phase = (
            padded[len(upsampled) :],
            (self._phase - len(upsampled)) % self._down,
        )
        return to_pcm(filtered)


class AudioDecoder:
    """Decodes a stream in `format` to PCM at `rate`."""

    def __init__(self, format: AudioEncoding, rate: int) -> None:
        self.format = format
        self._resampler = Resampler(SAMPLE_RATES[format], rate)
        self._odd_byte = b""

    def feed(self, data: bytes) -> bytes:
        """Return the PCM for the next chunk, `data`, which may have any length."""
        if self.format in G711_CODECS:
            return self._resampler.feed(
                _build_g711_tables(self.format)[0][np.frombuffer(data, "u1")].tobytes()
            )
        data = self._odd_byte + data
        aligned_length = len(data) - len(data) % SAMPLE_BYTES
        self._odd_byte = data[aligned_length:]
        return self._resampler.feed(data[:aligned_length])


class AudioEncoder:
    """Encodes a PCM stream at `rate` to `format`."""

    def __init__(self, rate: int, format: AudioEncoding) -> None:
        self.format = format
        self._resampler = Resampler(rate, SAMPLE_RATES[format])

    def feed(self, pcm: bytes) -> bytes:
        """Return the encoded audio for the next chunk, `pcm`."""
        pcm = self._resampler.feed(pcm)
        return (
            _build_g711_tables(self.format)[1][np.frombuffer(pcm, "<u2")].tobytes()
            if self.format in G711_CODECS
            else pcm
        )


@cache
def _build_g711_tables(format: AudioEncoding) -> tuple[NDArray[np.int16], NDArray[np.uint8]]:
    """Return FFmpeg's decoding and encoding lookup tables for `format`."""
    decoder: Any = av.CodecContext.create(G711_CODECS[format], "r")
    encoder: Any = av.CodecContext.create(G711_CODECS[format], "w")
    for codec in (decoder, encoder):
        codec.sample_rate, codec.layout, codec.format = 8000, "mono", "s16"
    all_samples = av.AudioFrame.from_ndarray(
        np.arange(1 << 16, dtype="<u2").view("<i2")[None], "s16", "mono"
    )
    all_samples.sample_rate = 8000
    (samples,) = decoder.decode(av.Packet(bytes(range(256))))
    return samples.to_ndarray()[0], np.frombuffer(
        b"".join(map(bytes, encoder.encode(all_samples))), "u1"
    )
