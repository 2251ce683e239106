"""A FIFO queue of transport messages, bounded by the memory that they occupy."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncIterator


class MessageQueue:
    """Holds messages that occupy up to `max_bytes` in total."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size_bytes = 0
        self._messages: deque[tuple[str | bytes, int]] = deque()
        self._changed = asyncio.Event()
        self._is_closed = False

    def try_put(self, message: str | bytes) -> bool:
        """Return False, without adding `message`, if the queue is closed or has no room for it."""
        size_bytes = sys.getsizeof(message)
        if self._is_closed or self._size_bytes + size_bytes > self._max_bytes:
            return False
        self._messages.append((message, size_bytes))
        self._size_bytes += size_bytes
        self._changed.set()
        return True

    def pop_all(self) -> list[str | bytes]:
        """Remove and return the queued messages."""
        messages, self._messages, self._size_bytes = self._messages, deque(), 0
        return [message for message, _ in messages]

    def close(self) -> None:
        """Refuse further messages. Iteration ends after the queued ones."""
        self._is_closed = True
        self._changed.set()

    async def get(self) -> str | bytes | None:
        """Wait for the next message and return it, or None once the queue is closed and empty."""
        while not self._messages:
            if self._is_closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        message, size_bytes = self._messages.popleft()
        self._size_bytes -= size_bytes
        return message

    async def __aiter__(self) -> AsyncIterator[str | bytes]:
        while (message := await self.get()) is not None:
            yield message
