"""The `Transport` protocol. A transport knows neither the call session nor the wire protocol."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import ClassVar, Protocol

START_TIMEOUT_S = 10

Data = str | bytes


class CallSink(Protocol):
    """The call as its transport sees it. `FramePump` implements it."""

    @property
    def counts(self) -> Counter[str]:
        """The call's statistics, which the transport may increment."""

    @property
    def transcript_lag_ms(self) -> int:
        """How far recognition is behind the delivered audio, for backpressure."""

    def deliver_frame(self, frame: bytes, packet: bytes | None = None) -> None:
        """Take the caller's next 20 ms `frame` at 16 kHz, and its Opus `packet` if it was one."""

    def report_disconnect(self) -> None:
        """End the call without waiting for the messages that are still unread."""

    def report_failure(self, error: Exception) -> None:
        """End the call because of the internal `error`."""


class Transport(ABC):
    """Moves one call's messages and audio between the network and a `CallSink`.

    The order of use is `accept`, `connect`, then `tick` and `send_frame` every 20 ms, then `close`.
    `close` may also follow any earlier step, and may be repeated.
    """

    has_media_track: ClassVar[bool] = True
    """If False, audio travels in messages, and the protocol adapter calls `feed_audio`."""

    async def accept(self) -> None:  # noqa: B027
        """Complete the handshake, or raise `RequestError`. A repeated call has no effect."""

    @abstractmethod
    async def connect(self, sink: CallSink) -> bool:
        """Wait for the connection, and return whether it succeeded. Audio then goes to `sink`."""

    @abstractmethod
    async def receive_message(self) -> Data | None:
        """Return the next message, or None once the peer has disconnected and all were read."""

    @abstractmethod
    def send_message(self, data: Data) -> None:
        """Queue `data` without blocking, in order. It is dropped if the peer has disconnected."""

    @abstractmethod
    def tick(self) -> None:
        """Deliver the frames that are due. If none arrive, deliver silence to advance the clock."""

    def send_frame(self, frame: bytes | None) -> bytes | None:
        """Send the agent's `frame` on the media track, if there is one. None is silence.

        Return the frame's Opus packet if one was encoded, so that the recorder can reuse it.
        """
        return None

    async def feed_audio(self, pcm: bytes) -> None:  # noqa: B027
        """Queue 16 kHz `pcm` of any length from a message. With a media track it is ignored."""

    async def drain_audio(self) -> None:  # noqa: B027
        """Wait until the audio received so far is delivered, to keep a message in order with it."""

    def get_buffered_ms(self) -> int:
        """Return the duration of the audio that is received and not yet delivered."""
        return 0

    @abstractmethod
    async def close(self) -> None:
        """Flush the queued messages, within a timeout, and release the connection."""


async def receive_start_message[T](transport: Transport, parse: Callable[[Data], T | None]) -> T:
    """Accept `transport`, and return the first result of `parse` on a message that is not None.

    `parse` must raise for the empty string, which stands for a disconnect. `TimeoutError` is
    raised after `START_TIMEOUT_S`.
    """
    await transport.accept()
    async with asyncio.timeout(START_TIMEOUT_S):
        while (start := parse(await transport.receive_message() or "")) is None:
            pass
    return start
