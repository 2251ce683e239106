"""Export formats of a conversation. Transcript text is escaped, and never becomes markup."""

import html

from talkover.analysis.formatting import escape_markdown, format_timestamp
from talkover.chat.items import USER
from talkover.http.records import ConversationRecord

DEFAULT_CUE_MS = 1000  # for a typed message, which has no duration


def format_markdown(record: ConversationRecord) -> str:
    """Return the transcript of `record` as Markdown."""
    lines = [
        f"# {escape_markdown(record.topic or 'Conversation')}",
        f"{record.started_at:%Y-%m-%d %H:%M} UTC",
    ]
    for message in record.messages:
        suffix = " *(interrupted)*" if message.interrupted else ""
        name, text = (
            escape_markdown(_get_display_name(message.speaker)),
            escape_markdown(message.text),
        )
        lines.append(f"**{name}** ({format_timestamp(message.start_ms)[:-4]}): {text}{suffix}")
    return "\n\n".join(lines) + "\n"


def format_vtt(record: ConversationRecord) -> str:
    """Return the transcript of `record` as WebVTT, with a cue for each message."""
    cues = ["WEBVTT"]
    for message in sorted(record.messages, key=lambda message: message.start_ms):
        end_ms = (
            message.end_ms
            if message.end_ms > message.start_ms
            else message.start_ms + DEFAULT_CUE_MS
        )
        name, text = (
            html.escape(" ".join(t.split()), False)
            for t in (_get_display_name(message.speaker), message.text)
        )
        cues.append(
            f"{format_timestamp(message.start_ms)} --> {format_timestamp(end_ms)}\n<v {name}>{text}"
        )
    return "\n\n".join(cues) + "\n"


def format_json(record: ConversationRecord) -> str:
    """Return all of `record` as indented JSON."""
    return record.model_dump_json(indent=2)


def _get_display_name(speaker: str) -> str:
    return "You" if speaker == USER else speaker
