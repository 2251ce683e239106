"""Admission control: samples CPU load, and refuses a call that would degrade the others."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import psutil

from talkover.calls.headroom import CapacityEstimator
from talkover.calls.slots import CallSlots
from talkover.engines.protocols import Engine
from talkover.errors import RequestError
from talkover.session.call_session import CallSession
from talkover.settings import Settings
from talkover.telemetry.metrics import Metrics

SAMPLE_INTERVAL_S = 1
MAX_CALLS_MESSAGE = "The server has all the calls that --max-calls allows."


class Slot:
    """One call's share of the capacity, from admission until `release`."""

    def __init__(self, on_release: Callable[[], None]) -> None:
        self._on_release = on_release
        self._is_released = False

    def release(self) -> None:
        """Return the capacity to the pool. Idempotent."""
        if not self._is_released:
            self._is_released = True
            self._on_release()


class Admission:
    """Admits calls up to `max_calls` and the measured capacity. Local `engines` share `cores`."""

    def __init__(
        self, settings: Settings, engines: Sequence[Engine], cores: int, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._engines = engines
        self._metrics = metrics
        self._started_count = 0
        self._estimator = CapacityEstimator(cores, settings.workers)
        self._call_count = 0
        self.slots = CallSlots(settings.max_calls)
        """Workers replace it with their shared one before they serve."""

    def acquire(self, replaces: bool = False) -> Slot:
        """Return a slot for a new call, or raise a 503.

        With `replaces`, the call supersedes one in this worker. It is never refused, and it
        inherits that call's slot, so no other call can take the slot in between.
        """
        if not replaces:
            self.check_capacity()
            if not self.slots.try_acquire():
                self._refuse_call(MAX_CALLS_MESSAGE)
        self._call_count += 1
        self._started_count += 1
        return Slot(self._release_slot)

    def check_capacity(self) -> None:
        """Raise a 503 if `acquire` would, without reserving anything."""
        own_count, foreign_count = self.slots.owned_count, self.slots.count_foreign()
        if own_count + foreign_count >= self._settings.max_calls:
            self._refuse_call(MAX_CALLS_MESSAGE)
        if self._settings.admission and own_count >= self._get_capacity(foreign_count):
            self._refuse_call("The server has no headroom for another call. Try again shortly.")

    def _release_slot(self) -> None:
        self._call_count -= 1
        if self.slots.owned_count > self._call_count:
            self.slots.release()

    def _refuse_call(self, message: str) -> NoReturn:
        self._metrics.refused.inc()
        raise RequestError(503, "busy", message)

    async def monitor_load(self, get_calls: Callable[[], Sequence[CallSession]]) -> None:
        """Sample the load of `get_calls()` every `SAMPLE_INTERVAL_S`, and update the metrics."""
        previous = self._read_clocks()
        while True:
            await asyncio.sleep(SAMPLE_INTERVAL_S)
            current, calls, metrics = self._read_clocks(), get_calls(), self._metrics
            # The CPU time of a restarted model process starts from 0.
            elapsed_s, loop_cpu_s, process_cpu_s, engine_cpu_s = (
                max(0, b - a) for a, b in zip(previous, current, strict=True)
            )
            previous = current
            non_idle_count = sum(not call.is_turn_idle for call in calls)
            self._estimator.add_sample(
                elapsed_s, len(calls), non_idle_count, self._started_count, loop_cpu_s, engine_cpu_s
            )
            self._started_count = 0
            if non_idle_count and (engine_cost := self._estimator.engine_cost):
                self.slots.engine_cost.value = engine_cost
            metrics.capacity.set(self._get_capacity_share())
            metrics.cpu.inc(process_cpu_s + engine_cpu_s)
            with suppress(psutil.Error):
                metrics.memory.set(
                    sum(
                        p.memory_info().rss
                        for p in [psutil.Process(), *self._get_engine_processes()]
                    )
                )
            for call in calls:
                metrics.export_counts(call)

    def _has_local_engines(self) -> bool:
        return any(engine.capabilities.shares_cpu for engine in self._engines)

    def _get_capacity(self, foreign_count: int = 0) -> int:
        return self._estimator.get_capacity(
            self._has_local_engines(), foreign_count, self.slots.engine_cost.value or None
        )

    def _get_capacity_share(self) -> float:
        """Return this worker's term of the `call_capacity` gauge, which is summed over workers."""
        server_capacity: float = self._settings.max_calls
        if self._has_local_engines():
            engine_cost = self.slots.engine_cost.value or None
            server_capacity = min(server_capacity, self._estimator.get_engine_capacity(engine_cost))
        return min(server_capacity / self._settings.workers, self._estimator.get_capacity(False))

    def _read_clocks(self) -> tuple[float, ...]:
        engine_cpu_s = 0.0
        with suppress(psutil.Error):
            engine_cpu_s = sum(
                sum(process.cpu_times()[:2]) for process in self._get_engine_processes()
            )
        return time.monotonic(), time.thread_time(), time.process_time(), engine_cpu_s

    def _get_engine_processes(self) -> list[psutil.Process]:
        return [psutil.Process(pid) for engine in self._engines for pid in engine.pids]
