"""Recordings as Ogg Opus (RFC 7845), written page by page from the call's packets.

A file has two mono streams: the caller on the left and the agents on the right. Each page is
self-contained, so a file that a crash has truncated still plays.
"""

import asyncio
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import batched, chain, repeat

from talkover.audio.frames import FRAME_MS
from talkover.store.blob_storage import BlobStorage, open_storage
from talkover.store.database import READER_COUNT, BoundedExecutor, StoreError

SILENCE = b"\xf8\xff\xfe"  # 20 ms of Opus
SAMPLES_PER_FRAME = 48 * FRAME_MS
MAX_SEGMENTS_PER_PAGE = 255
MAX_FRAMES_PER_WRITE = 3000
MAX_LEADING_SILENCE_MS = 3_600_000

_PAGE_HEADER = struct.Struct("<4sBBqIIIB")
_OPUS_HEADERS = (
    # Two channels from two streams. The agent's comes first, since only the last needs no framing.
    b"OpusHead" + struct.pack("<BBHIhBBBBB", 1, 2, 0, 48_000, 0, 1, 2, 0, 1, 0),
    b"OpusTags" + struct.pack("<I8sI", 8, b"talkover", 0),
)
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass
class Recording:
    """The write position of recording `id`: the frames, pages and bytes stored so far."""

    id: str
    storage: BlobStorage
    writer: BoundedExecutor
    frame_count: int = 0
    page_count: int = 0
    size: int = 0
    is_verified: bool = False
    """Whether this instance has written, so that the stored size must equal `size`."""

    def append(self, pairs: Sequence[tuple[bytes, bytes]], start_ms: int) -> asyncio.Future[None]:
        """Write frames, as (caller, agent), from `start_ms`. Frames already stored are skipped."""

        def write() -> None:
            if self.is_verified and self.storage.get_size(self.id) != self.size:
                raise StoreError(f"The recording of {self.id} was changed by another process")
            if not self.frame_count and start_ms > MAX_LEADING_SILENCE_MS:
                self.frame_count = (
                    start_ms // FRAME_MS
                )  # RFC 7845, section 4.5: a stream may start late
            gap_frames = start_ms // FRAME_MS - self.frame_count
            frames = chain(repeat((SILENCE, SILENCE), gap_frames), pairs[max(0, -gap_frames) :])
            for chunk in batched(frames, MAX_FRAMES_PER_WRITE, strict=False):
                self._write_pages(chunk)

        return self.writer.submit(write)

    def _write_pages(self, pairs: Sequence[tuple[bytes, bytes]]) -> None:
        packets = (_add_length_prefix(agent) + caller for caller, agent in pairs)
        batches = [[header] for header in _OPUS_HEADERS[self.page_count :]]
        batches += _split_into_pages(packets)
        frames, data = self.frame_count, bytearray()
        for page_index, batch in enumerate(batches, self.page_count):
            is_audio = page_index >= len(_OPUS_HEADERS)
            frames += len(batch) * is_audio
            data += _encode_page(page_index, frames * is_audio, batch)
        self.storage.write(self.id, self.size, bytes(data))
        self.frame_count, self.page_count = frames, self.page_count + len(batches)
        self.size, self.is_verified = self.size + len(data), True


class Recordings:
    """Asynchronous access to the recordings in `storage`, by conversation ID.

    A `location` parameter is the conversation's `recording_location`, which may predate a change of
    `--recordings`.
    """

    def __init__(self, storage: BlobStorage) -> None:
        self.storage = storage
        self._open_storage = cache(open_storage)
        self._writer, self._reader = BoundedExecutor(), BoundedExecutor(READER_COUNT)

    def check_access(self) -> asyncio.Future[None]:
        """Raise `StoreError` if the configured storage is unusable."""
        return self._reader.submit(self.storage.check_access)

    def get_size(self, id: str, location: str | None = None) -> asyncio.Future[int]:
        """Return the size of recording `id` in bytes, or 0 if there is none."""
        return self._reader.submit(lambda: self._locate(id, location).get_size(id))

    def read(
        self, id: str, start: int, end: int, location: str | None = None
    ) -> asyncio.Future[bytes]:
        """Return the bytes of recording `id` from offset `start` up to `end`."""
        return self._reader.submit(lambda: self._locate(id, location).read(id, start, end))

    def list_ids(self, location: str) -> asyncio.Future[set[str]]:
        """Return the IDs of the conversations that have a recording at `location`."""
        return self._reader.submit(lambda: set(self._open_storage(location).list_ids()))

    def create(self, id: str) -> Recording:
        """Return an empty recording for conversation `id`. Nothing is stored until an append."""
        return Recording(id, self.storage, self._writer)

    def open(self, id: str, location: str | None = None) -> asyncio.Future[Recording]:
        """Return recording `id`, positioned after its last complete page, for appending."""

        def scan() -> Recording:
            storage = self._locate(id, location)
            recording = Recording(
                id, storage if storage.get_size(id) else self.storage, self._writer
            )
            start, offset = storage.get_last_write_offset(id), 0
            data = storage.read(id, start, size) if (size := storage.get_size(id)) else b""
            while (table_offset := offset + _PAGE_HEADER.size) <= len(data):
                magic, _, _, samples, _, page_index, _, segment_count = _PAGE_HEADER.unpack_from(
                    data, offset
                )
                body_offset = table_offset + segment_count
                offset = body_offset + sum(data[table_offset:body_offset])
                if magic != b"OggS" or offset > len(data):
                    break
                recording.frame_count = samples // SAMPLES_PER_FRAME
                recording.page_count = page_index + 1
                recording.size = start + offset
            return recording

        return self._writer.submit(scan)

    def delete(self, id: str, location: str | None = None) -> asyncio.Future[None]:
        """Delete recording `id`, after the appends that were submitted earlier."""
        return self._writer.submit(lambda: self._locate(id, location).delete(id))

    async def close(self) -> None:
        """Wait for pending operations, and stop the threads."""
        await self._writer.close()
        await self._reader.close()

    def _locate(self, id: str, location: str | None) -> BlobStorage:
        """Prefer the configured storage, so that a copied data directory uses its own copy."""
        if location in (None, self.storage.location) or self.storage.get_size(id):
            return self.storage
        return self._open_storage(location)


def _add_length_prefix(packet: bytes) -> bytes:
    """Return the one-frame `packet` in self-delimiting framing (RFC 6716, appendix B)."""
    size = len(packet) - 1
    length = [size] if size < 252 else [252 + size % 4, (size - 252) // 4]
    return packet[:1] + bytes(length) + packet[1:]


def _encode_lacing(packet: bytes) -> bytes:
    return b"\xff" * (len(packet) // 255) + bytes([len(packet) % 255])


def _split_into_pages(packets: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    segment_count = 0
    for packet in packets:
        if (segment_count := segment_count + len(_encode_lacing(packet))) > MAX_SEGMENTS_PER_PAGE:
            yield batch
            batch, segment_count = [], len(_encode_lacing(packet))
        batch.append(packet)
    if batch:
        yield batch


def _encode_page(page_index: int, frames: int, packets: Sequence[bytes]) -> bytes:
    lacing = b"".join(map(_encode_lacing, packets))
    fields = b"OggS", 0, 2 * (page_index == 0), frames * SAMPLES_PER_FRAME, 1, page_index
    body = lacing + b"".join(packets)
    # Ogg's checksum is zlib's, with reversed bit order and no initial or final inversion.
    reversed_page = (_PAGE_HEADER.pack(*fields, 0, len(lacing)) + body).translate(
        _BIT_REVERSAL_TABLE
    )
    checksum = int(f"{zlib.crc32(reversed_page, 0xFFFFFFFF) ^ 0xFFFFFFFF:032b}"[::-1], 2)
    return _PAGE_HEADER.pack(*fields, checksum, len(lacing)) + body
