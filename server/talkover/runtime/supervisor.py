"""The task supervisor. Every failure of a task that nothing awaits is logged and counted."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any
from weakref import WeakSet

from talkover.runtime.event_loop import get_time

log = logging.getLogger(__name__)

MIN_BACKOFF_S, MAX_BACKOFF_S = 0.5, 30.0
RECOVERY_S = 2  # longer than one iteration of a task, so that a crash loop never looks healthy

_running_tasks: set[asyncio.Task[None]] = set()
_supervisors: WeakSet[TaskSupervisor] = WeakSet()


def start_task(
    coroutine: Coroutine[Any, Any, None], name: str, context: Context | None = None
) -> asyncio.Task[None]:
    """Run `coroutine` in `context`, and return its task, whose result nobody needs to retrieve.

    A failure is logged and reported to the process's supervisors under `name`, a metric label.
    """

    def on_done(task: asyncio.Task[None]) -> None:
        _running_tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error, extra={"task": name})
            for supervisor in _supervisors:
                supervisor.record_failure(name)
                supervisor.schedule_recovery(name)

    _running_tasks.add(task := asyncio.create_task(coroutine, name=name, context=context))
    task.add_done_callback(on_done)
    return task


class TaskSupervisor:
    """Restarts periodic tasks with back-off. `count_failure` gets each failed task's name."""

    def __init__(self, count_failure: Callable[[str], None]) -> None:
        _supervisors.add(self)
        self._count_failure = count_failure
        self._recovery_timers: dict[str, asyncio.TimerHandle] = {}
        self.failed_tasks: set[str] = set()
        """Names of the tasks that failed and have not yet run for `RECOVERY_S` since."""

    def record_failure(self, name: str) -> None:
        """Count a failure of the task `name`, and make `/readyz` fail."""
        self._count_failure(name)
        self.failed_tasks.add(name)

    def schedule_recovery(self, name: str) -> asyncio.TimerHandle:
        """Start or restart the timer that removes `name` from `failed_tasks`, and return it."""
        if previous_timer := self._recovery_timers.get(name):
            previous_timer.cancel()
        timer = self._recovery_timers[name] = asyncio.get_running_loop().call_later(
            RECOVERY_S, self.failed_tasks.discard, name
        )
        return timer

    @asynccontextmanager
    async def supervise(
        self, name: str, run_task: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Keep `run_task` running until it returns or the context exits."""
        task = asyncio.create_task(self._run_with_restarts(name, run_task), name=name)
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            self.failed_tasks.discard(name)

    async def _run_with_restarts(self, name: str, run_task: Callable[[], Awaitable[None]]) -> None:
        task, backoff_s = asyncio.current_task(), MIN_BACKOFF_S
        assert task
        while True:
            started_at = get_time()
            recovery = self.schedule_recovery(name)
            try:
                await run_task()
            except (Exception, asyncio.CancelledError) as error:
                if task.cancelling() and isinstance(error, asyncio.CancelledError):
                    raise
                log.exception("A background task failed", extra={"task": name})
                self.record_failure(name)
            else:
                self.failed_tasks.discard(name)
                return
            finally:
                recovery.cancel()
            if task.cancelling():  # it failed while it was being cancelled
                return
            if get_time() - started_at > MAX_BACKOFF_S:
                backoff_s = MIN_BACKOFF_S
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
