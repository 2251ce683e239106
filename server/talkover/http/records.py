"""The API's representation of a stored conversation. Modes add their own fields to it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from talkover.chat.items import ToolCallItem
from talkover.chat.serialization import serialize_message
from talkover.modes.registry import ModeSet
from talkover.store.conversations import Conversation


class Utterance(BaseModel):
    """A message of the transcript."""

    id: int
    speaker: str = Field(description="`user`, or the agent's name")
    text: str = Field(description="For an agent, only the text that was played")
    start_ms: int
    end_ms: int
    interrupted: bool


class ToolCallRecord(BaseModel):
    """One tool execution."""

    call_id: str
    name: str
    arguments: dict[str, Any]
    result: str | None = Field(description="Null until it has finished")
    start_ms: int
    end_ms: int


class EngineUsage(BaseModel):
    """The billable units that were used."""

    audio_seconds: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    characters: int = 0
    cost: float | None = Field(None, description="The total for the engines that have a price")


class Usage(EngineUsage):
    """The usage of all engines, in total and by engine."""

    discarded_drafts: int
    by_engine: dict[str, EngineUsage]


class ConversationRecord(BaseModel):
    """A conversation, with its transcript."""

    # The modes' fields have defaults, and are nevertheless in every response.
    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    id: str
    mode: str
    topic: str
    recorded: bool
    started_at: datetime
    ended_at: datetime | None
    end_reason: str | None = Field(description="As in `conversation:ended`, or `crashed`")
    engines: dict[str, str]
    counts: dict[str, int]
    usage: Usage
    messages: list[Utterance]
    tool_calls: list[ToolCallRecord]


def create_record(
    modes: ModeSet, conversation: Conversation, is_recorded: bool
) -> ConversationRecord:
    """Return the record of `conversation`, with the fields of all `modes`."""
    counts = conversation.counts
    fields = {
        "id": conversation.id,
        "mode": conversation.mode,
        "topic": conversation.topic,
        "recorded": is_recorded,
        "started_at": conversation.started_at,
        "ended_at": conversation.ended_at,
        "end_reason": conversation.end_reason if conversation.ended_at else None,
        "engines": conversation.engines,
        "counts": counts,
        "usage": Usage(
            **dict(_sum_usage(*conversation.usage.values())),
            discarded_drafts=counts.get("drafts", 0) - counts.get("drafts_used", 0),
            by_engine={engine: _sum_usage(usage) for engine, usage in conversation.usage.items()},
        ),
        "messages": [serialize_message(message) for message in conversation.utterances],
        "tool_calls": [vars(i) for i in conversation.messages if isinstance(i, ToolCallItem)],
        **modes.get_mode(conversation.mode).get_record_fields(conversation),
    }
    return modes.extend_model(ConversationRecord).model_validate(fields)


def _sum_usage(*usages: Mapping[str, float]) -> EngineUsage:
    totals = {unit: sum(u.get(unit, 0) for u in usages) for usage in usages for unit in usage}
    return EngineUsage.model_validate(totals | {"audio_seconds": totals.get("audio_ms", 0) / 1000})
