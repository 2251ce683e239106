"""Sentence splitting of a token stream for speech synthesis, with an early first clause."""

import re
from collections.abc import Iterator

from talkover.text.language import Language
from talkover.text.normalization import HiddenBlockFilter, normalize_word

# The word count from which the nth phrase of a reply may end before one of `Language.joints`. Each
# phrase plays for longer than the next takes to synthesize, so only the first adds latency.
MIN_EARLY_PHRASE_WORDS = (3, 8)
LONG_PHRASE_WORDS = 30
MAX_WORD_CHARS = 2000  # well above the length of a URL

_WORD = re.compile(r"(\S+)(\s+)(?=(\S))")
_SENTENCE_END = re.compile(r"[.!?…。！？][\"'”’»)]*$")
_ABBREVIATION = re.compile(r"\(?(?:[^\W\d]\.)+")
_BULLETS = ("-", "+", "–")


def ends_sentence(text: str) -> bool:
    """Return whether `text` ends with sentence-final punctuation."""
    return _SENTENCE_END.search(text) is not None


class SentenceSplitter:
    """Splits one reply in `language` into normalized phrases."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._block_filter = HiddenBlockFilter()
        self._tail = ""
        self._words: list[str] = []
        self._phrase_count = 0
        self._is_line_start = True

    def feed(self, token: str) -> list[str]:
        """Return the phrases that `token` completes."""
        self._tail = (self._tail + self._block_filter.feed(token)).lstrip()
        phrases: list[str] = []
        offset = 0
        # A word is processed once the next has begun: "3." may yet become "3.50".
        while word := _WORD.match(self._tail, offset):
            phrases += self._add_word(word[1], "\n" in word[2], word[3])
            offset = word.end()
        self._tail = self._tail[offset:]
        if len(self._tail) > MAX_WORD_CHARS:
            phrases += self.flush()
        return phrases

    def flush(self) -> list[str]:
        """Return the remaining phrases, at the end of the text."""
        tail, self._tail = self._tail.strip(), ""
        return [
            *self._add_word(tail[:MAX_WORD_CHARS], ends_line=False, next_character=""),
            *self._emit_phrase(),
        ]

    def _add_word(self, raw_word: str, ends_line: bool, next_character: str) -> Iterator[str]:
        is_line_start, self._is_line_start = self._is_line_start, ends_line
        if (
            raw_word == "*"
            and self._words
            and self._words[-1].isdigit()
            and next_character.isdigit()
        ):
            raw_word = "×"
        word = normalize_word(raw_word[:MAX_WORD_CHARS], self._language.dot).strip()
        if is_line_start and word in _BULLETS:
            word = ""
        is_early = self._phrase_count < len(MIN_EARLY_PHRASE_WORDS)
        min_word_count = (
            MIN_EARLY_PHRASE_WORDS[self._phrase_count] if is_early else LONG_PHRASE_WORDS
        )
        if (
            len(self._words) >= min_word_count
            and word in self._language.joints
            and self._can_split()
        ):
            yield from self._emit_phrase()
            is_early = False
        if word and self._words and re.fullmatch(r"[.,;:!?]+", word):
            self._words[-1] += word
        elif word:
            self._words.append(word)
        ends_clause = word.endswith((",", ";", ":", "—")) and not next_character.isdigit()
        if (
            ends_line
            or self._ends_sentence(word, next_character, is_line_start)
            or (ends_clause and (is_early or len(self._words) >= LONG_PHRASE_WORDS // 2))
            or (len(self._words) >= 2 * min_word_count + 2 and self._can_split())
            or len(self._words) >= 3 * LONG_PHRASE_WORDS
        ):
            yield from self._emit_phrase()

    def _can_split(self) -> bool:
        """Whether a phrase may end after the last word."""
        last_word = self._words[-1]
        needs_next_word = (
            last_word in self._language.dangling or last_word in self._language.leading_on
        )
        return last_word.isalpha() and last_word.islower() and not needs_next_word

    def _ends_sentence(self, word: str, next_character: str, is_line_start: bool) -> bool:
        if not ends_sentence(word):
            return False
        if not word.endswith("."):
            return True
        is_ordinal = (
            word[:-1].isdigit()
            and len(word) <= 3
            and (is_line_start or self._language.dotted_ordinals)
        )
        return not (
            is_ordinal
            or next_character.islower()
            or (word.lower() == "no." and next_character.isdigit())
            or _ABBREVIATION.fullmatch(word)
            or word[:-1].lower().lstrip('("“') in self._language.titles
        )

    def _emit_phrase(self) -> Iterator[str]:
        phrase, self._words = " ".join(self._words), []
        if any(character.isalnum() for character in phrase):
            self._phrase_count += 1
            yield phrase
