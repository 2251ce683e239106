"""Theme extraction: the unigrams and bigrams that recur across questions or participants."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache

import snowballstemmer

from talkover.modes.interview.localization import Locale
from talkover.text.language import split_words

MAX_THEMES = 8
BIGRAM_WEIGHT = 1.5  # "invite email" is more specific than "email"


@dataclass
class TermOccurrences[T]:
    """The `spellings` of one term with their counts, and its `evidence` by source."""

    spellings: Counter[str] = field(default_factory=Counter)
    evidence: dict[Hashable, T] = field(default_factory=dict)
    """The evidence of the first occurrence in each source."""

    @property
    def name(self) -> str:
        """The most frequent spelling, capitalized."""
        return self.spellings.most_common(1)[0][0].capitalize()


class TermExtractor:
    """Extracts stemmed terms in the language of `locale`.

    Create one for each job, because its cache of stems is unbounded.
    """

    def __init__(self, locale: Locale) -> None:
        self._locale = locale
        self._stem = cache(snowballstemmer.stemmer(locale.stemmer).stemWord)

    def get_stems(self, text: str) -> set[str]:
        """Return the stems of the content words in `text`."""
        return {self._stem(word) for word in self._locale.get_content_words(text)}

    def extract_terms(self, text: str) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yield (stems, spelling) for each unigram and bigram of content words in `text`."""
        for clause in text.replace(". ", ", ").split(", "):
            previous_word = None
            for word in split_words(clause):
                is_term = self._locale.is_content_word(word) and not word.isdigit()
                if is_term:
                    yield (self._stem(word),), word
                if is_term and previous_word:
                    yield (self._stem(previous_word), self._stem(word)), f"{previous_word} {word}"
                previous_word = word if is_term else None


class ThemeIndex[T]:
    """Maps the terms that `extractor` finds to their sources, with evidence of type `T`."""

    def __init__(self, extractor: TermExtractor) -> None:
        self._extractor = extractor
        self._occurrences = defaultdict[tuple[str, ...], TermOccurrences[T]](TermOccurrences)

    def add_text(self, source: Hashable, text: str, evidence: T) -> None:
        """Index the terms of `text` with `evidence`. `source` is a question or a participant."""
        for stems, spelling in self._extractor.extract_terms(text):
            term = self._occurrences[stems]
            term.spellings[spelling] += 1
            term.evidence.setdefault(source, evidence)

    def find_themes(self) -> list[TermOccurrences[T]]:
        """Return up to `MAX_THEMES` terms with several sources, by descending source count.

        No two of them share a stem, or have the same evidence.
        """
        occurrences = self._occurrences
        recurring_stems = [stems for stems, term in occurrences.items() if len(term.evidence) > 1]
        recurring_stems.sort(
            key=lambda s: -len(occurrences[s].evidence) * BIGRAM_WEIGHT ** (len(s) - 1)
        )
        themes: dict[tuple[str, ...], TermOccurrences[T]] = {}
        for stems in recurring_stems:
            term = occurrences[stems]
            if not any(
                set(stems) & set(theme_stems) or theme.evidence == term.evidence
                for theme_stems, theme in themes.items()
            ):
                themes[stems] = term
            if len(themes) == MAX_THEMES:
                break
        return sorted(themes.values(), key=lambda term: -len(term.evidence))
