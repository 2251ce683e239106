"""Files that become visible only when they are complete and durable."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

PARTIAL_FILE_NAME = ".talkover-{}.partial"


@contextmanager
def write_atomically(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a private file that is synced and named `path` when the block succeeds.

    The file is anonymous where the filesystem has O_TMPFILE. Elsewhere a killed process leaves
    it for `remove_partial_files`. Raises FileExistsError if `path` exists and not `overwrite`.
    """
    partial_path = path.with_name(PARTIAL_FILE_NAME.format(uuid4().hex))
    try:
        descriptor = os.open(path.parent, os.O_RDWR | os.O_TMPFILE, 0o600)
    except AttributeError, OSError:
        descriptor = os.open(partial_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not partial_path.exists():
                link_path = partial_path if overwrite else path
                os.link(f"/proc/self/fd/{descriptor}", link_path, follow_symlinks=True)
            elif not overwrite:
                _rename_exclusively(partial_path, path)
            if overwrite:
                partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def remove_partial_files(directory: Path) -> None:
    """Delete what killed processes left in `directory`. A running writer holds its file's lock."""
    for path in directory.glob(PARTIAL_FILE_NAME.format("*")):
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _rename_exclusively(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and many network filesystems have no hard links
        if target.exists():
            raise FileExistsError(target) from None
        source.rename(target)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
