"""Recognize a caller's request to stop recording, by a grammar from `languages/`."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import accumulate

MAX_TEXT_CHARS = 12_000  # more than the longest spoken turn
MAX_REQUEST_WORDS = 20
MAX_CONTEXT_WORDS = 24
MAX_CANDIDATES = 24  # bounds the time per text; a text with more counts as a request
MAX_TAIL_WORDS = 5  # an object that comes later belongs to another verb

_SENTENCE_BOUNDARY = re.compile(r"[.!?;…\n]+")
_CLAUSE_BOUNDARY = re.compile(r"[,:—–]| - ")


class RequestMatch(Enum):
    """How much of a text is a request to stop recording."""

    NONE = auto()
    PARTIAL = auto()
    """The text contains a request and something else."""
    FULL = auto()
    """The text is a request, with at most fillers and interjections."""


def _normalize_text(text: str) -> str:
    """Return the words of `text` in lower case, each followed by one space."""
    words = re.findall(r"\w+", unicodedata.normalize("NFKC", text.casefold()))
    return "".join(f"{word} " for word in words)


def _make_accent_optional(letter: str) -> str:
    base = unicodedata.normalize("NFD", letter)[0]
    return letter if base == letter else f"[{letter}{base}]"


def _expand_rule(name: str, rules: Mapping[str, str]) -> str:
    """Translate the rule `name` into a regular expression over normalized text."""

    def translate_token(token: re.Match[str]) -> str:
        if token["rule"]:
            return _expand_rule(token["rule"], rules)
        if token["word"]:
            word = "".join(map(_make_accent_optional, _normalize_text(token["word"])))
            return f"(?:{word.rstrip().replace(' ', ' ?')} )"  # an apostrophe is optional too
        return {"(": "(?:", "!(": "(?!", ".": r"(?:\w+ )"}.get(token[0], "")

    tokens = r"<(?P<rule>\w+)>|(?P<word>\w[\w'-]*)|!?\(|\.|\s+"
    return f"(?:{re.sub(tokens, translate_token, rules[name])})"


class _Sentence:
    """The words of `text` that are not fillers, and the indexes at which its clauses begin."""

    def __init__(self, text: str, rules: Mapping[str, re.Pattern[str]]) -> None:
        parts = [_normalize_text(part) for part in _CLAUSE_BOUNDARY.split(text)]
        self._text = "".join(parts)
        self._tokens = [token for token in rules["token"].finditer(self._text) if token["word"]]
        self.words = [token[0] for token in self._tokens]
        offsets = [token.start() for token in self._tokens]

        def to_indexes(starts: Iterable[int]) -> set[int]:
            return {bisect_left(offsets, start) for start in starts}

        def find_rule(name: str) -> set[int]:
            return to_indexes(match.start() for match in rules[name].finditer(self._text))

        self.boundaries = to_indexes([0, *accumulate(map(len, parts))]) | find_rule("joiner")
        """The clause starts that punctuation or a joiner marks. The others are only inferred."""
        self._clause_starts = sorted(self.boundaries | find_rule("opener"))

    def get_text(self, start: int, end: int) -> str:
        return "".join(self.words[max(0, start) : end])

    def get_text_with_fillers(self, start: int, end: int) -> str:
        start_offset = self._tokens[start - 1].end() if start else 0
        end_offset = self._tokens[end].start() if end < len(self._tokens) else None
        return self._text[start_offset:end_offset]

    def find_clause_start(self, index: int) -> int:
        """Return the last clause start at or before `index`."""
        return self._clause_starts[bisect_right(self._clause_starts, index) - 1]

    def find_clause_end(self, index: int) -> int:
        """Return the first clause start at or after `index`, or the word count."""
        return self._clause_starts[bisect_left(self._clause_starts, min(index, len(self.words)))]


class RecordingRequestGrammar:
    """A matcher compiled from `rules`. `languages/en.toml` documents them and their syntax."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        interjection = f"(?:{_expand_rule('interjection', rules)}|{_expand_rule('joiner', rules)})"
        templates = {
            "{}": ("request", "fragment", "excluded_tail"),
            r"\b{}": (
                *("keyword", "joiner", "opener", "other_object", "anaphoric"),
                *("quoting", "direct", "conversational", "narrative"),
            ),
            r"\b{}$": ("embedding", "subject"),
            rf"\b{{}}{interjection}*$": ("reporting",),
        }
        self._rules = {
            name: re.compile(template.format(_expand_rule(name, rules)))
            for template, names in templates.items()
            for name in names
        }
        gap = rf"(?:\w+ ){{0,2}}(?:{interjection}|{_expand_rule('filler', rules)}){{0,4}}"
        self._rules["antecedent"] = re.compile(
            rf"\b{_expand_rule('antecedent', rules)}{gap}{_expand_rule('anaphoric', rules)}"
        )
        self._rules["token"] = re.compile(rf"{_expand_rule('filler', rules)}|(?P<word>\w+ )")
        self._interjections = re.compile(f"{interjection}*")

    def match_text(self, text: str) -> RequestMatch:
        """Return how much of `text`, a complete turn, asks to stop recording."""
        text = text[-MAX_TEXT_CHARS:]
        if not self._has_match("keyword", words := _normalize_text(text)):
            return RequestMatch.NONE
        has_antecedent = self._has_match("antecedent", words) and not self._has_match(
            "other_object", words
        )
        rules = ("request", "fragment", "anaphoric") if has_antecedent else ("request", "fragment")
        prefilters = ("keyword", "anaphoric") if has_antecedent else ("keyword",)
        has_request = has_other_content = False
        candidate_count = 0
        for part in _SENTENCE_BOUNDARY.split(text):
            words = _normalize_text(part)
            if has_other_content and not any(self._has_match(rule, words) for rule in prefilters):
                continue
            sentence, consumed = _Sentence(part, self._rules), 0
            for start in self._find_candidates(sentence, rules):
                candidate_count += 1
                if start >= consumed and (end := self._find_request_end(sentence, start, rules)):
                    has_other_content |= self._has_content(sentence.get_text(consumed, start))
                    has_request, consumed = True, end
                if candidate_count > MAX_CANDIDATES:
                    return RequestMatch.PARTIAL
            has_other_content |= self._has_content("".join(sentence.words[consumed:]))
        if not has_request:
            return RequestMatch.NONE
        return RequestMatch.PARTIAL if has_other_content else RequestMatch.FULL

    def match_caption(self, caption: str) -> RequestMatch:
        """Match `caption`, an utterance in progress, without its possibly incomplete sentence."""
        sentences = [part for part in _SENTENCE_BOUNDARY.split(caption) if part.strip()]
        return self.match_text(".".join(sentences[:-1]))

    def _find_candidates(self, sentence: _Sentence, rules: Sequence[str]) -> Iterator[int]:
        """Yield each index at which a match of one of `rules` begins, whatever its context."""
        for start in range(len(sentence.words)):
            window = sentence.get_text(start, start + MAX_REQUEST_WORDS)
            if any(self._rules[rule].match(window) for rule in rules):
                yield start

    def _find_request_end(
        self, sentence: _Sentence, start: int, rules: Sequence[str]
    ) -> int | None:
        """Return the end index of the request to the agent that begins at `start`, if any."""
        match_end = None
        for end in range(start + 1, min(start + MAX_REQUEST_WORDS, len(sentence.words)) + 1):
            text = sentence.get_text(start, end)
            if any(
                self._rules[rule].fullmatch(text) and self._fits_clause(rule, sentence, start, end)
                for rule in rules
            ):
                match_end = end
                if end in sentence.boundaries:  # otherwise the longest match wins
                    break
        if match_end is None or self._has_other_object(sentence, start, match_end):
            return None
        return None if self._is_indirect(sentence, start, match_end) else match_end

    def _fits_clause(self, rule: str, sentence: _Sentence, start: int, end: int) -> bool:
        """Whether the rest of the clause is allowed around a match of `rule`."""
        if rule == "request":
            return True
        prefix = sentence.get_text(sentence.find_clause_start(start), start)
        tail = sentence.get_text(end, sentence.find_clause_end(end))
        return not (self._has_content(tail) or (rule == "fragment" and self._has_content(prefix)))

    def _has_other_object(self, sentence: _Sentence, start: int, end: int) -> bool:
        """Whether the request, with the rest of its clause, is not about this call's recording."""
        tail_end = min(sentence.find_clause_end(end), end + MAX_TAIL_WORDS)
        is_excluded = self._rules["excluded_tail"].match(sentence.get_text(end - 1, tail_end))
        return bool(is_excluded) or self._has_match(
            "other_object", sentence.get_text(start, tail_end)
        )

    def _is_indirect(self, sentence: _Sentence, start: int, end: int) -> bool:
        """Whether the request is quoted, reported, part of a statement or a narrative step."""
        context_start, clause_start = start - MAX_CONTEXT_WORDS, sentence.find_clause_start(start)
        context = sentence.get_text(context_start, start)
        is_clause_initial = not self._has_content(sentence.get_text(clause_start, start))
        before = sentence.get_text(context_start, clause_start) if is_clause_initial else context
        after = sentence.get_text(end, sentence.find_clause_end(end + 1))
        if self._has_match("reporting", after) and not self._has_match("direct", after):
            return True
        if not self._has_content(before):
            return False
        if self._has_match("quoting", context) or self._has_match("reporting", before):
            return True
        has_boundary = is_clause_initial and clause_start in sentence.boundaries
        if not has_boundary and self._has_match("embedding", before):
            return True
        if not is_clause_initial and self._has_match("subject", before):
            return True
        is_direct = self._has_match("direct", sentence.get_text_with_fillers(start, end))
        if is_direct or self._has_match("conversational", context):
            return False
        return not is_clause_initial or self._has_match("narrative", context)

    def _has_match(self, rule: str, text: str) -> bool:
        return self._rules[rule].search(text) is not None

    def _has_content(self, text: str) -> bool:
        return text.count(" ") > MAX_REQUEST_WORDS or not self._interjections.fullmatch(text)
