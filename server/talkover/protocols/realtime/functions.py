"""The client's functions as tools of the call."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from talkover.chat.prompt import Tool, ToolCall
from talkover.protocols.realtime.config import Function


@dataclass
class _PendingCall:
    call: ToolCall
    output: str | None = None
    is_awaited: bool = False
    released: asyncio.Event = field(default_factory=asyncio.Event)


class ClientFunctions:
    """The pending function calls. Each returns its output only after `release_calls`."""

    def __init__(self) -> None:
        self._pending_calls: dict[str, _PendingCall] = {}

    def create_tools(self, functions: Sequence[Function]) -> list[Tool]:
        """Return a tool for each of `functions`."""
        return [
            Tool(
                function.name,
                function.description or "",
                function.parameters or {"type": "object"},
                partial(self._wait_for_output, function.name),
            )
            for function in functions
        ]

    def add_call(self, call_id: str, call: ToolCall) -> None:
        """Register `call`, which the client knows as `call_id`."""
        self._pending_calls[call_id] = _PendingCall(call)

    def set_output(self, call_id: str, output: str) -> bool:
        """Store `output` for `call_id`, and return whether that call is pending."""
        if pending := self._pending_calls.get(call_id):
            pending.output = output
        return pending is not None

    def release_calls(self, include_unanswered: bool = False) -> bool:
        """Let the calls that have an output return, or all of them if `include_unanswered`.

        Return whether there were any, in which case their results will start a reply.
        """
        ready = [
            candidate
            for candidate in self._pending_calls.values()
            if candidate.output is not None or include_unanswered
        ]
        for pending in ready:
            pending.released.set()
        return bool(ready)

    async def _wait_for_output(self, name: str, arguments: Mapping[str, Any]) -> str:
        call_id, pending = next(
            (call_id, candidate)
            for call_id, candidate in self._pending_calls.items()
            if candidate.call == ToolCall(name, arguments) and not candidate.is_awaited
        )
        pending.is_awaited = True
        try:
            await pending.released.wait()
        finally:
            del self._pending_calls[call_id]
        return "The client gave no output." if pending.output is None else pending.output
