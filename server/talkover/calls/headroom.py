"""Estimates call capacity from the measured CPU cost of the current calls. Pure."""

import math
from dataclasses import dataclass

MAX_LOOP_LOAD = 0.6  # cores; above about this, one frame's processing delays the next frame
MAX_ENGINE_UTILIZATION = 0.85  # fraction of the cores that local models may use
CALL_SETUP_CPU_S = 0.03  # to connect and close one call; excluded from the cost of a running call
BASE_LOOP_LOAD = 0.08  # cores that the frame clock uses, regardless of the number of calls
MIN_LOOP_COST = 0.01  # cores per call; a call that is silent now will have speech later
MIN_ENGINE_COST = 0.001  # cores per call; avoids a division by zero
MAX_COST_RATIO = 1.2  # caps the average cost per call, relative to the recent cost
DECAY_TIME_CONSTANT_S = 30
MIN_SAMPLE_CALL_SECONDS = 20


@dataclass
class _CostAverage:
    """An exponentially weighted moving average of CPU cores per call."""

    cpu_s: float = 0
    call_seconds: float = 0

    def add_sample(self, cpu_s: float, call_count: int, elapsed_s: float) -> None:
        if call_count:
            decay = math.exp(-elapsed_s / DECAY_TIME_CONSTANT_S)
            self.cpu_s = decay * self.cpu_s + cpu_s
            self.call_seconds = decay * self.call_seconds + call_count * elapsed_s

    @property
    def cores_per_call(self) -> float | None:
        has_enough_data = self.call_seconds >= MIN_SAMPLE_CALL_SECONDS
        return self.cpu_s / self.call_seconds if has_enough_data else None


class CapacityEstimator:
    """Estimates the call capacity of one of `worker_count` worker processes.

    Each worker has its own event loop, and the local models of all workers share `engine_cores`.
    """

    def __init__(self, engine_cores: float, worker_count: int = 1) -> None:
        self._worker_count = worker_count
        self._engine_cores = engine_cores
        self._loop_cost, self._engine_cost = _CostAverage(), _CostAverage()
        self._call_count = 0
        self._recent_load = 0.0

    def add_sample(
        self,
        elapsed_s: float,
        call_count: int,
        non_idle_count: int,
        started_count: int,
        loop_cpu_s: float,
        engine_cpu_s: float,
    ) -> None:
        """Record the CPU time that the event loop and the local models used in `elapsed_s`.

        `non_idle_count` of the `call_count` current calls have a turn in progress, and
        `started_count` calls were admitted in the interval.
        """
        self._call_count = call_count
        overhead_s = BASE_LOOP_LOAD * elapsed_s + CALL_SETUP_CPU_S * started_count
        call_cpu_s = max(0, loop_cpu_s - overhead_s)
        self._recent_load += (call_cpu_s / elapsed_s - self._recent_load) / 2
        self._loop_cost.add_sample(call_cpu_s, call_count, elapsed_s)
        self._engine_cost.add_sample(engine_cpu_s, non_idle_count, elapsed_s)

    @property
    def engine_cost(self) -> float | None:
        """Cores per call for this worker's models, or None below `MIN_SAMPLE_CALL_SECONDS`."""
        return self._engine_cost.cores_per_call

    def get_capacity(
        self,
        has_local_engines: bool,
        foreign_calls: int = 0,
        shared_engine_cost: float | None = None,
    ) -> int:
        """Return this worker's capacity while the other workers have `foreign_calls` calls."""
        loop_capacity = max(1, int(self._get_loop_capacity()))
        if not has_local_engines:
            return loop_capacity
        return min(loop_capacity, self.get_engine_capacity(shared_engine_cost) - foreign_calls)

    def get_engine_capacity(self, shared_engine_cost: float | None = None) -> int:
        """Return the number of calls that local models can serve, over all workers.

        Models spend idle CPU on speculative generation and captions, which inflates their cost at
        low load, so the result is at least one call per core and per worker.
        `shared_engine_cost`, the latest measurement by any worker, overrides `engine_cost`.
        """
        min_capacity = self._engine_cores + self._worker_count
        if (cost := shared_engine_cost or self.engine_cost) is None:
            return int(min_capacity)
        available_cores = MAX_ENGINE_UTILIZATION * self._engine_cores
        return int(max(min_capacity, available_cores / max(cost, MIN_ENGINE_COST)))

    def _get_loop_capacity(self) -> float:
        """Assume that new and silent calls will cost as much as the others."""
        recent_cost = self._recent_load / max(1, self._call_count)
        average_cost = self._loop_cost.cores_per_call or 0
        cost = max(MIN_LOOP_COST, min(average_cost, MAX_COST_RATIO * recent_cost))
        available_load = MAX_LOOP_LOAD - BASE_LOOP_LOAD
        return min(
            available_load / cost, self._call_count + (available_load - self._recent_load) / cost
        )
