"""Rate limiting of one connection's messages.

It runs for every message, so it uses no locks and no expiry thread, unlike the `limits` library.
"""

import asyncio
import time


class MessageRateLimiter:
    """Allows `max_per_second` messages in each fixed window of one second."""

    def __init__(self, max_per_second: int) -> None:
        self._max_per_second = max_per_second
        self._window = 0
        self._message_count = 0

    def count_message(self) -> int:
        """Count a message, and return by how many this window exceeds the limit, or 0."""
        if (window := int(time.monotonic())) != self._window:
            self._window, self._message_count = window, 0
        self._message_count += 1
        return max(0, self._message_count - self._max_per_second)

    async def throttle(self) -> None:
        """Count a message, and sleep until the next window if it exceeds the limit."""
        if self.count_message():
            await asyncio.sleep(1 - time.monotonic() % 1)
