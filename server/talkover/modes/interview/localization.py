"""The interviewer's reply templates and phrase lists for each language, from `locales/`."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from talkover.errors import report_key_errors
from talkover.languages import load_language
from talkover.text.language import Phrases, split_words
from talkover.turns.intents import SCRIPTED_QUESTION, Intent, IntentClassifier
from talkover.turns.phrase_classifier import get_intent_classifier

MIN_ANSWER_CONTENT_WORDS = 4  # with this many besides a command, a message is also an answer


@dataclass(frozen=True, eq=False)
class Locale:
    """The templates and word lists of one language. `locales/en.toml` documents them."""

    stemmer: str
    templates: Mapping[str, str]
    acknowledgments: Sequence[str]
    intents: IntentClassifier
    vague_phrases: Phrases
    unsure_phrases: Phrases
    first_person_phrases: Phrases
    outcome_phrases: Phrases
    stop_words: frozenset[str]

    def is_answer(self, text: str) -> bool:
        """Return whether `text` has content besides a command such as "skip"."""
        if (intent := self.intents.classify(text, SCRIPTED_QUESTION)) is Intent.ANSWER:
            return True
        remainder = self.intents.remove_command(text, intent)
        return len(self.get_content_words(remainder)) >= MIN_ANSWER_CONTENT_WORDS

    def get_content_words(self, text: str) -> list[str]:
        """Return the normalized words of `text` that are content words, in order."""
        return [word for word in split_words(text) if self.is_content_word(word)]

    def is_content_word(self, word: str) -> bool:
        """Return whether the normalized `word` is not a stop word, a negation or one character."""
        return len(word) > 1 and word.partition("'")[0] not in self.stop_words and "n't" not in word


@cache
def load_locale(code: str) -> Locale:
    """Return the cached locale for the language `code`, such as "en"."""
    data = tomllib.loads(files(__package__).joinpath(f"locales/{code}.toml").read_text("utf-8"))
    with report_key_errors(f"locales/{code}.toml"):
        phrases = {name: Phrases(text.split(",")) for name, text in data.pop("phrases").items()}
        stop_words = phrases["vague"].words.union(data.pop("stop_words").split())
        data |= {f"{name}_phrases": value for name, value in phrases.items()}
        intents = get_intent_classifier(load_language(code))
        return Locale(**data, intents=intents, stop_words=stop_words)
