"""Opus through PyAV's libopus. PyAV has no packet loss concealment, nor 16 kHz decoding."""

import ctypes
from importlib.metadata import files

import av  # noqa: F401  (on Windows, this makes its libraries loadable)

from talkover.audio.frames import FRAME_MS, SAMPLE_BYTES

RTP_TICKS_PER_FRAME = 48 * FRAME_MS
BITRATE, COMPLEXITY = 80_000, 5  # see benchmarks/opus.py
MAX_PACKET_MS = 120
MAX_ENCODED_SILENT_FRAMES = 3  # after these, the encoder's output is constant

_LOW_DELAY, _SET_BITRATE, _SET_COMPLEXITY = 2051, 4002, 4010

# PyDLL keeps the GIL. A call takes microseconds, and reacquiring it can take milliseconds.
_lib = ctypes.PyDLL(
    str(next(f for f in files("av") or () if f.name.startswith("libopus")).locate())
)


class OpusEncoder:
    """Encodes 20 ms frames of mono PCM at `rate`."""

    def __init__(self, rate: int) -> None:
        self._frame_samples = rate * FRAME_MS // 1000
        self._state = ctypes.create_string_buffer(_lib.opus_encoder_get_size(1))
        self._packet = ctypes.create_string_buffer(1275)
        self._silent_frame_count = 0
        self._last_packet = b""
        _lib.opus_encoder_init(self._state, rate, 1, _LOW_DELAY)
        control = _lib.opus_encoder_ctl
        # The function is variadic, and Apple's ABI needs the count of its fixed parameters.
        control.argtypes = [ctypes.c_void_p, ctypes.c_int]
        control(self._state, _SET_BITRATE, BITRATE)
        control(self._state, _SET_COMPLEXITY, COMPLEXITY)

    def encode(self, frame: bytes | None) -> bytes:
        """Return the packet for `frame`. None is silence, whose packet is reused once constant."""
        self._silent_frame_count = 0 if frame else self._silent_frame_count + 1
        if self._silent_frame_count <= MAX_ENCODED_SILENT_FRAMES:
            pcm = (frame or b"").ljust(self._frame_samples * SAMPLE_BYTES, b"\0")
            packet = self._packet
            size = _lib.opus_encode(self._state, pcm, self._frame_samples, packet, len(packet))
            self._last_packet = ctypes.string_at(packet, max(size, 0))
        return self._last_packet


class OpusDecoder:
    """Decodes packets to mono PCM at `rate`."""

    def __init__(self, rate: int) -> None:
        self._frame_samples = rate * FRAME_MS // 1000
        self._max_samples = rate * MAX_PACKET_MS // 1000
        self._state = ctypes.create_string_buffer(_lib.opus_decoder_get_size(1))
        self._pcm = ctypes.create_string_buffer(self._max_samples * SAMPLE_BYTES)
        _lib.opus_decoder_init(self._state, rate, 1)

    def decode(self, packet: bytes) -> bytes | None:
        """Return the PCM of `packet`, or None if it is not valid Opus."""
        return self._decode_packet(packet, self._max_samples, False) if packet else None

    def conceal(self, next_packet: bytes | None = None) -> bytes:
        """Packet loss concealment: return one frame, from the FEC data of `next_packet` if any.

        Without forward error correction data, the frame is extrapolated.
        """
        recovered = (
            self._decode_packet(next_packet, self._frame_samples, True) if next_packet else None
        )
        return (
            recovered
            or self._decode_packet(None, self._frame_samples, False)
            or bytes(self._frame_samples * SAMPLE_BYTES)
        )

    def _decode_packet(self, packet: bytes | None, max_samples: int, use_fec: bool) -> bytes | None:
        size = len(packet or b"")
        sample_count = _lib.opus_decode(self._state, packet, size, self._pcm, max_samples, use_fec)
        return (
            ctypes.string_at(self._pcm, sample_count * SAMPLE_BYTES) if sample_count > 0 else None
        )
