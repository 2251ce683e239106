import asyncio

import pytest

from talkover.store import StoreError, write_queue
from talkover.store.journal import Journal
from talkover.store.write_queue import WriteQueue


@pytest.fixture
async def queue(tmp_path):
    """Its `applied` lists operations' values. Keys in its `unavailable` fail."""

    async def apply(operations):
        if any(operation["value"] == "invalid" for operation in operations):
            raise ValueError
        if any(operation["conversation_id"] in queue.unavailable for operation in operations):
            raise StoreError("unavailable")
        queue.applied += [operation["value"] for operation in operations]

    queue = WriteQueue(apply, tmp_path, spill_delay_s=0.01)
    queue.applied, queue.unavailable = [], set()
    await queue.open("test")
    yield queue
    queue.unavailable.clear()
    await queue.close()


def submit(queue, key, value):
    return queue.submit({"conversation_id": key, "value": value})


async def test_a_failing_conversation_keeps_its_order_and_delays_no_other(queue):
    queue.unavailable.add("a")
    assert all(await asyncio.gather(*(submit(queue, k, n) for n, k in enumerate("abab"))))
    assert (queue.applied, queue.failing_keys) == ([1, 3], {"a"})
    queue.unavailable.clear()
    assert await queue.flush(10)
    assert queue.applied == [1, 3, 0, 2]


async def test_an_invalid_write_is_dropped_alone(queue):
    results = await asyncio.gather(*(submit(queue, "a", value) for value in (1, "invalid", 2)))
    assert (results, queue.applied) == ([True, False, True], [1, 2])


async def test_writes_past_the_byte_limit_are_refused(queue, monkeypatch):
    monkeypatch.setattr(write_queue, "MAX_QUEUED_BYTES", 25_000)
    queue.unavailable.add("a")
    results = await asyncio.gather(*(submit(queue, "a", "x" * 10_000) for _ in range(3)))
    assert results == [True, True, False]


def test_a_truncated_journal_yields_its_complete_records_after_its_owner_exits(tmp_path):
    journal = Journal.create(tmp_path, "owner", reserved_bytes=0)
    journal.append([b"first", b"second"])
    assert Journal.lock_orphans(tmp_path) == []
    journal.unlock()
    journal.path.write_bytes(journal.path.read_bytes()[:-1])
    (orphan,) = Journal.lock_orphans(tmp_path)
    assert list(orphan.read()) == [b"first"]
    orphan.delete()
    assert list(tmp_path.iterdir()) == []
