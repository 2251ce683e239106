"""Blocking tools run on their own threads."""

import asyncio
import subprocess
import sys
import threading
from contextvars import ContextVar

import pytest

from talkover.agents.tools import MAX_THREADS_PER_TOOL, create_tool


@pytest.fixture
def release_event():
    yield (event := threading.Event())
    event.set()


async def test_a_saturated_blocking_tool_delays_nothing_else(release_event):
    started = []

    def block(index: int) -> int:
        started.append(index)
        release_event.wait()
        return index

    def get_thread_id() -> int:
        return threading.get_ident()

    async def get_loop_thread_id() -> int:
        return threading.get_ident()

    tool, last_index = create_tool(block), MAX_THREADS_PER_TOOL + 1
    calls = [asyncio.create_task(tool.run({"index": index})) for index in range(last_index + 1)]
    assert await create_tool(get_loop_thread_id).run({}) == str(threading.get_ident())
    assert await create_tool(get_thread_id).run({}) != str(threading.get_ident())
    assert await asyncio.to_thread(len, started) <= MAX_THREADS_PER_TOOL

    calls[last_index].cancel()
    await asyncio.wait([calls.pop()])
    release_event.set()
    assert await asyncio.gather(*calls) == [str(index) for index in range(last_index)]
    assert last_index not in started


async def test_a_blocking_tool_sees_context_variables():
    tenant = ContextVar("tenant")

    def get_tenant() -> str:
        return tenant.get()

    tenant.set("north")
    assert await create_tool(get_tenant).run({}) == "north"


def test_a_stuck_tool_does_not_block_process_exit():
    program = """
import asyncio, threading
from talkover.agents.tools import create_tool

started = threading.Event()

def block():
    started.set()
    threading.Event().wait()

async def main():
    call = asyncio.create_task(create_tool(block).run({}))
    await asyncio.to_thread(started.wait)
    call.cancel()

asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
