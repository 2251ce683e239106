"""Creates tools from typed Python functions and from MCP servers."""

import asyncio
import inspect
import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from talkover.agents.mcp import MCP
from talkover.chat.prompt import Tool
from talkover.errors import SetupError, ToolError, format_validation_error
from talkover.runtime.thread_pool import DaemonThreadPool

MAX_THREADS_PER_TOOL = 32


@asynccontextmanager
async def open_tools(sources: Sequence[Callable[..., Any] | MCP]) -> AsyncIterator[list[Tool]]:
    """Yield the tools of `sources`, with each MCP server connected until the context exits."""
    async with AsyncExitStack() as stack:
        tools: list[Tool] = []
        for source in sources:
            if isinstance(source, MCP):
                tools += await stack.enter_async_context(source.connect())
            else:
                tools.append(create_tool(source))
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise SetupError(f"{count} tools are named {name}. Tool names must be unique.")
        yield tools


def create_tool(function: Callable[..., Any]) -> Tool:
    """Return a tool that runs `function`, described by its name, docstring and annotations."""
    name = getattr(function, "__name__", "")
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise SetupError(
            f"The tool {function!r} must be a function with a plain name: 1 to 64 ASCII "
            "letters, digits, underscores or hyphens."
        )
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, function))  # validation calls it
        parameters = adapter.json_schema()
    except PydanticUserError as error:
        raise SetupError(f"The arguments of {name} have no JSON schema: {error.message}") from error

    # One pool per tool: a tool that hangs delays neither other tools nor the default executor.
    thread_pool = DaemonThreadPool(MAX_THREADS_PER_TOOL, f"tool-{name}")

    async def run(arguments: Mapping[str, Any]) -> str:
        call_function = partial(adapter.validate_json, json.dumps(arguments))
        try:
            if inspect.iscoroutinefunction(function):
                result = call_function()
            else:
                result = await asyncio.get_running_loop().run_in_executor(
                    thread_pool, copy_context().run, call_function
                )
        except ValidationError as error:
            raise ToolError(format_validation_error(error)) from error
        result = await result if inspect.isawaitable(result) else result
        if result is None:
            return "Done."
        return result if isinstance(result, str) else to_json(result, fallback=str).decode()

    return Tool(name, inspect.getdoc(function) or "", parameters, run)
