"""Tool calls in vendors' APIs: assembly from stream deltas, and their IDs in prompts."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from talkover.chat.prompt import ChatMessage, ToolCall

GENERATED_ID_LENGTH = 9  # of letters and digits: the only format that the strictest servers accept


@dataclass
class PartialToolCall:
    """A tool call whose JSON `arguments` are still being streamed."""

    id: str = ""
    name: str = ""
    arguments: str = ""

    def parse(self) -> ToolCall:
        """Return the complete call, or raise `ValueError` if `arguments` is not a JSON object."""
        arguments = json.loads(self.arguments or "{}")
        if not isinstance(arguments, dict):
            raise ValueError("The arguments of a tool call must be a JSON object.")
        return ToolCall(self.name, arguments, self.id)


def assign_call_ids(
    messages: Sequence[ChatMessage], is_valid_id: Callable[[str], object]
) -> Iterator[ChatMessage]:
    """Yield `messages`, with a `call_id` in each tool message that is unique in the prompt.

    An ID is kept unless it is missing, repeated, or rejected by `is_valid_id`, as another vendor's
    may be after a failover. Its replacement is a hash, so that it is the same in the next prompt
    and the vendor's prompt cache stays valid.
    """
    used_ids: set[str] = set()
    for message in messages:
        if message["role"] != "tool":
            yield message
            continue
        call_id = message.get("call_id", "")
        if not (call_id and is_valid_id(call_id)):
            call_id = _hash_call_id(call_id)
        while call_id in used_ids:
            call_id = _hash_call_id(call_id)
        used_ids.add(call_id)
        yield {**message, "call_id": call_id}


def _hash_call_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:GENERATED_ID_LENGTH]
