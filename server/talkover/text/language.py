"""Phrase matching, and the per-language data that is loaded from `languages/`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from talkover.text.recording_requests import RecordingRequestGrammar


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation."""
    return re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'"))


def normalize_words(text: str) -> str:
    """Return the words of `text` with repeated letters collapsed, so "Hmmm" equals "hm"."""
    return re.sub(r"(\D)\1+", r"\1", " ".join(split_words(text)))


class Phrases:
    """Matches `phrases` as whole words, ignoring case and punctuation."""

    def __init__(self, phrases: Sequence[str]) -> None:
        self.words = frozenset(split_words(" ".join(phrases)))
        longest_first = sorted(
            {normalize_words(phrase) for phrase in phrases}, key=len, reverse=True
        )
        self.pattern = rf"(?<![^ ])(?:{'|'.join(map(re.escape, longest_first))})(?![^ ])"

    def search(self, text: str) -> bool:
        """Return whether `text` contains one of the phrases."""
        return re.search(self.pattern, normalize_words(text)) is not None

    def remove_from(self, text: str) -> str:
        """Return the normalized words of `text` that are in no phrase."""
        return " ".join(re.sub(self.pattern, "", normalize_words(text)).split())

    def match_start(self, text: str) -> bool:
        """Return whether `text` starts with one of the phrases."""
        return re.match(self.pattern, normalize_words(text)) is not None

    def match_end(self, text: str) -> bool:
        """Return whether `text` ends with one of the phrases."""
        return re.search(self.pattern + "$", normalize_words(text)) is not None


@dataclass(frozen=True, eq=False)
class Language:
    """The data of one language. `languages/en.toml` documents each field."""

    code: str
    name: str
    voices: Sequence[str]
    prompt: str
    bridge: str
    check_in: str
    recording_stopped: str
    greeting: str
    recorded: str
    consent: str
    preview: str
    panel_opening: str
    dot: str
    dotted_ordinals: bool
    digit_names: str

    noises: Phrases
    acknowledgements: Phrases
    go_on: Phrases
    wait: Phrases
    stop: Phrases
    courtesies: Phrases
    goodbyes: Phrases
    subject_changes: Phrases
    corrections: Phrases
    requests: Phrases
    greetings: Phrases
    introductions: Phrases
    padding: Phrases
    script_commands: Mapping[str, Phrases]
    secret_names: Phrases
    stop_recording: RecordingRequestGrammar

    dangling: frozenset[str]
    leading_on: frozenset[str]
    numbers: frozenset[str]
    joints: frozenset[str]
    titles: frozenset[str]

    @cached_property
    def greeting_pattern(self) -> re.Pattern[str]:
        """Matches a greeting or an introduction with nothing after it."""
        greeting = rf"(?:{self.greetings.pattern}(?: \S+)? ?){{1,2}}"
        return re.compile(rf"{greeting}|(?:{greeting})?{self.introductions.pattern}(?: \S+){{1,2}}")
