"""The public Python API: the names that `from talkover import ...` provides."""

import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

from aiohttp import web

from talkover import settings as settings_module
from talkover.agents.assistant import Assistant
from talkover.agents.mcp import MCP
from talkover.agents.protocol import Agent, End, More, Turn
from talkover.app import Server
from talkover.chat.prompt import Say, ToolCall
from talkover.cli import workers
from talkover.errors import EngineError, SetupError, ToolError
from talkover.turns.rules import TurnRules

__all__ = [
    "MCP",
    "Assistant",
    "End",
    "EngineError",
    "More",
    "Say",
    "SetupError",
    "ToolCall",
    "ToolError",
    "Turn",
    "TurnRules",
    "create_app",
    "serve",
]


def serve(agent: Agent | str | None = None, *, tools: Sequence[Any] = (), **settings: Any) -> None:
    """Serve `agent` with `tools` until interrupted. A string is an assistant's system prompt.

    Any setting is a keyword. `stt`, `llm` and `tts` also take an engine, or a list of them.
    """
    try:
        loaded_settings, create_server = _parse_arguments(agent, tools, settings)
        with settings_module.locate_errors(loaded_settings):
            workers.run_server(loaded_settings, create_server)
    except SetupError as error:
        sys.exit(f"talkover: {error}")


def create_app(
    agent: Agent | str | None = None, *, tools: Sequence[Any] = (), **settings: Any
) -> web.Application:
    """Like `serve`, but return an aiohttp application that starts and stops with its parent."""
    loaded_settings, create_server = _parse_arguments(agent, tools, settings)
    with settings_module.locate_errors(loaded_settings):
        server = create_server(loaded_settings)

    async def run_services(app: web.Application) -> AsyncIterator[None]:
        async with server.running():
            yield

    server.app.cleanup_ctx.append(run_services)
    return server.app


def _parse_arguments(
    agent: Agent | str | None, tools: Sequence[Any], settings: dict[str, Any]
) -> tuple[settings_module.Settings, workers.ServerFactory]:
    engine_objects = {
        role: engines if isinstance(engines, list | tuple) else [engines]
        for role in ("stt", "llm", "tts")
        if not isinstance(settings.get(role, ""), str) and (engines := settings.pop(role))
    }
    agent = Assistant(agent) if isinstance(agent, str) else agent
    return settings_module.load_settings(settings), partial(
        Server, agent=agent, tools=tools, given=engine_objects
    )
