"""The measurements of one stage's callers, their summary, and the check against objectives."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from talkover.loadtest.plan import Objectives
from talkover.turns.latency import STAGES

Summary = dict[str, float | None]
MAX_CALLERS_CPU_PCT, MAX_CALLERS_LATE_PCT = 85, 1


@dataclass
class Statistics:
    """Event counts, samples and counts of error messages, each by name."""

    counts: Counter[str] = field(default_factory=Counter)
    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: Counter[str] = field(default_factory=Counter)

    def merge(self, other: Self) -> None:
        """Add the measurements of `other` to these."""
        self.counts.update(other.counts)
        self.errors.update(other.errors)
        for name, values in other.samples.items():
            self.samples[name] += values

    def drain(self) -> Statistics:
        """Remove and return the measurements so far."""
        drained = Statistics(self.counts, self.samples, self.errors)
        self.counts, self.samples, self.errors = Counter(), defaultdict(list), Counter()
        return drained

    def get_percentile(self, name: str, rank: int) -> float | None:
        """Return percentile `rank` of the samples called `name`, or None if there are none."""
        values = self.samples.get(name)
        return round(float(np.percentile(values, rank)), 1) if values else None

    def summarize(self) -> Summary:
        """Return the counts, rates and percentiles under their keys in the JSON report."""
        counts = self.counts

        def get_percentage(count: int, total_name: str) -> float | None:
            return round(100 * count / counts[total_name], 3) if counts[total_name] else None

        return {
            **{name: counts[name] for name in ("dialled", "refused", "failed", "turns", "gaps")},
            "failed_pct": get_percentage(counts["refused"] + counts["failed"], "dialled"),
            "unanswered_pct": get_percentage(counts["unanswered"], "turns"),
            "cut_off_pct": get_percentage(counts["cut_off"], "turns"),
            "false_stop_pct": get_percentage(counts["false_stops"], "disturbances"),
            "late_pct": get_percentage(counts["frames_late"], "frames"),
            **{
                f"{name}_p{rank}_ms": self.get_percentile(f"{name}_ms", rank)
                for name in ("reply", "silence", "setup")
                for rank in (50, 90, 95)
            },
            **{stage: self.get_percentile(stage, 50) for stage in STAGES},
            "callers_late_pct": get_percentage(counts["frames_sent_late"], "frames_sent"),
            "callers_cpu_pct": self.get_percentile("callers_cpu_pct", 90),
        }


def find_violations(summary: Summary, objectives: Objectives) -> list[str]:
    """Return a message for each of `objectives` that `summary` violates.

    An objective that was set explicitly and could not be measured is violated.
    """
    violations = []
    for option, limit in objectives:
        name = option.removeprefix("max_")
        value = summary.get(name)
        if limit is not None and value is not None and value > limit:
            violations.append(f"{name} is {value:g}, over {limit:g}")
        elif value is None and option in objectives.model_fields_set and limit is not None:
            violations.append(f"{name} was not measured")
    return violations if summary["turns"] else [*violations, "no turn was completed"]


def are_callers_overloaded(summary: Summary) -> bool:
    """Return whether `summary` shows that the load generator itself was a bottleneck."""
    cpu_pct, late_pct = summary["callers_cpu_pct"] or 0, summary["callers_late_pct"] or 0
    return cpu_pct > MAX_CALLERS_CPU_PCT or late_pct > MAX_CALLERS_LATE_PCT
