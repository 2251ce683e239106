import sys

import pytest

from benchmarks import compare, regression
from talkover.loadtest.stages import Stage


def create_stage(reply_ms, failed_count=0):
    stage = Stage(1)
    stage.statistics.counts.update(dialled=1, turns=1, failed=failed_count)
    stage.statistics.samples.update(reply_ms=reply_ms, silence_ms=[60])
    stage.summary = stage.statistics.summarize()
    return stage


def test_rounds_alternate_the_order_and_share_a_seed(monkeypatch):
    runs = []

    def run_plans(name, start_server, engines, turns, plan):
        runs.append((name, plan["seed"]))
        return [Stage(1)]

    monkeypatch.setattr(compare, "run_plans", run_plans)
    installations = [regression.Installation(name, sys.executable) for name in "AB"]
    regression.run_rounds(installations, "scripted", [], {}, 2)
    assert runs == [("A", 0), ("B", 0), ("B", 1), ("A", 1)]


@pytest.mark.parametrize(
    ("reply_ms", "failed_count", "expected"),
    [([400], 0, True), ([520], 0, True), ([530], 0, False), ([], 0, False), ([500], 1, False)],
)
def test_comparison_fails_on_a_regression_or_an_invalid_run(reply_ms, failed_count, expected):
    stages = {"checkout": [create_stage(reply_ms, failed_count)], "baseline": [create_stage([500])]}
    assert regression.print_comparison("local", stages, tolerance_pct=5) is expected


def test_baseline_inherits_no_import_path_or_setting(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "server")
    monkeypatch.setenv("TALKOVER_WORKERS", "2")
    environment = regression.Installation("baseline", sys.executable).build_environment()
    assert not {"PYTHONPATH", "TALKOVER_WORKERS"} & environment.keys()
