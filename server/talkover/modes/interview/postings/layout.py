"""Splits a pasted job posting into items, for any style of bullets, wrapping and headings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from talkover.modes.interview.postings import lexicon

Section = Literal["requirements", "ignored", "unknown"]
MAX_HEADING_WORDS = 7
MAX_TITLE_WORDS = 12

_BULLET_CHARS = r"•·‣⁃∙\u2190-\u21ff\u25a0-\u27bf\u2b00-\u2bff\uf000-\uf8ff\U0001f300-\U0001faff"
_BULLET = re.compile(
    rf"(?:[{_BULLET_CHARS}]\ufe0f?\s*|(?:[-–—*+>o]|\(?(?:\d{{1,2}}|[a-z])[.)])\s+|-(?=[A-Z]))+"
)
_INLINE_BULLET = re.compile(
    rf" ?[{_BULLET_CHARS}]\ufe0f? ?| (?:[-–—*+]|\d{{1,2}}[.)]) (?=[A-Z\d])| [*+] "
)
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[ei]\.[ge]\.)(?<!\b(?:St|Dr|vs)\.) (?=[A-Z])"
)
_HEADING = f"(?:{lexicon.REQUIREMENT_HEADING.pattern}|{lexicon.IGNORED_HEADING.pattern})"
_HEADING_WITH_COLON = rf"(?i:{_HEADING})(?: #?\d+)?:"
# On the same line as its text, a heading is marked only by its capital letter and the next one.
_HEADING_WITHOUT_COLON = rf"(?i:{_HEADING}(?: (?:and|&) \w+)?)\??(?= [A-Z\d]|$)"
_BOLD_HEADING = re.compile(rf"\*\*((?i:{_HEADING})):?\*\*")
_INLINE_HEADING = re.compile(rf"(?=[A-Z])({_HEADING_WITH_COLON})")
_SINGLE_LINE_HEADING = re.compile(rf"(?=[A-Z])({_HEADING_WITH_COLON}|{_HEADING_WITHOUT_COLON})")
_INCOMPLETE_ENDING = re.compile(r"(?:[,(/&]|\b(?:and|or|of|the|a|an|to|in|with|for|on|our|as))$")
_ITEM_START = re.compile(
    r"(?:Experience|Ability|Able|Strong|Excellent|Good|Knowledge|Must|Advanced|Proven|Proficien\w+|"
    r"Familiar\w*|Attention|Understanding|At|An?|You|We)\b|\d+\+? years"
)


@dataclass(frozen=True)
class Item:
    """The `text` of a sentence or list item, and the kind of `section` that contains it."""

    text: str
    section: Section
    has_bullet: bool


def parse_items(posting: str) -> Iterator[Item]:
    """Yield the sentences and list items of `posting` in order, without its headings."""
    section: Section = "unknown"
    posting = _BOLD_HEADING.sub(r"\1:", posting)
    is_single_line = max(map(len, posting.splitlines()), default=0) > 0.8 * len(posting.strip())
    for line_index, (line, has_bullet) in enumerate(_unwrap_lines(posting)):
        if not has_bullet and (heading_section := _classify_heading(line)):
            section = heading_section
            continue
        for part, is_heading in _split_at_headings(line, is_single_line, line_index == 0):
            if is_heading:
                section = _classify_heading(part.rstrip(":") + ":") or section
                continue
            for sentence in _SENTENCE_END.split(part.strip()):
                if sentence.endswith(":") and lexicon.IGNORED_HEADING.search(sentence[-30:]):
                    section = "ignored"
                    continue
                texts = _split_unmarked_list(sentence) if is_single_line else [sentence]
                yield from (Item(text, section, has_bullet) for text in texts if text)
                if sentence.endswith(":") and lexicon.REQUIREMENT_HEADING.search(sentence):
                    section = "requirements"


def extract_title(posting: str) -> str:
    """Return the job title in the first line of `posting`, or "" if there is none."""
    first_line = next((line for line in posting.splitlines() if line.strip()), "")
    first_line = re.sub(
        r"(?i)^\W*(?:job title|title|position|role):", "", " ".join(first_line.split())
    )
    title = re.split(
        rf"(?i)[.!:|] | {lexicon.REQUIREMENT_HEADING.pattern}| \*| salary| about | we ", first_line
    )[0]
    title = title.strip("\ufeff#*_=:. ")
    return (
        title[:200]
        if len(title.split()) <= MAX_TITLE_WORDS and not _classify_heading(title)
        else ""
    )


def _split_at_headings(
    line: str, is_single_line: bool, is_first_line: bool
) -> Iterator[tuple[str, bool]]:
    """Yield each part of `line`, and whether that part is a heading."""
    start = 0
    for match in (_SINGLE_LINE_HEADING if is_single_line else _INLINE_HEADING).finditer(line):
        before = line[max(0, match.start() - 30) : match.start()].rstrip()
        is_in_name = (
            match[0].istitle()
            and " " not in match[0]
            and before.split()[-1:] != []
            and (before.split()[-1].istitle() and before[-1].isalpha())
        )
        is_in_title = is_first_line and not before.strip("# ")  # "Benefits Manager"
        if match[0].endswith(":") or not (
            _INCOMPLETE_ENDING.search(before) or is_in_name or is_in_title
        ):
            yield from ((line[start : match.start()], False), (match[0], True))
            start = match.end()
    yield line[start:], False


def _split_unmarked_list(text: str) -> Iterator[str]:
    """Yield the items of `text`, a list without bullets or line breaks."""
    words, start = text.split(), 0
    for index in range(1, len(words) - 1):
        previous_word, word, next_word = words[index - 1 : index + 2]
        if (
            word[0].isupper()
            and next_word.islower()
            and not (lexicon.get_base_verb(word) and next_word in ("to", "of"))
            and not _INCOMPLETE_ENDING.search(previous_word)
            and _starts_item(word)
        ):
            yield " ".join(words[start:index])
            start = index
    yield " ".join(words[start:])


def _classify_heading(line: str) -> Section | None:
    """Return the section that `line` starts, or None if it is not a heading."""
    if len(line) > 20 * MAX_HEADING_WORDS:
        return None
    text = re.sub(r"^\W+|[^\w)]+$", "", line)
    words = text.split()
    has_markup = line.rstrip("*_ ").endswith(":") or line.startswith(("#", "**"))
    if not 0 < len(words) <= MAX_HEADING_WORDS or ": " in text or line.endswith("."):
        return None
    section_patterns: tuple[tuple[Section, re.Pattern[str]], ...] = (
        ("ignored", lexicon.IGNORED_HEADING),
        ("requirements", lexicon.REQUIREMENT_HEADING),
    )
    for section, pattern in section_patterns:
        match = pattern.search(text)
        remainder = re.sub(rf"(?i){_HEADING}|\b(?:and|our|the|your|key|us)\b", "", text)
        is_open_ended = match and re.match(r"(?i)about|why|life at", match[0]) and not match.start()
        if match and (
            has_markup or text.isupper() or is_open_ended or not re.search(r"\w", remainder)
        ):
            return section
    return None


def _unwrap_lines(posting: str) -> Iterator[tuple[str, bool]]:
    """Yield each paragraph or list item of `posting`, and whether it had a bullet."""
    lines = [" ".join(line.split()) for line in posting.lstrip("\ufeff").splitlines()]
    wrapped_lengths = [
        len(line)
        for line, next_line in pairwise(lines)
        if len(line) > 40 and next_line[:1].islower()
    ]
    wrap_width = max(wrapped_lengths, default=0)  # 0 if the text is not hard-wrapped
    paragraphs: list[str] = []
    for previous_line, line in zip(["", *lines], lines, strict=False):
        if previous_line and line and _is_continuation(previous_line, line, wrap_width):
            paragraphs[-1] += f" {line}"
        elif line:
            paragraphs.append(line)
    for line in paragraphs:
        bullet = _BULLET.match(line)
        parts = _INLINE_BULLET.split(line := line[bullet.end() if bullet else 0 :])
        if len(parts) < 3 and not re.search(f"[{_BULLET_CHARS}]", line):  # a dash, not a list
            parts = [line]
        yield from ((part, bool(bullet or index)) for index, part in enumerate(parts) if part)


def _is_continuation(previous_line: str, line: str, wrap_width: int) -> bool:
    if (
        _BULLET.match(line)
        or _classify_heading(previous_line)
        or (line[0].isupper() and _classify_heading(line))
    ):
        return False
    # A line was wrapped if the next word would have exceeded `wrap_width`.
    is_full = 0 < wrap_width <= 130 and len(previous_line) + len(line.split()[0]) >= wrap_width - 3
    is_incomplete = _INCOMPLETE_ENDING.search(previous_line[-8:])
    starts_sentence = line[0].isupper() and (previous_line[-1] in ".:!?" or _starts_item(line))
    return bool(is_incomplete) or (
        not starts_sentence and (is_full or (line[0].islower() and len(previous_line) > 40))
    )


def _starts_item(line: str) -> bool:
    word = line.split()[0]
    return bool(_ITEM_START.match(line) or lexicon.get_base_verb(word) or lexicon.is_gerund(word))
