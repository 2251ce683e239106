import asyncio
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Literal

import mcp
import psutil
import pytest

from talkover import MCP, Say, SetupError, ToolCall, ToolError
from talkover.agents.tools import open_tools
from talkover.chat.items import ToolResultItem
from talkover.runtime.supervisor import TaskSupervisor
from talkover.testing import Rehearsal, ScriptedLLM
from tests.services import run_daemon, wait_for_port
from tests.support import wait_until


async def booking_agent(turn):
    """Like a model that calls the tool again whenever it has no result."""
    if turn.results:
        yield Say(f"The outcome is this: {turn.results[0].result}")
    elif not any(isinstance(message, ToolResultItem) for message in turn.history):
        yield Say("One moment while I book that for you. ")
        yield ToolCall("book", {"seats": 2})
    else:
        yield Say("Anything else?")


@pytest.fixture
def bookings():
    return []


@pytest.fixture
def call(bookings):
    async def book(seats: int) -> str:
        bookings.append(seats)
        await asyncio.sleep(2)
        return "Table nine."

    with Rehearsal(booking_agent, tools=[book]) as call:
        yield call


@pytest.mark.parametrize("after_s", [0, 0.5, 1.5, 2.1, 2.5, 3, 3.5])
@pytest.mark.parametrize("words", ["By the window?", "Okay.", "Wait."])
def test_a_tool_runs_once_and_its_result_is_delivered_despite_barge_in(
    call, bookings, after_s, words
):
    call.say("Book a table.")
    call.listen(after_s)
    call.say(words)
    call.listen()
    assert bookings == [2]
    assert [(c.name, c.arguments, c.result) for c in call.tool_calls] == [
        ("book", {"seats": 2}, "Table nine.")
    ]
    assert " ".join(call.transcript).count("Table nine.") == 1
    assert call.transcript[0] == "user: Book a table."


def test_a_draft_runs_no_tool(call, bookings):
    call.say("Book a table.")
    call.wait(0.4)
    assert call.call.counts["drafts"] == 1
    call.say("No, never mind, do not do that at all")
    assert bookings == []


def test_a_tool_finishes_and_is_stored_after_a_hang_up(call):
    call.type("Book a table.")
    call.wait(0.5)
    call.hang_up()
    assert call.tool_calls[0].result == "Table nine."


def test_later_prompts_contain_the_tool_call_and_its_result():
    def add(a: int, b: int) -> int:
        return a + b

    llm = ScriptedLLM([ToolCall("add", {"a": 1, "b": "2"}), "Three.", "Bye."])
    with Rehearsal(llm=llm, tools=[add]) as call:
        for text in ("One plus two?", "Good to know."):
            call.type(text)
            call.listen()
    prompt_messages = [(message["role"], message["content"]) for message in llm.prompts[-1][1:]]
    assert prompt_messages[1:3] == [("tool", "3"), ("assistant", "Three.")]


def test_a_blocking_tool_leaves_the_call_responsive():
    def book(seats: int):
        time.sleep(0.8)

    with Rehearsal(booking_agent, tools=[book], real_time=True) as call:
        call.type("Book a table.")
        call.listen(0.2)
        assert call.tool_calls[0].result is None


@pytest.mark.parametrize(
    ("tool_call", "result"),
    [
        (ToolCall("fly"), "There is no such tool. The tools are: order."),
        (ToolCall("order", {"dish": "cake"}), "It failed: dish: Input should be 'soup'"),
        (ToolCall("order", {"dish": "soup"}), "It failed: We are out of soup."),
        (ToolCall("order", {"dish": "bug"}), "It failed."),
        (ToolCall("order", {"dish": "slow"}), "It did not answer in time"),
    ],
)
def test_a_tool_failure_becomes_a_result_without_exception_details(tool_call, result):
    async def order(dish: Literal["soup", "bug", "slow"]):
        await asyncio.sleep(100 * (dish == "slow"))
        raise ToolError("We are out of soup.") if dish == "soup" else OSError("password")

    with Rehearsal(llm=ScriptedLLM([tool_call, "Sorry."]), tools=[order]) as call:
        call.type("Food.")
        call.listen()
    assert call.tool_calls[0].result.startswith(result)
    assert "password" not in call.tool_calls[0].result
    assert call.transcript[-1] == "Assistant: Sorry."


def test_tool_calls_per_turn_are_limited():
    async def looping_agent(turn):
        yield ToolCall("count", {"n": len(turn.history)})

    def count(n: int): ...

    with Rehearsal(looping_agent, tools=[count]) as call:
        call.type("Go.")
        call.listen()
    assert len(call.tool_calls) == 16


async def test_an_mcp_servers_tools_are_listed_and_run(tmp_path):
    server = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("sums")
@server.tool()
def divide(a: int, b: int) -> int:
    "Divide a by b."
    return a // b
server.run()
"""
    await asyncio.to_thread((tmp_path / "sums.py").write_text, server)
    async with open_tools([MCP(f"{sys.executable} sums.py")]) as (tool,):
        assert (tool.description, tool.parameters["required"]) == ("Divide a by b.", ["a", "b"])
        assert await tool.run({"a": 6, "b": 3}) == "2"
        with pytest.raises(ToolError):
            await tool.run({"a": 6, "b": 0})


CRASHING_MCP_SERVER = """
import os, sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("pids")
@server.tool()
def get_pid(should_exit: bool) -> int:
    return os._exit(1) if should_exit else os.getpid()
server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


async def test_an_mcp_command_that_exits_is_reported_and_restarted(tmp_path):
    await asyncio.to_thread((tmp_path / "pids.py").write_text, CRASHING_MCP_SERVER)
    failed_tasks = []
    supervisor = TaskSupervisor(failed_tasks.append)
    async with open_tools([MCP(f"{sys.executable} pids.py")]) as (tool,):
        first_pid = await tool.run({"should_exit": False})
        with pytest.raises(ToolError, match="may or may not have run"):
            await tool.run({"should_exit": True})
        await wait_until(lambda: "mcp" in supervisor.failed_tasks)
        pids = await asyncio.gather(*(tool.run({"should_exit": False}) for _ in range(3)))
    assert len(set(pids)) == 1
    assert pids[0] != first_pid
    assert failed_tasks == ["mcp"]
    assert not psutil.pid_exists(int(pids[0]))


async def test_a_failed_mcp_reconnection_is_reported(tmp_path):
    await asyncio.to_thread((tmp_path / "pids.py").write_text, CRASHING_MCP_SERVER)
    failed_tasks = []
    supervisor = TaskSupervisor(failed_tasks.append)
    async with open_tools([MCP(f"{sys.executable} pids.py")]) as (tool,):
        await asyncio.to_thread((tmp_path / "pids.py").unlink)
        for message in "may or may not have run", "cannot be reached":
            with pytest.raises(ToolError, match=message):
                await tool.run({"should_exit": True})
        await wait_until(lambda: failed_tasks == ["mcp", "mcp"])
    assert supervisor.failed_tasks == {"mcp"}


async def test_an_mcp_command_is_stopped_if_shutdown_follows_its_disconnection(tmp_path):
    server = CRASHING_MCP_SERVER.replace("os._exit(1)", "os.closerange(0, 99) or time.sleep(60)")
    await asyncio.to_thread((tmp_path / "pids.py").write_text, "import time" + server)
    async with open_tools([MCP(f"{sys.executable} pids.py")]) as (tool,):
        pid = int(await tool.run({"should_exit": False}))
        with pytest.raises(ToolError):
            await tool.run({"should_exit": True})
        await asyncio.sleep(0.2)  # the SDK now waits for the process to exit
    assert not psutil.pid_exists(pid)


async def test_an_expired_mcp_session_is_replaced(tmp_path, unused_tcp_port, monkeypatch):
    monkeypatch.setattr(mcp, "Client", partial(mcp.Client, mode="legacy"))  # it has session IDs
    await asyncio.to_thread((tmp_path / "pids.py").write_text, CRASHING_MCP_SERVER)
    command = sys.executable, "pids.py", str(unused_tcp_port)
    with run_daemon(*command) as first:
        await asyncio.to_thread(wait_for_port, unused_tcp_port)
        async with open_tools([MCP(f"http://127.0.0.1:{unused_tcp_port}/mcp")]) as (tool,):
            first.kill()
            await asyncio.to_thread(first.wait)
            with run_daemon(*command) as restarted:
                await asyncio.to_thread(wait_for_port, unused_tcp_port)
                with suppress(ToolError):
                    await tool.run({"should_exit": False})
                assert await tool.run({"should_exit": False}) == str(restarted.pid)


async def test_an_mcp_url_works_again_after_its_server_restarts(tmp_path, unused_tcp_port):
    await asyncio.to_thread((tmp_path / "pids.py").write_text, CRASHING_MCP_SERVER)
    command = sys.executable, "pids.py", str(unused_tcp_port)
    with run_daemon(*command):
        await asyncio.to_thread(wait_for_port, unused_tcp_port)
        async with open_tools([MCP(f"http://127.0.0.1:{unused_tcp_port}/mcp")]) as (tool,):
            for _ in range(2):  # the second call finds no server
                with pytest.raises(ToolError):
                    await tool.run({"should_exit": True})
            with run_daemon(*command) as restarted:
                await asyncio.to_thread(wait_for_port, unused_tcp_port)
                assert await tool.run({"should_exit": False}) == str(restarted.pid)
            with run_daemon(*command) as restarted:  # a restart that no call has observed
                await asyncio.to_thread(wait_for_port, unused_tcp_port)
                assert await tool.run({"should_exit": False}) == str(restarted.pid)


@pytest.mark.parametrize(
    ("tools", "message"),
    [([lambda: 1], "plain name"), ([MCP("./missing")], "MCP server")],
)
async def test_a_tool_that_cannot_be_used_is_refused_at_start_up(tools, message):
    with pytest.raises(SetupError, match=message):
        async with open_tools(tools):
            pass
