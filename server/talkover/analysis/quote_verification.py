"""Detects hallucinated quotes in an LLM's output."""

import re

from talkover.text.language import split_words

QUOTE_MARK = re.compile(r"[\"“”«»„]|(?<!\w)['‘’]|(?<!s)['’](?!\w)")


def has_only_verbatim_quotes(text: str, transcript: str) -> bool:
    """Return whether everything between quotation marks in `text` occurs in `transcript`."""
    normalized = f" {' '.join(split_words(transcript))} " if QUOTE_MARK.search(text) else ""
    quotes = (" ".join(split_words(quote)) for quote in QUOTE_MARK.split(text)[1::2])
    return all(f" {quote} " in normalized for quote in quotes if quote)
