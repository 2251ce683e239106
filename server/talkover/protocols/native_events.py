"""The native protocol's server events: the JSON form of each call event."""

from typing import Any

from talkover.chat.serialization import serialize_message
from talkover.session.events import (
    AgentSpeakingChanged,
    CallEnded,
    CallEvent,
    CallStarted,
    CaptionUpdated,
    ErrorReported,
    RecordingStopped,
    StatusChanged,
    TurnMeasured,
)


def serialize_event(event: CallEvent) -> dict[str, Any] | None:
    """Return the JSON fields of `event`, or None if it is audio or is not sent to clients."""
    match event:
        case CaptionUpdated(message, is_final):
            return {"type": "transcript:update", **serialize_message(message), "final": is_final}
        case StatusChanged(status):
            return {"type": "status:update", "status": status}
        case AgentSpeakingChanged(speaker, is_speaking):
            return {"type": "agent:speaking", "speaker": speaker, "speaking": is_speaking}
        case TurnMeasured():
            return {
                "type": "turn:metrics",
                "id": event.message_id,
                **event.latencies_ms,
                "drafts": event.draft_count,
                "drafts_used": event.used_draft_count,
            }
        case ErrorReported(code, text):
            return {"type": "error", "code": code, "message": text}
        case RecordingStopped():
            return {"type": "recording:update", "recording": False}
        case CallStarted():
            return {
                "type": "conversation:started",
                "conversation_id": event.conversation_id,
                "call_id": event.call_id,
                "mode": event.mode,
                "speakers": list(event.speakers),
                "agents": [],
                "questions": None,
                "recording": event.is_recording,
                "engines": dict(event.engines),
                "rules": event.rules.model_dump(),
                "resume_token": event.resume_token,
                **event.details,
            }
        case CallEnded(reason):
            return {"type": "conversation:ended", "reason": reason}
    return None
