"""A spill file for writes that the store has not accepted yet. Every method blocks."""

import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

SUFFIX = ".journal"

_HEADER = struct.Struct("<II")  # payload length and CRC-32; a length of 0 ends the file


class Journal:
    """An append-only file, locked for as long as its process lives."""

    def __init__(self, path: Path) -> None:
        """Lock `path`, or raise `filelock.Timeout` if another process or instance holds it."""
        self.path = path
        self.size = 0
        self._reserved_bytes = 0
        self._lock = FileLock(path.with_suffix(".lock"), mode=0o600, thread_local=False)
        self._lock.acquire(blocking=False)

    @classmethod
    def create(cls, directory: Path, name: str, reserved_bytes: int) -> Self:
        """Return an empty journal whose first `reserved_bytes` stay writable on a full disk."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        journal = cls(directory / f"{name}{SUFFIX}")
        journal._reserved_bytes = reserved_bytes
        try:
            journal.path.touch(mode=0o600)
            journal.clear()
        except OSError:
            journal.delete()
            raise
        return journal

    @classmethod
    def lock_orphans(cls, directory: Path) -> list[Self]:
        """Lock and return the journals in `directory` whose process has exited."""
        orphans = []
        for path in sorted(directory.glob(f"*{SUFFIX}")):
            try:
                journal = cls(path)
            except Timeout:
                continue
            if path.exists():
                orphans.append(journal)
            else:  # another process has just replayed it
                journal.delete()
        return orphans

    def append(self, payloads: Sequence[bytes]) -> None:
        """Write `payloads` and flush them to the disk."""
        data = b"".join(_HEADER.pack(len(p), zlib.crc32(p)) + p for p in payloads)
        self._write(self.size, data)
        self.size += len(data)

    def read(self) -> Iterator[bytes]:
        """Yield each payload, up to the first that a crash left incomplete."""
        with self.path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                length, checksum = _HEADER.unpack(header)
                if not length or zlib.crc32(payload := file.read(length)) != checksum:
                    return
                yield payload

    def clear(self) -> None:
        """Erase every payload, and keep the reserved space."""
        os.truncate(self.path, self._reserved_bytes)
        self.size = 0
        self._write(0, bytes(self._reserved_bytes))

    def delete(self) -> None:
        """Delete the file, and release its lock."""
        self.path.unlink(missing_ok=True)
        self.unlock()

    def unlock(self) -> None:
        """Leave the file for another process to replay."""
        self._lock.release()
        if not self.path.exists():
            Path(self._lock.lock_file).unlink(missing_ok=True)

    def _write(self, offset: int, data: bytes) -> None:
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
