"""Delays a session's events, in order, until the message that they confirm is durable."""

import asyncio
from collections.abc import Callable

# Audio is among the events, so a store that accepts no writes must not delay them for long.
MAX_DELAY_S = 0.5
MAX_QUEUED_BYTES = 1 << 20


class Outbox:
    """Passes serialized events to `send`, in order."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._saved: asyncio.Future[bool] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._queued: list[str] = []
        self._queued_bytes = 0

    def delay_until(self, saved: asyncio.Future[bool]) -> None:
        """Queue events until `saved` resolves, unless an earlier write timed out and is pending."""
        is_store_stalled = self._saved and not self._saved.done() and not self._timer
        if not (saved.done() or is_store_stalled):
            self._saved = saved
            self._timer = self._timer or saved.get_loop().call_later(MAX_DELAY_S, self.flush)
            saved.add_done_callback(lambda _: saved is self._saved and self.flush())  # type: ignore[func-returns-value]

    def send(self, data: str) -> None:
        """Send `data`, or queue it during a delay."""
        self._queued.append(data)
        self._queued_bytes += len(data)
        if not self._timer or self._queued_bytes > MAX_QUEUED_BYTES:
            self.flush()

    def flush(self) -> None:
        """End the delay, and send the queued events."""
        if self._timer:
            self._timer.cancel()
        queued, self._queued, self._queued_bytes, self._timer = self._queued, [], 0, None
        for data in queued:
            self._send(data)
