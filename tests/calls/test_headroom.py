"""Call capacity estimates from CPU samples."""

import pytest

from talkover.calls.headroom import MAX_LOOP_LOAD, CapacityEstimator


@pytest.mark.parametrize(
    ("cost", "calls_per_second"), [(0.004, 10), (0.012, 10), (0.012, 1), (0.05, 2)]
)
def test_a_call_ramp_is_refused_before_the_event_loop_saturates(cost, calls_per_second):
    estimator, calls, loads = CapacityEstimator(2), 0, []
    for _ in range(200):
        calls += max(0, min(calls_per_second, estimator.get_capacity(False) - calls))
        loads.append(0.08 + cost * calls)
        estimator.add_sample(1, calls, calls, 0, loads[-1], 0)
    assert min(0.3, 60 * cost) < max(loads) < MAX_LOOP_LOAD + 0.1


def test_call_setup_cost_does_not_reduce_capacity():
    estimator = CapacityEstimator(2)
    for _ in range(30):
        estimator.add_sample(1, 3, 3, 20, 0.6, 0)
    assert estimator.get_capacity(False) > 20


@pytest.mark.parametrize(("cores", "cost", "capacity"), [(2, 0.5, 3), (2, 0.2, 8), (16, 0.4, 34)])
def test_local_model_capacity_follows_the_measured_cost(cores, cost, capacity):
    estimator = CapacityEstimator(cores)
    assert estimator.get_capacity(True) == cores + 1
    for _ in range(30):
        estimator.add_sample(1, 2, 2, 0, 0.05, 2 * cost)
    assert abs(estimator.get_capacity(True) - capacity) <= 1


def test_one_worker_may_use_the_model_capacity_of_the_others():
    estimator = CapacityEstimator(engine_cores=2, worker_count=2)
    assert [estimator.get_capacity(True, foreign_calls) for foreign_calls in (0, 1, 4)] == [4, 3, 0]
    assert estimator.get_capacity(True, foreign_calls=4, shared_engine_cost=0.2) == 4
