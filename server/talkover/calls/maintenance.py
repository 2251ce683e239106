"""A node's periodic tasks: call duration limits, lease renewal, crash recovery and cleanup."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from talkover.calls.analysis_jobs import AnalysisRunner
from talkover.calls.manager import CallManager
from talkover.calls.retention import apply_retention
from talkover.settings import Settings
from talkover.store import Store, StoreError
from talkover.store.leases import LEASE_DURATION

log = logging.getLogger(__name__)

CALL_CHECK_INTERVAL_S = 0.5
PROBE_INTERVAL_S = 1
RENEW_INTERVAL_S = 5
CLEANUP_INTERVAL_S = 5
RETENTION_INTERVAL_S = 600
MAX_VACUUM_DELAY_S = 24 * 3600  # on a server that always has calls
REDIAL_WINDOW = timedelta(seconds=10)  # for a page to fall back from WebRTC to a WebSocket

type Job = Callable[[], Awaitable[object]]


class Maintenance:
    """The periodic tasks for the calls of `call_manager` and the analyses of `analysis_runner`.

    `reload_credentials` runs every `RENEW_INTERVAL_S`, to pick up a token rotation on another
    node. Each of `cleanup_hooks` runs after the retention policy, every `RETENTION_INTERVAL_S`.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        call_manager: CallManager,
        analysis_runner: AnalysisRunner,
        reload_credentials: Job,
        cleanup_hooks: Sequence[Job] = (),
    ) -> None:
        self._settings = settings
        self._store = store
        self._call_manager = call_manager
        self._analysis_runner = analysis_runner
        self._reload_credentials = reload_credentials
        self._cleanup_hooks = cleanup_hooks
        self._was_store_healthy = True
        self._vacuumed_at = time.monotonic()

    def get_tasks(self) -> dict[str, Callable[[], Awaitable[None]]]:
        """Return the task functions for `TaskSupervisor.supervise`, by metric label."""
        return {
            "call_limits": self._monitor_calls,
            "leases": self._maintain_leases,
            "retention": self._run_cleanup,
        }

    async def _monitor_calls(self) -> None:
        """Never await the database here: a query can be slow to fail."""
        while True:
            await asyncio.sleep(CALL_CHECK_INTERVAL_S)
            if (is_healthy := self._store.is_healthy) != self._was_store_healthy:
                self._was_store_healthy = is_healthy
                log.warning("The database is %s", "back" if is_healthy else "unavailable")
            self._call_manager.check_calls()

    async def _maintain_leases(self) -> None:
        await _run_periodically(
            (CALL_CHECK_INTERVAL_S, self._end_calls_without_lease),
            (CALL_CHECK_INTERVAL_S, self._save_captions),
            (PROBE_INTERVAL_S, self._store.probe),
            (RENEW_INTERVAL_S, self._renew_leases),
            (RENEW_INTERVAL_S, self._reload_credentials),
        )

    async def _run_cleanup(self) -> None:
        await _run_periodically(
            (CLEANUP_INTERVAL_S, self._clean_store), (RETENTION_INTERVAL_S, self._delete_expired)
        )

    async def _end_calls_without_lease(self) -> None:
        leases = self._store.leases
        conversation_ids = self._call_manager.get_conversation_ids()
        if conversation_ids and (end_reasons := await leases.get_end_reasons(conversation_ids)):
            for call_id, reason in end_reasons.items():
                self._call_manager.end_call(call_id, reason)
            await leases.renew([*end_reasons], [])  # shows the waiting node that these are closing

    async def _save_captions(self) -> None:
        if self._store.is_healthy and (captions := self._call_manager.take_changed_captions()):
            await self._store.leases.save_captions(captions)

    async def _renew_leases(self) -> None:
        call_ids = [*self._call_manager.get_conversation_ids()]
        analysis_ids = self._analysis_runner.pending_conversation_ids
        if call_ids or analysis_ids:
            await self._store.leases.renew(call_ids, analysis_ids)

    async def _clean_store(self) -> None:
        """Close crashed calls, delete offers that never connected, and scrub deleted text."""
        store, now = self._store, time.monotonic()
        await store.recover()
        if not store.is_healthy:
            return
        # After an outage, live nodes need time to renew the leases that expired during it.
        if now - store.database.last_failure_at > LEASE_DURATION.total_seconds():
            await self._renew_leases()
            if call_count := await store.leases.close_crashed():
                log.warning("Closed calls whose lease expired", extra={"calls": call_count})
        for id in await store.conversations.list_abandoned(datetime.now(UTC) - REDIAL_WINDOW):
            await store.conversations.delete(id)
        is_overdue = now - self._vacuumed_at > MAX_VACUUM_DELAY_S
        if may_block_writes := is_overdue or not self._call_manager.active_call_count:
            self._vacuumed_at = now
        await store.scrub(may_block_writes)

    async def _delete_expired(self) -> None:
        await apply_retention(self._store, self._call_manager, self._settings.keep_days)
        for run_hook in self._cleanup_hooks:
            await run_hook()


async def _run_periodically(*schedule: tuple[float, Job]) -> None:
    """Repeat each job of `schedule` at its interval in seconds, concurrently with the others."""

    async def repeat_job(interval_s: float, job: Job) -> None:
        while True:
            with suppress(StoreError):  # the database logs each outage
                await job()
            await asyncio.sleep(interval_s)

    async with asyncio.TaskGroup() as tasks:
        for interval_s, job in schedule:
            tasks.create_task(repeat_job(interval_s, job))
