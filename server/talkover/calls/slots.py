"""The `max_calls` semaphore, for one process or for all the workers of a server."""

import ctypes
import multiprocessing
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import override

if sys.platform != "win32":
    import fcntl

# Linux's `struct flock`: type, whence, start, length, pid.
FLOCK = struct.Struct("hhqqi4x")


class CallSlots:
    """A non-blocking semaphore of `max_calls` slots, in a single process."""

    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self.owned_count = 0
        self.engine_cost = ctypes.c_double()
        """The cores that local models last used per call, in any worker; 0 if unmeasured."""

    def count_foreign(self) -> int:
        """Return the number of slots that other workers own."""
        return 0

    def try_acquire(self) -> bool:
        """Acquire a slot if one is free, and return whether one was."""
        if self.owned_count >= self._max_calls:
            return False
        self.owned_count += 1
        return True

    def release(self) -> None:
        """Release one of this process's slots."""
        self.owned_count -= 1


class SharedCallSlots(CallSlots):
    """Slot `i` is a POSIX record lock on byte `i` of `descriptor`. Create it before forking.

    Locking is atomic and never waits, and the kernel releases the locks of a killed worker.
    """

    def __init__(self, max_calls: int, descriptor: int) -> None:
        super().__init__(max_calls)
        self._descriptor = descriptor
        self._owned_indexes: set[int] = set()
        self.engine_cost = multiprocessing.RawValue(ctypes.c_double)

    @override
    def count_foreign(self) -> int:
        return self._max_calls - sum(map(len, self._find_unlocked_ranges()))

    @override
    def try_acquire(self) -> bool:
        for indexes in self._find_unlocked_ranges():
            for index in indexes:
                if index in self._owned_indexes:
                    continue
                with suppress(BlockingIOError, PermissionError):  # another worker just locked it
                    fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, index)
                    self._owned_indexes.add(index)
                    self.owned_count += 1
                    return True
        return False

    @override
    def release(self) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, self._owned_indexes.pop())
        super().release()

    def _find_unlocked_ranges(self) -> Iterator[range]:
        """Yield the index ranges that no other process has locked."""
        pending = [range(self._max_calls)]
        while pending:
            if not (indexes := pending.pop()):
                continue
            query = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, indexes.start, len(indexes), 0)
            lock_type, _, start, length, _ = FLOCK.unpack(
                fcntl.fcntl(self._descriptor, fcntl.F_GETLK, query)
            )
            if lock_type == fcntl.F_UNLCK:
                yield indexes
            else:
                pending += range(start + length, indexes.stop), range(indexes.start, start)
