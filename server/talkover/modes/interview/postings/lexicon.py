"""Patterns and word lists for job postings in English, from `lexicon.toml`."""

import re
import tomllib
from importlib.resources import files

_DATA = tomllib.loads(files(__package__).joinpath("lexicon.toml").read_text("utf-8"))


def _compile_alternatives(key: str) -> re.Pattern[str]:
    patterns = (" ".join(pattern.split()).replace("'", "['’]") for pattern in _DATA[key].split(","))
    return re.compile(rf"(?<![\w-])(?:{'|'.join(patterns)})(?![\w-])", re.IGNORECASE)


REQUIREMENT_HEADING = _compile_alternatives("requirement_headings")
IGNORED_HEADING = _compile_alternatives("ignored_headings")
BOILERPLATE = _compile_alternatives("boilerplate")
POSTING_KEYWORD = _compile_alternatives("posting_keywords")
BEHAVIORAL_KEYWORD = _compile_alternatives("behavioral_keywords")
CREDENTIAL = _compile_alternatives("credentials")
VERBS = frozenset(_DATA["verbs"].split())
NOUN_INDICATORS = frozenset(_DATA["noun_indicators"].split())


def get_base_verb(word: str) -> str | None:
    """Return "manage" if `word` is "manage" or "manages", or None if it is not in `VERBS`."""
    word = word.lower().strip(",;:")
    stems = word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)
    return next((stem for stem in stems if stem in VERBS), None)


def is_gerund(word: str) -> bool:
    """Return whether `word` is the -ing form of one of `VERBS`."""
    word = word.lower().strip(",;:")
    stem = word.removesuffix("ing")
    return stem != word and not VERBS.isdisjoint([stem, f"{stem}e", stem[:-1]])
