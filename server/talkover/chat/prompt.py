"""The input and output of a chat model, and the fitting of a prompt to its context."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

TRUNCATION_STEP = 8  # messages; a prompt whose start does not move keeps its KV cache


class ChatMessage(TypedDict):
    """One message of a prompt. A tool message includes its call, which each engine formats."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    call_id: NotRequired[str]
    name: NotRequired[str]
    arguments: NotRequired[Mapping[str, Any]]


@dataclass(frozen=True)
class Tool:
    """A function that a model may call. `run` takes its arguments and returns the result text."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema."""
    run: Callable[[Mapping[str, Any]], Awaitable[str]]


@dataclass(frozen=True)
class Prompt:
    """A request to a chat model."""

    messages: Sequence[ChatMessage]
    tools: Sequence[Tool] = ()
    prefix: str = ""
    """The start of the reply. The model returns only the continuation."""
    schema: Mapping[str, Any] | None = None
    """The JSON schema that the reply must match."""
    max_tokens: int | None = None
    cache_key: str = ""
    """Within a call, prompts with one key have a common prefix, and share a KV cache."""


@dataclass(frozen=True)
class Say:
    """Text to speak, split anywhere: a token, a sentence or the whole reply."""

    text: str


@dataclass(frozen=True)
class ToolCall:
    """Run the tool `name` once the turn is committed, then call the agent with its result."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str = field(default="", compare=False)
    """The model's ID for this call. If it is empty, the session generates one."""


def fit_to_context(
    chat: Sequence[ChatMessage], budget: int, count_tokens: Callable[[str], int]
) -> list[ChatMessage]:
    """Return the system prompt, the last turn, and the history that fits in `budget` tokens.

    `count_tokens` measures a text. A last turn that exceeds the budget by itself is truncated.
    """

    def count_message_tokens(message: ChatMessage) -> int:
        call = json.dumps(message["arguments"]) + message["name"] if "name" in message else ""
        return count_tokens(message["content"] + call)

    system = [message for message in chat if message["role"] == "system"]
    dialogue = [message for message in chat if message["role"] != "system"]
    user_indexes = [i for i, message in enumerate(dialogue) if message["role"] == "user"] or [0]
    start = last_index = user_indexes[-1]
    last_turn = dialogue[last_index:]
    budget -= sum(map(count_message_tokens, system))
    while (remaining := budget - sum(map(count_message_tokens, last_turn))) < 0:
        longest = max(last_turn, key=lambda message: len(message["content"]), default=None)
        if not (longest and (text := longest["content"])):
            break
        # The end of a user turn matters most, and the start of a tool result.
        excess, truncated = len(text) // 4 + 1, longest.copy()
        truncated["content"] = text[excess:] if longest["role"] == "user" else text[:-excess]
        last_turn[last_turn.index(longest)] = truncated
    while start and (remaining := remaining - count_message_tokens(dialogue[start - 1])) >= 0:
        start -= 1
    if start:
        aligned = start + -start % TRUNCATION_STEP
        start = next((index for index in user_indexes if index >= aligned), last_index)
    return system + dialogue[start:last_index] + last_turn
