"""Appends queued audio to recordings. Frames are addressed by time, so a replay adds nothing."""

from collections.abc import Sequence

from talkover.store.database import StoreError
from talkover.store.leases import Leases
from talkover.store.recordings import Recording, Recordings
from talkover.store.write_queue import Operation

MAX_OPEN_RECORDINGS = 4096


class AudioWriter:
    """Applies the audio queue's operations to `recordings`, for calls that `leases` allows."""

    def __init__(self, recordings: Recordings, leases: Leases) -> None:
        self._recordings = recordings
        self._leases = leases
        self._open_recordings: dict[str, tuple[str, Recording]] = {}
        """By conversation ID: the ID of the call that last wrote, and its write position."""

    def register(self, call_id: str, recording: Recording) -> None:
        """Let `call_id` append to `recording` with no further check, until a write fails."""
        self._open_recordings[recording.id] = call_id, recording
        if len(self._open_recordings) > MAX_OPEN_RECORDINGS:
            self.unregister(next(iter(self._open_recordings)))

    def unregister(self, conversation_id: str) -> None:
        """Discard the cached write position of `conversation_id`."""
        self._open_recordings.pop(conversation_id, None)

    async def apply(self, operations: Sequence[Operation]) -> None:
        """Append `operations`, unless the conversation is deleted or another call leases it."""
        for operation in operations:
            conversation_id, call_id = operation["conversation_id"], operation["call_id"]
            writer_id, recording = self._open_recordings.get(conversation_id, (None, None))
            if writer_id != call_id or recording is None:
                recording = await self._recordings.open(conversation_id, operation["location"])
                if not await self._leases.is_writable(conversation_id, call_id):
                    continue
                self.register(call_id, recording)
            try:
                await recording.append(operation["pairs"], operation["start_ms"])
            except StoreError:
                self.unregister(conversation_id)
                raise
