import pytest

from talkover import languages
from talkover.errors import SetupError
from talkover.languages import load_language
from talkover.turns.intents import (
    EXPECTING_ANSWER,
    NO_CONTEXT,
    SCRIPTED_QUESTION,
    Intent,
    IntentContext,
)
from talkover.turns.phrase_classifier import get_intent_classifier


@pytest.mark.parametrize(
    ("code", "text", "intent"),
    [
        ("en", "Mm-hmmm.", Intent.BACKCHANNEL),
        ("en", "YES, okay", Intent.BACKCHANNEL),
        ("en", "Okay, stop please.", Intent.STOP),
        ("en", "Wait, listen", Intent.WAIT),
        ("en", "Never mind, go on.", Intent.RESUME),
        ("en", "Ha ha ha!", Intent.NOISE),
        ("en", "No.", Intent.ANSWER),
        ("en", "Okay, but why?", Intent.ANSWER),
        ("en", "Where is the bus stop?", Intent.ANSWER),
        ("de", "Ja, genau.", Intent.BACKCHANNEL),
        ("es", "Vale.", Intent.BACKCHANNEL),
        ("fr", "D’accord.", Intent.BACKCHANNEL),
    ],
)
def test_fixed_phrases_are_classified_in_each_language(code, text, intent):
    assert get_intent_classifier(load_language(code)).classify(text) is intent


INTERRUPTED = IntentContext(interrupted_topic="Describe bees. Bees live in hives.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # No context, expecting an answer, a scripted question, an interrupted reply.
        ("Yes.", "BACKCHANNEL ANSWER ANSWER BACKCHANNEL"),
        ("Go on.", "RESUME ANSWER ANSWER RESUME"),
        ("Um.", "NOISE NOISE ANSWER NOISE"),
        ("Hold on.", "WAIT WAIT WAIT WAIT"),
        ("Stop.", "STOP STOP WAIT STOP"),
        ("Thanks, goodbye.", "GOODBYE GOODBYE GOODBYE GOODBYE"),
        ("I'd like to stop.", "ANSWER ANSWER GOODBYE NEW_TOPIC"),
        ("Skip this one.", "ANSWER ANSWER SKIP ANSWER"),
        ("I had to skip that step.", "ANSWER ANSWER ANSWER ANSWER"),
        ("Could you repeat the question?", "ANSWER ANSWER REPEAT ANSWER"),
        ("No, I meant wasps.", "ANSWER ANSWER ANSWER CORRECTION"),
        ("Tell me about volcanoes.", "ANSWER ANSWER ANSWER NEW_TOPIC"),
        ("Tell me about their hives.", "ANSWER ANSWER ANSWER ANSWER"),
    ],
)
def test_the_intent_depends_on_the_context(text, expected):
    classifier = get_intent_classifier(load_language("en"))
    contexts = NO_CONTEXT, EXPECTING_ANSWER, SCRIPTED_QUESTION, INTERRUPTED
    assert [classifier.classify(text, context).name for context in contexts] == expected.split()


def test_a_missing_key_in_a_language_file_is_named(monkeypatch, tmp_path):
    (tmp_path / "xx.toml").write_text("[phrases]\n[words]\n")
    monkeypatch.setattr(languages, "files", lambda package: tmp_path)
    with pytest.raises(SetupError, match=r"xx\.toml .* 'script_commands'"):
        languages.load_language("xx")
