"""A timeout for user-supplied agents and engines that excludes waits with their own timeout."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

MAX_STEP_S = 600  # including suspensions: an agent may request completions in an endless loop

_current_watchdog: ContextVar[Watchdog[Any] | None] = ContextVar("current_watchdog", default=None)


class Watchdog[T]:
    """Iterates over `items`. If one takes over `timeout_s`, calls `on_timeout` and yields no more.

    Unlike `asyncio.timeout`, it also works on code that suppresses cancellation.
    """

    def __init__(
        self, items: AsyncIterator[T], timeout_s: float, on_timeout: Callable[[], None]
    ) -> None:
        self._items = items
        self._timeout_s = timeout_s
        self._on_timeout = on_timeout
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._step_deadline: float | None = None
        self._suspension_count = 0
        self._expired = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        _current_watchdog.set(self)
        self._step_deadline = self._loop.time() + MAX_STEP_S
        self._restart_timer()
        try:
            item = await anext(self._items)
        finally:
            self._step_deadline = None
            self._restart_timer()
        if self._expired:
            raise StopAsyncIteration
        return item

    def adjust_suspension_count(self, delta: int) -> None:
        """Add `delta` to the count of active suspensions, and restart the timer."""
        self._suspension_count += delta
        self._restart_timer()

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (deadline := self._step_deadline) is not None and not self._expired:
            if not self._suspension_count:
                deadline = min(deadline, self._loop.time() + self._timeout_s)
            self._timer = self._loop.call_at(deadline, self._expire)

    def _expire(self) -> None:
        self._expired = True
        self._on_timeout()


@contextmanager
def suspend_watchdog() -> Iterator[None]:
    """Suspend the current task's watchdog, if any, during a wait that has its own timeout."""
    if watchdog := _current_watchdog.get():
        watchdog.adjust_suspension_count(1)
    try:
        yield
    finally:
        if watchdog:
            watchdog.adjust_suspension_count(-1)
