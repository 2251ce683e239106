"""Failures of background tasks are logged, counted and reported by /readyz."""

import asyncio
import logging

import pytest

from talkover.calls.maintenance import Maintenance
from talkover.runtime import supervisor
from talkover.runtime.supervisor import start_task
from tests.calls.support import get_metrics
from tests.support import wait_until


@pytest.mark.parametrize("error", [ValueError("boom"), asyncio.CancelledError("boom")])
async def test_a_failed_background_task_is_reported_and_restarted(
    serve, client, monkeypatch, caplog, error
):
    is_broken = True

    async def run_cleanup(self):
        if is_broken:
            raise error
        await asyncio.Future()

    async def is_ready():
        return isinstance(await api("GET", "/readyz"), dict)

    async def has_failed_again():
        return (await get_metrics(api))["talkover_background_task_failures_total", "retention"] > 1

    monkeypatch.setattr(Maintenance, "_run_cleanup", run_cleanup)
    monkeypatch.setattr(supervisor, "MIN_BACKOFF_S", 0.05)
    monkeypatch.setattr(supervisor, "RECOVERY_S", 0.05)
    api = client(await serve())
    await wait_until(has_failed_again)
    assert await api("GET", "/readyz") == (503, "task_failed")
    assert "boom" in caplog.text
    is_broken = False
    await wait_until(is_ready)


async def raise_error():
    raise ValueError("boom")


async def test_a_started_task_that_fails_is_logged_counted_and_fails_readiness_temporarily(
    api, monkeypatch, caplog
):
    async def is_ready():
        return isinstance(await api("GET", "/readyz"), dict)

    monkeypatch.setattr(supervisor, "RECOVERY_S", 1)
    assert await is_ready()
    await asyncio.wait([start_task(raise_error(), "example")])
    assert await api("GET", "/readyz") == (503, "task_failed")
    [record] = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert (record.task, str(record.exc_info[1])) == ("example", "boom")
    await wait_until(is_ready)
    assert (await get_metrics(api))["talkover_background_task_failures_total", "example"] == 1


async def test_a_started_task_that_returns_or_is_cancelled_is_not_a_failure():
    failures = []
    task_supervisor = supervisor.TaskSupervisor(failures.append)
    tasks = [start_task(asyncio.sleep(delay_s), "example") for delay_s in (0, 60)]
    tasks[1].cancel()
    await asyncio.wait(tasks)
    assert not failures and not task_supervisor.failed_tasks


async def test_a_repeated_failure_restarts_the_recovery_timer(monkeypatch):
    task_supervisor = supervisor.TaskSupervisor(lambda name: None)
    for recovery_s in (0.05, 60):
        monkeypatch.setattr(supervisor, "RECOVERY_S", recovery_s)
        await asyncio.wait([start_task(raise_error(), "example")])
    await asyncio.sleep(0.1)
    assert task_supervisor.failed_tasks == {"example"}
