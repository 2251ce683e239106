"""The jitter buffer: reorders RTP packets into 20 ms frames, with packet loss concealment."""

from collections import Counter
from collections.abc import Callable

from talkover.audio.frames import FRAME_MS, IN_RATE, IN_SILENCE
from talkover.audio.opus import OpusDecoder

REORDER_TIMEOUT_TICKS = 2  # a missing packet gets 20 to 40 ms to arrive
MAX_EARLY_PACKETS = 16
MAX_CONCEALED_FRAMES = 5  # past that, silence sounds better
UNDERRUN_TIMEOUT_TICKS = 4
MAX_LAG_FRAMES, MAX_LEAD_FRAMES = 200 // FRAME_MS, 3000 // FRAME_MS
RESTART_DISTANCE = 1000  # packets


class JitterBuffer:
    """Packets in order are decoded on arrival. Only a sequence gap adds delay."""

    def __init__(
        self, deliver: Callable[[bytes, bytes | None], None], counts: Counter[str]
    ) -> None:
        """`deliver` gets each frame, and its packet if it was one. Losses go into `counts`."""
        self._deliver = deliver
        self._counts = counts
        self._decoder = OpusDecoder(IN_RATE)
        self._expected_sequence: int | None = None
        self._early_packets: dict[int, bytes] = {}
        self._gap_ticks = 0
        self._ticks_since_packet = 0
        self._filled_frames = 0  # frames of silence since the last packet
        self._lead_frames = 0  # frames delivered, minus ticks elapsed
        self._packet_frames = 1.0
        self._pcm = b""

    def add_packet(self, sequence: int, payload: bytes) -> None:
        """Take the Opus `payload` with the RTP `sequence` number, and deliver what is ready."""
        self._ticks_since_packet = 0
        if self._expected_sequence is None:
            self._expected_sequence = sequence
        distance = (sequence - self._expected_sequence + 0x8000) % 0x10000 - 0x8000
        if abs(distance) > RESTART_DISTANCE:
            self._expected_sequence, self._early_packets = sequence, {}
        elif distance < 0:
            self._counts["packets_late"] += 1
            return
        self._early_packets[sequence] = payload
        self._decode_ready_packets()
        if len(self._early_packets) > MAX_EARLY_PACKETS:
            self._skip_gap()

    def tick(self) -> None:
        """Advance by 20 ms: conceal a gap that timed out, and fill an underrun with silence."""
        self._lead_frames -= 1
        self._ticks_since_packet += 1
        self._gap_ticks += bool(self._early_packets)
        if self._gap_ticks >= REORDER_TIMEOUT_TICKS:
            self._skip_gap()
        # Under DTX or mute no packets arrive, but the clock must advance.
        if (
            self._ticks_since_packet >= UNDERRUN_TIMEOUT_TICKS
            or self._lead_frames < -MAX_LAG_FRAMES
        ):
            while self._lead_frames < 0:
                self._filled_frames += 1
                self._deliver_pcm(IN_SILENCE)

    def _decode_ready_packets(self) -> None:
        assert self._expected_sequence is not None
        while (payload := self._early_packets.pop(self._expected_sequence, None)) is not None:
            self._expected_sequence = (self._expected_sequence + 1) % 0x10000
            self._filled_frames = 0
            if self._lead_frames > MAX_LEAD_FRAMES:
                self._counts["packets_too_fast"] += 1
            elif pcm := self._decoder.decode(payload):
                self._packet_frames = len(pcm) / len(IN_SILENCE)
                self._deliver_pcm(
                    pcm, payload if self._packet_frames == 1 and not self._pcm else None
                )
            else:
                self._counts["packets_corrupt"] += 1
                self._deliver_pcm(self._decoder.conceal())
        if not self._early_packets:
            self._gap_ticks = 0

    def _skip_gap(self) -> None:
        expected = self._expected_sequence or 0
        lost_count = min((sequence - expected) % 0x10000 for sequence in self._early_packets)
        self._expected_sequence = (expected + lost_count) % 0x10000
        self._counts["packets_lost"] += lost_count
        missing_frames = min(
            round(lost_count * self._packet_frames) - self._filled_frames, MAX_CONCEALED_FRAMES
        )
        for remaining_frames in range(
            missing_frames if self._lead_frames <= MAX_LEAD_FRAMES else 0, 0, -1
        ):
            self._counts["frames_concealed"] += 1
            self._deliver_pcm(
                self._decoder.conceal(
                    self._early_packets[self._expected_sequence] if remaining_frames == 1 else None
                )
            )
        self._decode_ready_packets()

    def _deliver_pcm(self, pcm: bytes, packet: bytes | None = None) -> None:
        self._pcm += pcm
        while len(self._pcm) >= len(IN_SILENCE):
            frame, self._pcm = self._pcm[: len(IN_SILENCE)], self._pcm[len(IN_SILENCE) :]
            self._lead_frames += 1
            self._deliver(frame, packet)
