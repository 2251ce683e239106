"""Tools and tool calls in the chat completions format, which OpenAI and llama.cpp both accept."""

import json
from collections.abc import Sequence
from typing import Any

from talkover.chat.prompt import ChatMessage, Tool


def format_tools(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """Return the `tools` field of a request."""
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    )
    return [{"type": "function", "function": function} for function in functions]


def format_tool_message(message: ChatMessage) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `tool_calls` entry for the tool `message`, and the message with its result."""
    call_id = message.get("call_id", "")
    function = {"name": message["name"], "arguments": json.dumps(message["arguments"])}
    call = {"id": call_id, "type": "function", "function": function}
    return call, {"role": "tool", "tool_call_id": call_id, "content": message["content"]}
