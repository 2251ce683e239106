"""The caller's recent audio, indexed by time."""

from talkover.audio.frames import IN_BYTES_PER_MS
from talkover.turns.state_machine import MAX_TURN_MS

MAX_IDLE_BUFFER_MS = 4000
MAX_BUSY_BUFFER_MS = MAX_TURN_MS + 30_000  # 20 MB: a recognizer may lag by a whole turn


class AudioBuffer:
    """A bounded buffer of the PCM from `start_ms` to `end_ms`."""

    def __init__(self, start_ms: int) -> None:
        self.start_ms = self.end_ms = self.last_request_ms = start_ms
        self._audio = bytearray()

    def push(self, pcm: bytes, in_use: bool) -> None:
        """Append `pcm`. Old audio is kept while it is `in_use`, and shortly after a request.

        The next request may follow soon, and have the same start.
        """
        in_use = in_use or self.end_ms - self.last_request_ms < MAX_IDLE_BUFFER_MS
        self.discard_before(self.end_ms - (MAX_BUSY_BUFFER_MS if in_use else MAX_IDLE_BUFFER_MS))
        self._audio += pcm
        self.end_ms += len(pcm) // IN_BYTES_PER_MS

    def read_until(self, end_ms: int) -> bytes:
        """Return the buffered audio before `end_ms`, without removing it."""
        return bytes(self._audio[: max(0, end_ms - self.start_ms) * IN_BYTES_PER_MS])

    def discard_before(self, time_ms: int) -> None:
        """Remove the audio before `time_ms`."""
        if (time_ms := min(time_ms, self.end_ms)) > self.start_ms:
            del self._audio[: (time_ms - self.start_ms) * IN_BYTES_PER_MS]
            self.start_ms = time_ms
