"""Emulation of packet loss, jitter and reordering, for one direction of one call's audio."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from talkover.transports.clock import PERIOD_S


@dataclass
class NetworkEmulator:
    """Impairs packets. `loss` and `reorder` are probabilities, and `jitter_s` is a maximum."""

    random: Random
    loss: float = 0
    jitter_s: float = 0
    reorder: float = 0

    def sample_delay_s(self) -> float | None:
        """Return a random delay for the next packet, or None if it is lost."""
        loss_draw, jitter_draw, reorder_draw = (self.random.random() for _ in range(3))
        if loss_draw < self.loss:
            return None
        return jitter_draw * self.jitter_s + 1.5 * PERIOD_S * (reorder_draw < self.reorder)

    def transmit(self, deliver: Callable[[bytes], None], packet: bytes) -> None:
        """Pass `packet` to `deliver` after a random delay, unless it is lost."""
        if (delay_s := self.sample_delay_s()) == 0:
            deliver(packet)
        elif delay_s:
            asyncio.get_running_loop().call_later(delay_s, deliver, packet)
