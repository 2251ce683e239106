"""Stages of constant load, and the ramp or capacity search that runs them in sequence."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, cast

import numpy as np

from talkover.errors import SetupError
from talkover.loadtest.plan import Objectives, Plan
from talkover.loadtest.scenarios import Workload
from talkover.loadtest.statistics import (
    Statistics,
    Summary,
    are_callers_overloaded,
    find_violations,
)
from talkover.loadtest.target import ResourceUsage, Target
from talkover.loadtest.worker_pool import PoolConfig, start_workers

CALLS_PER_WORKER = 60
FINISH_TIMEOUT_S = 180  # after a stage's end, in addition to its longest clip
SEARCH_PRECISION = 0.1  # relative to the capacity


@dataclass
class Stage:
    """The results of running `calls` concurrent calls for the plan's duration."""

    calls: int
    statistics: Statistics = field(default_factory=Statistics)
    usage: list[ResourceUsage] = field(default_factory=list)
    """Sampled every second after the ramp-up."""
    summary: Summary = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Return the stage's entry in the JSON report."""
        return {
            "calls": self.calls,
            **self.summary,
            "misses": self.violations,
            "callers_overloaded": are_callers_overloaded(self.summary),
            "problems": dict(self.statistics.errors.most_common(10)),
        }


@dataclass
class LoadTest:
    """Runs the stages of `plan` against `target`, and keeps their results in `stages`."""

    target: Target
    plan: Plan
    workload: Workload
    objectives: Objectives = field(default_factory=Objectives)
    cores: Sequence[int] = ()
    """The cores that the callers are pinned to, if any."""
    on_progress: Callable[[Stage, float], None] = lambda stage, fraction: None
    stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._idle_usage = self.target.get_usage()

    @property
    def capacity(self) -> int:
        """The largest call count that met the objectives, with no violation at a smaller one."""
        min_failing = min(
            (stage.calls for stage in self.stages if stage.violations), default=math.inf
        )
        return max((stage.calls for stage in self.stages if stage.calls < min_failing), default=0)

    @property
    def passed(self) -> bool:
        """Whether every stage met the objectives, or a search reached its initial call count."""
        if self.plan.find_capacity:
            return self.capacity >= self.plan.calls
        return not any(stage.violations for stage in self.stages)

    def run_stages(self) -> Iterator[Stage]:
        """Run the ramp and then any capacity search, and yield each completed stage."""
        plan = self.plan
        call_counts = plan.ramp or [plan.calls]
        if self.objectives.max_reply_added_ms is not None and call_counts[0] != 1:
            call_counts = [1, *call_counts]
        yield from map(self.run_stage, call_counts)
        while plan.find_capacity:
            max_passing = self.capacity
            min_failing = min((stage.calls for stage in self.stages if stage.violations), default=0)
            if max_passing >= plan.most_calls or (
                min_failing and min_failing - max_passing <= max(1, SEARCH_PRECISION * max_passing)
            ):
                return
            yield self.run_stage(
                (max_passing + min_failing) // 2
                if min_failing
                else min(2 * max_passing, plan.most_calls)
            )

    def run_stage(self, calls: int) -> Stage:
        """Run a stage of `calls` concurrent calls, and return it with its summary."""
        stage = Stage(calls)
        self._generate_load(stage)
        stage.summary = summary = stage.statistics.summarize() | self._summarize_usage(stage)
        single_call_summary = next((s.summary for s in [*self.stages, stage] if s.calls == 1), {})
        loaded_ms, unloaded_ms = summary["reply_p95_ms"], single_call_summary.get("reply_p95_ms")
        summary["reply_added_ms"] = (
            None if loaded_ms is None or unloaded_ms is None else round(loaded_ms - unloaded_ms, 1)
        )
        stage.violations = find_violations(summary, self.objectives)
        self.stages.append(stage)
        return stage

    def _generate_load(self, stage: Stage) -> None:
        core_count = len(self.cores) or os.cpu_count() or 1
        default_count = min(core_count, math.ceil(stage.calls / CALLS_PER_WORKER))
        worker_count = min(stage.calls, self.plan.processes or default_count)
        config = PoolConfig(
            self.target.url, self.plan, self.workload, stage.calls, self.cores, self.target.headers
        )
        with start_workers(config, worker_count) as (pipes, start_time):
            self._collect_results(stage, pipes, start_time + config.ramp_up_s)

    def _collect_results(self, stage: Stage, pipes: list[Connection], steady_start: float) -> None:
        steady_end, last_sample_time = steady_start + self.plan.duration, 0.0
        max_clip_s = max(clip.end_s for clip in self.workload.turns)
        while pipes:
            if (now := time.monotonic()) > steady_end + max_clip_s + FINISH_TIMEOUT_S:
                raise SetupError("The callers did not finish in time.")
            if (
                steady_start <= now <= steady_end
                and now - last_sample_time >= 0.9
                and (usage := self.target.get_usage())
            ):
                stage.usage.append(usage)
                last_sample_time = now
            for pipe in cast(list[Connection], wait(pipes, 1)):
                try:
                    stage.statistics.merge(pipe.recv())
                except EOFError:
                    pipes.remove(pipe)
            self.on_progress(stage, max(0, now - steady_start) / self.plan.duration)

    def _summarize_usage(self, stage: Stage) -> Summary:
        if len(stage.usage) < 2 or not self._idle_usage:
            return {}
        times, cpu_s, mib = np.array(stage.usage).T
        cores, second_half = (
            (cpu_s[-1] - cpu_s[0]) / (times[-1] - times[0]),
            slice(len(times) // 2, None),
        )
        summary = {
            "cpu_pct": 100 * cores,
            "cpu_ms_per_call_s": 1000 * cores / stage.calls,
            "memory_mib": mib.max(),
            "mib_per_call": (mib.max() - self._idle_usage.mib) / stage.calls,
        }
        if self.plan.scenario == "soak" and len(times) > 3:
            summary["growth_mib_per_hour"] = (
                3600 * np.polyfit(times[second_half] - times[0], mib[second_half], 1)[0]
            )
        return {name: round(float(value), 1) for name, value in summary.items()}
