"""The tasks that end with one call."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import copy_context
from typing import Any

from talkover.runtime.context import RequestContext, current_context


class TaskScope:
    """Runs tasks under `request_context`, and passes each task's exception to `on_error`."""

    def __init__(
        self, request_context: RequestContext, on_error: Callable[[BaseException], None]
    ) -> None:
        self.request_context = request_context
        self._on_error = on_error
        self._tasks: set[asyncio.Task[None]] = set()

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `coroutine`, and return its task."""
        context = copy_context()
        context.run(current_context.set, self.request_context)
        task = asyncio.create_task(coroutine, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def cancel_tasks(self) -> None:
        """Cancel every running task."""
        for task in self._tasks:
            task.cancel()

    async def wait_for_tasks(self) -> None:
        """Wait until every running task is done."""
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_error(error)
