"""The supervisor of a model's worker process."""

import asyncio
import os
from pathlib import Path

import pytest

from talkover.inference import process
from talkover.inference.process import MAX_UNREAD_BYTES, WorkerProcess
from talkover.inference.protocol import InvalidJobError, JobError, QueueFullError
from talkover.runtime.context import Priority


@pytest.fixture
def reports():
    return []


@pytest.fixture
async def worker(stack, reports, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    worker = WorkerProcess("fake", "fake_model", slot_count=1, options={})
    stack.push_async_callback(worker.stop)
    await worker.start(reports.append)
    return worker


async def run_job(worker, method, *arguments, get_priority=lambda: Priority.COMMITTED):
    (result,) = [result async for result in worker.submit_job(method, arguments, get_priority)]
    return result


async def occupy_slot(worker):
    """Return the stream of a job that runs until it is cancelled."""
    await anext(stream := worker.submit_job("wait_for_cancellation", [], lambda: Priority.DRAFT))
    return stream


async def start_unread_job(worker, item, item_count):
    """Return the job's stream, less its first item, once the worker has finished the job."""
    stream = worker.submit_job("emit_items", [item, item_count], lambda: Priority.COMMITTED)
    await anext(stream)
    assert await run_job(worker, "emit_items", "next", 1) == "next"
    return stream


async def test_queued_jobs_start_by_their_current_priority_after_a_cancellation(worker):
    stream, results = await occupy_slot(worker), []
    priorities = {
        "background": Priority.BACKGROUND,
        "draft": Priority.DRAFT,
        "promoted": Priority.DRAFT,
    }

    async def record_result(name):
        results.append(
            await run_job(worker, "emit_items", name, 1, get_priority=lambda: priorities[name])
        )

    async with asyncio.TaskGroup() as tasks:
        for name in priorities:
            tasks.create_task(record_result(name))
        await asyncio.sleep(0)
        priorities["promoted"] = Priority.COMMITTED
        await stream.aclose()
    assert results == ["promoted", "draft", "background"]


async def test_a_full_queue_rejects_a_job(worker, monkeypatch):
    monkeypatch.setattr(process, "MAX_QUEUED_JOBS", 1)
    stream = await occupy_slot(worker)
    queued = asyncio.create_task(run_job(worker, "emit_items", "queued", 1))
    await asyncio.sleep(0)
    with pytest.raises(QueueFullError):
        await run_job(worker, "emit_items", "rejected", 1)
    await stream.aclose()
    assert await queued == "queued"


async def test_many_small_unread_items_are_all_delivered(worker):
    stream = await start_unread_job(worker, "token", 3000)
    assert len([item async for item in stream]) == 2999


async def test_too_many_unread_bytes_fail_only_that_job(worker, reports):
    stream = await start_unread_job(worker, bytes(MAX_UNREAD_BYTES // 16), 32)
    with pytest.raises(JobError, match="unread output exceeded"):
        _ = [item async for item in stream]
    assert worker.is_ready and not reports


async def test_an_unserializable_request_fails_only_that_job(worker, reports):
    with pytest.raises(InvalidJobError, match="cannot serialize"):
        await run_job(worker, "emit_items", "\ud800", 1)
    assert await run_job(worker, "emit_items", "next", 1) == "next"
    assert not reports


async def test_a_supervisor_error_is_reported_and_the_worker_is_restarted(worker, reports, caplog):
    original_pids = worker.pids
    with pytest.raises(JobError):
        await run_job(worker, "corrupt_protocol")
    assert await run_job(worker, "emit_items", "next", 1) == "next"
    assert worker.pids != original_pids
    assert len(reports) == 1 and "Error in the supervisor of fake" in caplog.text
