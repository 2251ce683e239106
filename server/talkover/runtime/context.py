"""The request context, which engines read to schedule a request and to meter its usage."""

from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal


class Priority(IntEnum):
    """Scheduling priority of an engine request. Lower values run first."""

    COMMITTED = 0
    DRAFT = 1
    BACKGROUND = 2


Unit = Literal["audio_ms", "input_tokens", "output_tokens", "characters"]


@dataclass
class RequestContext:
    """Call ID, language and priority of the current task, and its usage by engine and unit."""

    call_id: str = ""
    language: str = "en"
    priority: Priority = Priority.COMMITTED
    speaker_names: Sequence[str] = ()
    """The names that the caller may address, as hints for speech recognition."""
    usage: Counter[tuple[str, Unit]] = field(default_factory=Counter)


current_context: ContextVar[RequestContext] = ContextVar("request_context")


def get_request_context() -> RequestContext:
    """Return the current task's context, or a default one outside a call."""
    return current_context.get(None) or RequestContext()
