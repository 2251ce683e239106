import asyncio
import csv
import io
import os
import sys
import time
from functools import partial

import psutil
import pytest

from talkover.analysis.formatting import escape_formulas
from talkover.chat.items import USER, Message
from talkover.errors import RequestError
from talkover.modes.interview.progress import Decision
from talkover.modes.interview.script import Script
from talkover.runtime import process_pool
from talkover.runtime.process_pool import ProcessPool
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation
from talkover.store.tables import conversations
from tests import support

LONG_ANSWER = "The invite email never came, so I asked my colleague. " * 250


@pytest.fixture
async def add_study(storage_settings, api, stack):
    """Return a function that stores a script and one interview per answer, and returns its path."""
    store = Store(Settings(**storage_settings))
    stack.push_async_callback(store.close)

    async def add_study(*answers):
        script = Script(
            **await api("POST", "/api/scripts", {"title": "Tea", "questions": ["Why?"]})
        )
        state = Decision(action="start_interview", reason="start", question=1).model_dump()
        for answer in answers:
            messages = [
                Message("Interviewer", "Why?", id=1, state=state),
                Message(USER, answer, id=2),
            ]
            interview = Conversation(
                "interview", messages=messages, script=script.model_dump(), study=script.id
            )
            await store.conversations.add(interview)
        return f"/api/scripts/{script.id}"

    add_study.database = store.database
    return add_study


@pytest.fixture
def pool(stack):
    pool = ProcessPool()
    stack.push_async_callback(pool.close)
    return pool


def list_workers():
    workers = []
    for child in psutil.Process().children():
        try:
            workers += [child] * ("talkover.runtime.job_worker" in child.cmdline())
        except psutil.Error:  # it has exited
            continue
    return workers


# Polls often, to find a worker before its job ends.
wait_until = partial(support.wait_until, timeout_s=60, interval_s=0.01)


@pytest.mark.usefixtures("parametrized_store")
async def test_a_study_outlives_its_script_until_its_last_interview_is_deleted(api, add_study):
    path, empty_path = await add_study("Smoky tea."), await add_study()
    study, table = await api("GET", f"{path}/study"), await api("GET", f"{path}/study/export")
    assert await api("GET", "/api/scripts?deleted=true") == []
    for script_path in path, empty_path:
        await api("DELETE", script_path)
    assert await api("GET", f"{path}/study") == study | {"script_deleted": True}
    assert await api("GET", f"{path}/study/export") == table
    assert [script["id"] for script in await api("GET", "/api/scripts")] == ["onboarding"]
    (listed,) = await api("GET", "/api/scripts?deleted=true")
    assert (f"/api/scripts/{listed['id']}", listed["interviews"]) == (path, 1)
    await api("DELETE", f"/api/conversations/{study['participants'][0]['conversation_id']}")
    assert await api("GET", f"{path}/study") == (404, "not_found")
    assert await api("GET", "/api/scripts?deleted=true") == []


@pytest.mark.usefixtures("parametrized_store")
async def test_a_provisional_conversation_is_in_no_study(api, add_study):
    path = await add_study("Smoky tea.")
    await add_study.database.run(
        lambda db: db.execute(conversations.update().values(provisional=True))
    )
    assert (await api("GET", f"{path}/study"))["participants"] == []
    assert (await api("GET", "/api/scripts"))[0]["interviews"] == 0


@pytest.mark.usefixtures("parametrized_store")
async def test_a_large_study_and_summary_are_computed_in_a_worker_process(api, add_study):
    path = await add_study(LONG_ANSWER, *(f"Invite email {number}." for number in range(44)))
    first, *others = await asyncio.gather(*(api("GET", f"{path}/study") for _ in range(5)))
    assert others == [first] * 4
    assert len(list_workers()) == 1
    assert [p["answers"][0]["text"] for p in first["participants"]][::44] == [
        LONG_ANSWER,
        "Invite email 43.",
    ]
    assert (first["themes"][0]["name"], first["themes"][0]["participants"]) == ("Invite email", 45)
    assert (await api("GET", f"{path}/study/export")).count(b"\r\n") == 46
    conversation_id = first["participants"][0]["conversation_id"]
    analysis = await api("GET", f"/api/conversations/{conversation_id}/analysis")
    assert analysis["interview"]["coverage"]["answered"] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="suspends a process")
async def test_an_abandoned_study_is_cancelled(api, add_study):
    path = await add_study(LONG_ANSWER)
    await wait_until(lambda: not list_workers())
    requests = [asyncio.create_task(api("GET", f"{path}/study")) for _ in range(5)]
    await wait_until(list_workers)
    list_workers()[0].suspend()  # so that the job cannot finish
    for request in requests:
        request.cancel()
    await asyncio.wait(requests)
    await wait_until(lambda: not list_workers())
    assert len((await api("GET", f"{path}/study"))["participants"]) == 1


async def test_a_shared_job_survives_one_cancelled_waiter(pool):
    first, second, third = (asyncio.create_task(pool.run_job(os.urandom, 16)) for _ in range(3))
    other_version = asyncio.create_task(pool.run_job(os.urandom, 16, version=2))
    await asyncio.sleep(0)
    first.cancel()
    assert await second == await third != await other_version


async def test_a_dead_worker_fails_only_its_own_job(pool):
    with pytest.raises(RequestError, match="exited"):
        await pool.run_job(os._exit, 1)
    with pytest.raises(ValueError, match="invalid literal"):
        await pool.run_job(int, "x")
    assert await pool.run_job(int, "7") == 7


async def test_the_job_queue_is_bounded_and_an_idle_worker_exits(pool, monkeypatch):
    monkeypatch.setattr(process_pool, "MAX_PENDING_BYTES", 1000)
    monkeypatch.setattr(process_pool, "IDLE_TIMEOUT_S", 0)
    with pytest.raises(RequestError, match="full"):
        await pool.run_job(len, bytes(1000))
    await pool.run_job(time.time)
    await wait_until(lambda: not list_workers())


async def test_no_delimiter_turns_an_answer_into_a_formula(api, add_study):
    answers = ["It was fine;=1+1;really", "a\t+1\t@b", "a\n=1\r-2", 'a; "=1";＝2', 'a",=1', " =1"]
    table = (await api("GET", f"{await add_study(*answers)}/study/export")).decode("utf-8-sig")
    assert "really" in table
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(table, newline=""), delimiter=delimiter)
        cells = [cell.lstrip(' "') for row in rows for cell in row]
        assert [cell for cell in cells if cell.startswith(tuple("=+-@＝"))] == []


def test_text_that_starts_no_formula_is_exported_unchanged():
    text = 'Fine; a well-known 1+1=2, "really"\nme@home'
    assert escape_formulas(text) == text
