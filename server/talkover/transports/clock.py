"""One 20 ms clock for every call in the process."""

import asyncio
import time
from collections.abc import Callable

from talkover.audio.frames import FRAME_MS

PERIOD_S = FRAME_MS / 1000
MAX_CATCH_UP_S = 0.2  # after a longer stall, a burst of old frames would only add delay

Tick = Callable[[bool], None]
"""Takes whether the frame is late: due a whole period ago or more."""


class FrameClock:
    """Calls its callbacks every 20 ms, then passes the tick's lateness in s to `on_lateness`."""

    def __init__(self, on_lateness: Callable[[float], None] = lambda seconds: None) -> None:
        self._on_lateness = on_lateness
        self._callbacks: dict[Tick, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due_at = 0.0

    def add(self, callback: Tick) -> None:
        """Call `callback` on every tick from the next one on."""
        self._callbacks[callback] = None
        if self._timer is None:
            self._due_at = time.monotonic()
            self._schedule_tick()

    def remove(self, callback: Tick) -> None:
        """Stop calling `callback`, if it was added."""
        self._callbacks.pop(callback, None)

    def _schedule_tick(self) -> None:
        now = time.monotonic()
        self._due_at = max(self._due_at + PERIOD_S, now - MAX_CATCH_UP_S)
        self._timer = asyncio.get_running_loop().call_later(self._due_at - now, self._run_tick)

    def _run_tick(self) -> None:
        try:
            for callback in list(self._callbacks):
                callback(time.monotonic() - self._due_at >= PERIOD_S)
            self._on_lateness(time.monotonic() - self._due_at)
        finally:
            self._timer = None
            if self._callbacks:
                self._schedule_tick()
