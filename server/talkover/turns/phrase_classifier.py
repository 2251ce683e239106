"""An `IntentClassifier` that matches a language's phrase lists."""

import re
from functools import cache, lru_cache
from itertools import islice

from talkover.text.language import Language, normalize_words, split_words
from talkover.text.recording_requests import RequestMatch
from talkover.turns.intents import NO_CONTEXT, Intent, IntentClassifier, IntentContext

CACHE_SIZE = 256
MAX_FIXED_PHRASE_WORDS = 12  # distinct words; a longer utterance has content of its own
MAX_GOODBYE_WORDS = 4
MAX_COMMAND_WORDS = 16  # in a longer turn, only the last clause can be a command
MAX_COMMAND_SCAN_CHARS = 400  # from the end of a turn
STEM_LENGTH = 4  # shorter words seldom name a topic
SCRIPT_COMMANDS = {
    "stop": Intent.GOODBYE,
    "skip": Intent.SKIP,
    "repeat": Intent.REPEAT,
    "wait": Intent.WAIT,
}


class PhraseClassifier:
    """Implements `IntentClassifier` for `language`."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._fixed_phrases = {  # in order of precedence: "okay, stop" is a stop
            Intent.STOP: language.stop.pattern,
            Intent.WAIT: language.wait.pattern,
            Intent.RESUME: language.go_on.pattern,
            Intent.BACKCHANNEL: language.acknowledgements.pattern,
            Intent.NOISE: language.noises.pattern,
            Intent.ANSWER: language.courtesies.pattern,
        }
        self._commands = {
            intent: language.script_commands[name] for name, intent in SCRIPT_COMMANDS.items()
        }
        self._classify_cached = lru_cache(CACHE_SIZE)(self._classify)

    def classify(self, text: str, context: IntentContext = NO_CONTEXT) -> Intent:
        """Return the intent of `text` in `context`."""
        return self._classify_cached(text, context)

    def remove_command(self, text: str, intent: Intent) -> str:
        """Return the words of `text` that are not in the phrases for `intent`."""
        return self._commands[intent].remove_from(text)

    def match_recording_request(self, text: str, is_partial: bool = False) -> RequestMatch:
        """Return how much of `text`, a caption if `is_partial`, asks to stop recording."""
        grammar = self._language.stop_recording
        return grammar.match_caption(text) if is_partial else grammar.match_text(text)

    def _classify(self, text: str, context: IntentContext) -> Intent:
        if context.scripted_question:
            return self._match_script_command(text)
        intent = self._match_fixed_phrases(text)
        if intent in (Intent.BACKCHANNEL, Intent.RESUME) and context.expects_answer:
            return Intent.ANSWER
        if intent is not Intent.ANSWER:
            return intent
        if self._is_goodbye(text):
            return Intent.GOODBYE
        if context.interrupted_topic and self._language.corrections.match_start(text):
            return Intent.CORRECTION
        if context.interrupted_topic and self._changes_topic(text, context.interrupted_topic):
            return Intent.NEW_TOPIC
        return Intent.ANSWER

    def _match_fixed_phrases(self, text: str) -> Intent:
        """Return the intent of an utterance that consists only of listed phrases."""
        remainder, matches = normalize_words(text), set()
        if len(set(remainder.split())) > MAX_FIXED_PHRASE_WORDS:
            return Intent.ANSWER
        for intent, pattern in self._fixed_phrases.items():
            remainder, match_count = re.subn(pattern, "", remainder)
            if match_count:
                matches.add(intent)
        if remainder.strip():
            return Intent.ANSWER
        if {Intent.RESUME, Intent.STOP} <= matches:  # "never mind, go on"
            return Intent.RESUME if self._language.go_on.match_end(text) else Intent.STOP
        if Intent.ANSWER in matches and not matches & {Intent.STOP, Intent.WAIT, Intent.RESUME}:
            return Intent.ANSWER  # "sorry?" and "okay, no" are not backchannels
        return next((intent for intent in self._fixed_phrases if intent in matches), Intent.NOISE)

    def _match_script_command(self, text: str) -> Intent:
        """Only a clause with nothing else is a command: "I had to skip that step" is an answer."""
        padding, tail = self._language.padding, text[-MAX_COMMAND_SCAN_CHARS:]
        is_short = tail == text and len(text.split()) <= MAX_COMMAND_WORDS
        reversed_clauses = dict.fromkeys(reversed(re.split(r"[.,;!?…—]+", tail)))
        clauses = filter(padding.remove_from, reversed_clauses)
        for clause in islice(clauses, MAX_COMMAND_WORDS if is_short else 1):
            for intent, phrases in self._commands.items():
                if phrases.search(clause) and not padding.remove_from(phrases.remove_from(clause)):
                    return intent
        return Intent.ANSWER

    def _is_goodbye(self, text: str) -> bool:
        """Only a short last clause counts: "tell me how the French say goodbye" does not."""
        clause = re.split(r"[.,;!?] ", text)[-1]
        is_short = len(split_words(clause)) <= MAX_GOODBYE_WORDS
        return is_short and self._language.goodbyes.match_end(clause) and not clause.endswith("?")

    def _changes_topic(self, text: str, topic: str) -> bool:
        if self._language.subject_changes.search(text):
            return True
        is_request = self._language.requests.search(text)
        return is_request and not self._get_stems(text) & self._get_stems(topic)

    def _get_stems(self, text: str) -> set[str]:
        language = self._language
        words = set(split_words(text)).difference(
            language.dangling, language.leading_on, language.joints, language.requests.words
        )
        return {word[:STEM_LENGTH] for word in words if len(word) >= STEM_LENGTH}


@cache
def get_intent_classifier(language: Language) -> IntentClassifier:
    """Return the classifier that calls in `language` share."""
    return PhraseClassifier(language)
