"""Call recording: pairs each caller frame with an agent frame, on the transcript's clock."""

from collections import deque
from collections.abc import Callable, Sequence

from talkover.audio.frames import FRAME_MS, IN_RATE, IN_SILENCE
from talkover.audio.opus import OpusEncoder

MAX_AGENT_LEAD_FRAMES = 8  # past this, audible frames are dropped too

WriteAudio = Callable[[Sequence[tuple[bytes, bytes]], int], None]
"""Takes `(caller, agent)` pairs of Opus packets, and the time in ms of the first pair."""


class Recorder:
    """Passes the audio from `start_ms` on to `write_audio`, in batches of `write_interval_ms`."""

    def __init__(
        self, write_audio: WriteAudio, start_ms: int, write_interval_ms: int = 1000
    ) -> None:
        self._write_interval_ms = write_interval_ms
        self._write_audio = write_audio
        self._start_ms = start_ms
        self._encoder = OpusEncoder(IN_RATE)
        self._silent_packet = OpusEncoder(IN_RATE).encode(None)
        self._agent_packets: deque[bytes] = deque(maxlen=MAX_AGENT_LEAD_FRAMES)
        self._pairs: list[tuple[bytes, bytes]] = []
        self._is_stopped = False

    def add_agent_packet(self, packet: bytes, is_audible: bool) -> None:
        """Queue the Opus `packet`. Unless `is_audible`, it may be dropped to absorb clock drift."""
        if is_audible or len(self._agent_packets) < 2:
            self._agent_packets.append(packet)

    def add_caller_frame(self, frame: bytes, packet: bytes | None) -> None:
        """Record the Opus `packet`, or encode `frame` if it did not arrive as one packet."""
        if self._is_stopped:
            return
        packet = packet or self._encoder.encode(None if frame == IN_SILENCE else frame)
        agent_packet = self._agent_packets.popleft() if self._agent_packets else self._silent_packet
        self._pairs.append((packet, agent_packet))
        if len(self._pairs) * FRAME_MS >= self._write_interval_ms:
            self.flush()

    def stop(self) -> None:
        """Flush the buffered frames, and ignore all later ones."""
        self.flush()
        self._is_stopped = True

    def flush(self) -> None:
        """Write the buffered frames."""
        if self._pairs:
            self._write_audio(self._pairs, self._start_ms)
            self._start_ms += len(self._pairs) * FRAME_MS
            self._pairs = []
