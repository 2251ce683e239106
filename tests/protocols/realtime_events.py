from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

SERVER_EVENT = TypeAdapter(RealtimeServerEvent)


def validate_event(event):
    """Return `event` after validating it against the openai SDK's types, which the SDK skips."""
    SERVER_EVENT.validate_python(event)
    return event
