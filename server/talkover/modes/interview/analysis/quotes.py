"""Quote extraction: spans of a message's words, each starting at a known timestamp."""

from collections.abc import Iterator

from pydantic import BaseModel, Field

from talkover.chat.items import Message
from talkover.text.sentences import ends_sentence

MIN_QUOTE_WORDS, MAX_QUOTE_WORDS = 6, 45


class Quote(BaseModel):
    """A span of one message."""

    text: str = Field(description="Verbatim from the transcript")
    message_id: int
    start_ms: int


def extract_quotes(message: Message) -> Iterator[Quote]:
    """Yield consecutive quotes that cover all of `message`."""
    words = message.text.split()
    start_times = {0: message.start_ms} | dict(message.word_times)
    if message.start_ms == message.end_ms:  # typed, so every sentence is at the same time
        start_times |= {
            i + 1: message.start_ms for i, word in enumerate(words) if ends_sentence(word)
        }
    start = 0
    for end in [*sorted(index for index in start_times if 0 < index < len(words)), len(words)]:
        min_word_count = MIN_QUOTE_WORDS if ends_sentence(words[end - 1]) else MAX_QUOTE_WORDS // 2
        if end - start >= min_word_count or end == len(words):
            text = " ".join(words[start:end])
            yield Quote(text=text, message_id=message.id, start_ms=start_times[start])
            start = end
