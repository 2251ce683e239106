"""The write queue between live calls and storage: ordered, bounded and spilled to a journal.

A failed write is retried with exponential back-off.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import msgpack

from talkover.runtime.supervisor import start_task
from talkover.store.database import BoundedExecutor, StoreError
from talkover.store.journal import Journal

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 64 << 20
WRITE_OVERHEAD_BYTES = 512  # of the Python objects around one payload
MAX_BATCH_SIZE = 200
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.1, 1.0
CLOSE_TIMEOUT_S = 5

type Operation = dict[str, Any]
"""Serializable with msgpack. Operations with one `conversation_id` are applied in order."""


@dataclass(eq=False)
class _Write:
    key: str
    payload: bytes
    is_spilled: bool = False
    durable: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    applied: asyncio.Event = field(default_factory=asyncio.Event)

    def resolve(self, is_durable: bool) -> None:
        if not self.durable.done():
            self.durable.set_result(is_durable)


class WriteQueue:
    """Applies operations in the background. One that is delayed is also written to a journal."""

    def __init__(
        self,
        apply: Callable[[Sequence[Operation]], Awaitable[None]],
        journal_directory: Path,
        spill_delay_s: float,
        reserved_bytes: int = 0,
    ) -> None:
        """`apply` must be idempotent. It raises `StoreError` to have its operations retried.

        An operation that is not applied within `spill_delay_s` goes to a journal in
        `journal_directory`, of which `reserved_bytes` are allocated in advance.
        """
        self.failing_keys: set[str] = set()
        self._apply = apply
        self._directory = journal_directory
        self._spill_delay_s = spill_delay_s
        self._reserved_bytes = reserved_bytes
        self._name = ""
        self._pending: dict[_Write, None] = {}
        self._pending_bytes = 0
        self._journal: Journal | None = None
        self._adopted: list[Journal] = []
        self._journal_thread = BoundedExecutor()
        self._apply_task: asyncio.Task[None] | None = None
        self._spill_task: asyncio.Task[None] | None = None
        self._is_closing = asyncio.Event()
        self._logged_causes: set[str] = set()

    async def open(self, name: str) -> None:
        """Create this process's journal, as `name`."""
        self._name = name
        try:
            await self._journal_thread.submit(self._get_journal)
        except StoreError as error:
            self._log_once(f"No journal can be created in {self._directory}: {error}")

    def submit(self, operation: Operation) -> asyncio.Future[bool]:
        """Queue `operation`. The result is True once it is durable, or False if it is dropped."""
        write = _Write(
            operation["conversation_id"], msgpack.packb(operation, unicode_errors="replace")
        )
        if self._pending_bytes + len(write.payload) > MAX_QUEUED_BYTES:
            self._log_once(f"Over {MAX_QUEUED_BYTES} bytes are queued, so writes are dropped")
            write.resolve(False)
        else:
            self._enqueue(write)
        return write.durable

    async def flush(self, timeout_s: float, key: str | None = None) -> bool:
        """Return whether the writes queued so far, or those for `key`, are applied in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                for write in [w for w in self._pending if key in (None, w.key)]:
                    await write.applied.wait()
            return True
        return False

    def discard(self, key: str) -> None:
        """Drop the queued writes of the conversation whose ID is `key`."""
        self._remove([write for write in self._pending if write.key == key], is_durable=False)

    def has_orphans(self) -> asyncio.Future[bool]:
        """Return whether an exited process's journal contains writes."""

        def inspect_orphans() -> bool:
            orphans = Journal.lock_orphans(self._directory)
            try:
                return any(next(journal.read(), None) for journal in orphans)
            finally:
                for journal in orphans:
                    journal.unlock()

        return self._journal_thread.submit(inspect_orphans)

    async def adopt_orphans(self) -> list[str]:
        """Queue the writes that exited processes left in journals, and return those names."""

        def read_orphans() -> list[tuple[Journal, list[bytes]]]:
            return [(j, [*j.read()]) for j in Journal.lock_orphans(self._directory)]

        orphans = await self._journal_thread.submit(read_orphans)
        for journal, payloads in orphans:
            self._adopted.append(journal)
            for payload in payloads:
                key = msgpack.unpackb(payload)["conversation_id"]
                self._enqueue(_Write(key, payload, is_spilled=True))
        if orphans:
            self._start_tasks()
        return [journal.path.stem for journal, _ in orphans]

    async def close(self) -> None:
        """Apply what is queued, and leave in the journal what cannot be applied in time."""
        await self.flush(CLOSE_TIMEOUT_S)
        self._is_closing.set()
        if self._apply_task:
            self._apply_task.cancel()
        await asyncio.gather(
            *filter(None, [self._apply_task, self._spill_task]), return_exceptions=True
        )
        await self._sync_journal()
        if lost_count := sum(not write.is_spilled for write in self._pending):
            log.error(
                "%d writes are lost: neither the store nor the journal accepted them", lost_count
            )
        release = Journal.unlock if self._pending else Journal.delete
        for journal in filter(None, [self._journal, *self._adopted]):
            with suppress(StoreError):
                await self._journal_thread.submit(lambda j=journal: release(j))  # type: ignore[misc]
        await self._journal_thread.close()

    def _enqueue(self, write: _Write) -> None:
        self._pending[write] = None
        self._pending_bytes += len(write.payload) + WRITE_OVERHEAD_BYTES
        self._start_tasks()

    def _start_tasks(self) -> None:
        if not self._apply_task or self._apply_task.done():
            self._apply_task = start_task(self._apply_pending(), "write_queue")
        if not self._spill_task or self._spill_task.done():
            self._spill_task = start_task(self._spill_pending(), "journal")

    def _remove(self, writes: Collection[_Write], is_durable: bool = True) -> None:
        for write in writes:
            if write in self._pending:
                del self._pending[write]
                self._pending_bytes -= len(write.payload) + WRITE_OVERHEAD_BYTES
                write.resolve(is_durable)
                write.applied.set()

    async def _apply_pending(self) -> None:
        delay_s = MIN_RETRY_DELAY_S
        while self._pending:
            try:
                await self._apply_writes([*islice(self._pending, MAX_BATCH_SIZE)])
                self.failing_keys, delay_s = set(), MIN_RETRY_DELAY_S
            except Exception:
                self.failing_keys = await self._apply_separately()
                if self.failing_keys:
                    await asyncio.sleep(delay_s)
                    delay_s = min(2 * delay_s, MAX_RETRY_DELAY_S)
        self.failing_keys = set()
        self._logged_causes.clear()

    async def _apply_separately(self) -> set[str]:
        """Keep one conversation's failure from delaying the others. Return the keys that failed."""
        failed_keys: set[str] = set()
        for write in [*self._pending]:
            if write.key not in failed_keys and write in self._pending:
                try:
                    await self._apply_writes([write])
                except StoreError as error:
                    self._log_once(f"A write failed and will be retried: {error}")
                    failed_keys.add(write.key)
                    self.failing_keys.add(write.key)
                except Exception:
                    log.exception("A write to conversation %s is invalid, and dropped", write.key)
                    self._remove([write], is_durable=False)
        return failed_keys

    async def _apply_writes(self, writes: Sequence[_Write]) -> None:
        await self._apply([msgpack.unpackb(write.payload) for write in writes])
        self._remove(writes)

    async def _spill_pending(self) -> None:
        while not self._is_closing.is_set():
            oldest = next((write for write in self._pending if not write.is_spilled), None)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._spill_delay_s):
                    await self._is_closing.wait()
            await self._sync_journal(spill=oldest in self._pending)
            if not self._pending and not self._has_spilled():
                return

    def _has_spilled(self) -> bool:
        return bool(self._adopted or (self._journal and self._journal.size))

    async def _sync_journal(self, spill: bool = True) -> None:
        """Erase the journals once all in them is applied, and with `spill` append the rest."""

        def erase(adopted: Sequence[Journal]) -> None:
            for journal in adopted:
                journal.delete()
            if self._journal and self._journal.size:
                self._journal.clear()

        def append(payloads: Sequence[bytes]) -> None:
            if (journal := self._get_journal()).size > 2 * MAX_QUEUED_BYTES:
                raise StoreError(f"it has over {2 * MAX_QUEUED_BYTES} bytes")
            journal.append(payloads)

        try:
            if self._has_spilled() and not any(write.is_spilled for write in self._pending):
                adopted, self._adopted = self._adopted, []
                await self._journal_thread.submit(lambda: erase(adopted))
            if spill and (writes := [write for write in self._pending if not write.is_spilled]):
                await self._journal_thread.submit(lambda: append([w.payload for w in writes]))
                for write in writes:
                    write.is_spilled = True
                    write.resolve(True)
        except StoreError as error:
            self._log_once(f"The journal in {self._directory} cannot be written: {error}")

    def _get_journal(self) -> Journal:
        if not self._journal:
            self._journal = Journal.create(self._directory, self._name, self._reserved_bytes)
        return self._journal

    def _log_once(self, message: str) -> None:
        if message not in self._logged_causes and len(self._logged_causes) < MAX_BATCH_SIZE:
            self._logged_causes.add(message)
            log.error("%s", message)
