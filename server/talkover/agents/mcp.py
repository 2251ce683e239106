"""A Model Context Protocol (MCP) client, through the official SDK."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING, Any

from talkover.chat.prompt import Tool
from talkover.errors import SetupError, ToolError, import_extra
from talkover.runtime.supervisor import start_task

if TYPE_CHECKING:
    from mcp import Client, types

CONNECT_TIMEOUT_S = 60  # a command may have to download its package first


class MCP:
    """The tools of the MCP `server`, a URL or a command.

    A command receives the environment variables in `env`, and none of talkover's API keys.
    """

    def __init__(self, server: str, env: Mapping[str, str] | None = None) -> None:
        self._server = server
        self._env = dict(env or {})

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[list[Tool]]:
        """Yield the server's tools. After a disconnection, the next tool call reconnects."""
        connections = [_Connection(self._create_client())]

        async def call_tool(name: str, arguments: Mapping[str, Any]) -> str:
            if connections[-1].is_lost:
                connections[:] = [c for c in connections if not c.task.done()]
                connections.append(_Connection(self._create_client(), is_reconnection=True))
            return await connections[-1].call_tool(name, arguments)

        try:
            if (tools := await connections[0].wait_for_tools()) is None:
                raise SetupError("An MCP server did not list its tools. Check its URL or command.")
            yield [
                Tool(t.name, t.description or "", t.input_schema, partial(call_tool, t.name))
                for t in tools
            ]
        finally:
            for connection in connections:
                connection.close()
            await asyncio.wait([connection.task for connection in connections])

    def _create_client(self) -> Client:
        import_extra("mcp", "mcp")
        from mcp import Client, StdioServerParameters

        if self._server.startswith(("http://", "https://")):
            return Client(self._server)
        command, *args = shlex.split(self._server) or [""]
        return Client(StdioServerParameters(command=command, args=args, env=self._env))


class _Connection:
    """One session of `client`, in its own task: the SDK must be entered and exited by one task."""

    def __init__(self, client: Client, is_reconnection: bool = False) -> None:
        self._client = client
        self._reports_failure = is_reconnection  # otherwise startup fails instead
        self._connect_timeout: asyncio.Timeout | None = None
        self._tools: list[types.Tool] | None = None
        self._attempted, self._lost = asyncio.Event(), asyncio.Event()
        self.task = start_task(self._run_session(), "mcp", Context())

    @property
    def is_lost(self) -> bool:
        return self._lost.is_set()

    def close(self) -> None:
        """Make `task` end. Cancelling it could interrupt the SDK while it stops the command."""
        self._reports_failure = False
        self._lost.set()
        if self._connect_timeout and not self._connect_timeout.expired():
            self._connect_timeout.reschedule(0)

    async def wait_for_tools(self) -> list[types.Tool] | None:
        """Return the server's tools, or None if the connection attempt failed."""
        await self._attempted.wait()
        return self._tools

    async def call_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        from mcp import ConnectionClosedError, SessionNotFoundError

        if await self.wait_for_tools() is None:
            raise ToolError("Its server cannot be reached.")
        try:
            result = await self._client.call_tool(name, dict(arguments))
        except ConnectionClosedError, SessionNotFoundError:
            self._lost.set()  # the call is not retried, because it may have had an effect
            raise ToolError("Its server disconnected. It may or may not have run.") from None
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            raise ToolError(text)
        return text or str(result.structured_content or "Done.")

    async def _run_session(self) -> None:
        try:
            with suppress(Exception):  # the SDK's errors quote the URL, which may contain a key
                async with asyncio.timeout(0 if self.is_lost else CONNECT_TIMEOUT_S) as timeout:
                    self._connect_timeout = timeout
                    async with self._client:
                        try:
                            self._tools = await self._list_tools()
                        finally:
                            self._connect_timeout = None
                            if not timeout.expired():
                                timeout.reschedule(None)
                        self._reports_failure = not self.is_lost
                        self._attempted.set()
                        await self._lost.wait()
        finally:
            self._connect_timeout = None
            self._attempted.set()
            self._lost.set()
        if self._reports_failure:
            raise ConnectionError("An MCP server is disconnected. The next tool call reconnects.")

    async def _list_tools(self) -> list[types.Tool]:
        pages = [await self._client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await self._client.list_tools(cursor=cursor))
        return [tool for page in pages for tool in page.tools]
