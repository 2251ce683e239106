"""Addressing: which character a text is directed at, and which characters may speak next.

These rules need no model, and take precedence over the scores of speaker selection.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Literal

from talkover.chat.history import History
from talkover.chat.items import USER
from talkover.text.language import split_words

SelectionRule = Literal["opens", "addressed", "turn"]
"""The rule that selects a speaker without scoring. It is stored as `decided_by`."""

MAX_CONSECUTIVE_TURNS = 2  # by one character, not counting the caller's turns between them
MAX_IDLE_TURNS = 4  # of other characters, after which a character has priority
# The minimum similarity at which a misspelled word matches a name.
MIN_VOCATIVE_SIMILARITY = 0.75  # the word is a clause of its own
MIN_PROPER_NOUN_SIMILARITY = 0.8  # the word is capitalized inside a clause
HOMOPHONE_SIMILARITY = 0.99  # the word starts a clause, so its capital letter is no evidence
MAX_MENTION_SCORE = 2  # a higher score requires an exact name at a clause boundary
TITLES = "dr", "mr", "mrs", "ms", "prof", "professor", "doctor", "captain", "sir", "lady", "the"
_PHONETIC_FOLDING = str.maketrans("ckqyz", "kkkis", "h")


def get_eligible_speakers(
    history: History, names: Sequence[str]
) -> tuple[list[str], SelectionRule | None]:
    """Return the `names` that may speak after `history`, and the rule that selects the first.

    The rule is None if the names must be scored. Apart from the one that a rule selects, the name
    that has been idle longest comes first.
    """
    messages = [message for message in history if message.text]
    speakers = [message.speaker for message in messages if message.speaker != USER]
    idle_turns = {name: [*reversed(speakers), name].index(name) for name in names}
    eligible = [n for n in names if not messages or n != messages[-1].speaker] or list(names)
    eligible.sort(key=lambda name: (name in speakers, -idle_turns[name]))
    if not messages:
        return eligible, "opens"
    last = messages[-1]
    find = find_addressee if last.speaker == USER else find_question_addressee
    if addressee := find(last.text, eligible):
        return sorted(eligible, key=lambda name: name != addressee), "addressed"
    recent_speakers = _get_speakers_since_caller(history)
    preferred = [name for name in eligible if idle_turns[name] >= MAX_IDLE_TURNS] or [
        name
        for name in eligible
        if name not in recent_speakers
        and speakers[-MAX_CONSECUTIVE_TURNS:] != [name] * MAX_CONSECUTIVE_TURNS
    ]
    if len(preferred) > 1:
        return preferred, None
    return preferred + [name for name in eligible if name not in preferred], "turn"


def allows_next_speaker(history: History, names: Sequence[str], speaker: str, reply: str) -> bool:
    """Return whether another of `names` may speak directly after `speaker` says `reply`.

    A question that addresses no character is for the caller. Between two turns of the caller in
    `history`, there are at most as many replies as `names`.
    """
    other_names = [name for name in names if name != speaker]
    asks_caller = "?" in reply and not find_question_addressee(reply, other_names)
    return not asks_caller and len(_get_speakers_since_caller(history)) + 1 < len(names)


def find_question_addressee(text: str, names: Sequence[str]) -> str | None:
    """Return the one of `names` that the last question in `text` addresses directly, if any."""
    questions = re.findall(r"[^.!?]*\?", text)
    return find_addressee(questions[-1], names, accept_mention=False) if questions else None


def find_addressee(text: str, names: Sequence[str], accept_mention: bool = True) -> str | None:
    """Return the one of `names` that `text` addresses, or None.

    "Ada is wrong. What about you, Ben?" addresses Ben. With `accept_mention`, a name also counts
    if it is misspelled, or only mentioned inside a clause.
    """
    matches = (match for name in names for match in _find_name_matches(text, name))
    score, _, name = max(matches, default=(0, 0, None))
    return name if score > (0 if accept_mention else MAX_MENTION_SCORE) else None


def _get_speakers_since_caller(history: History) -> list[str]:
    speakers = (message.speaker for message in reversed(history) if message.text)
    return list(takewhile(lambda speaker: speaker != USER, speakers))


def _find_name_matches(text: str, name: str) -> Iterator[tuple[float, int, str]]:
    """Yield (score, offset, `name`) for each match in `text`. A vocative scores highest."""
    name_parts = [part for part in split_words(name) if part not in TITLES] or split_words(name)
    for match in re.finditer(r"\w+(?:['’]\w+)?", text):
        word, before, after = match[0], text[: match.start()].rstrip(), text[match.end() :].lstrip()
        starts_clause, ends_clause = before[-1:] in ",.!?:;", after[:1] in ",.!?:;"
        similarity = max(_compute_similarity(word.lower(), part) for part in name_parts)
        threshold = HOMOPHONE_SIMILARITY if starts_clause else MIN_PROPER_NOUN_SIMILARITY
        if similarity == 1 and (word[0].isupper() or text.islower() or ends_clause):
            yield 1 + 1.2 * starts_clause + 1.1 * ends_clause, match.start(), name
        elif (similarity >= MIN_VOCATIVE_SIMILARITY and starts_clause and ends_clause) or (
            similarity >= threshold and word.istitle()
        ):
            yield 1 + similarity, match.start(), name


def _compute_similarity(word: str, name: str) -> float:
    """Return a phonetic similarity from 0 to 1, because STT varies spellings: Maia, Viktor."""
    if word == name:
        return 1
    folded_word, folded_name = (
        re.sub(r"(.)\1+", r"\1", text.translate(_PHONETIC_FOLDING)) for text in (word, name)
    )
    return min(HOMOPHONE_SIMILARITY, SequenceMatcher(None, folded_word, folded_name).ratio())
