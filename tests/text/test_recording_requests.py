import tomllib
from pathlib import Path

import pytest

from talkover import languages
from talkover.text.recording_requests import MAX_CANDIDATES, RequestMatch

UTTERANCES = tomllib.loads(Path(__file__).with_name("recording_requests.toml").read_text("utf-8"))

FULL = {
    "en": """Please stop recording me. | I don't want to be recorded
    | can you turn the recording off? | Stop recording.
    | Okay, um, could you please switch off the recorder? Thanks. | Don't record this.
    | I'd rather not be recorded. | I do not consent to this call being recorded
    | No more recording, please. | Would you mind not recording our conversation?
    | I said, stop recording! | I’d prefer it if you didn’t record me
    | I withdraw my consent to the recording.
    | I'm not comfortable being recorded anymore. | Stop the recording now
    | Stop, stop recording. | I don't want you recording my voice
    | Can we pause the recording for a moment?""",
    "de": """Bitte hören Sie auf, mich aufzunehmen. | Ich möchte nicht aufgenommen werden.
    | Aufnahme stoppen | Können Sie die Aufnahme ausschalten?
    | Ich will nicht, dass das Gespräch aufgezeichnet wird.
    | Nimm mich bitte nicht mehr auf. | Schalten Sie die Aufzeichnung aus.
    | Bitte nicht aufnehmen.""",
    "es": """Por favor, deja de grabarme. | No quiero que me graben.
    | ¿Puedes apagar la grabación? | No me grabes. | Prefiero no ser grabada.
    | Deten la grabacion, gracias. | Ya no quiero que se grabe esto""",
    "fr": """Arrêtez de m'enregistrer, s'il vous plaît. | Je ne veux pas être enregistré.
    | Ne m'enregistrez pas. | Pouvez-vous couper l'enregistrement ?
    | Je ne veux plus qu'on m'enregistre. | Merci de ne pas enregistrer cet appel""",
}
PARTIAL = {
    "en": """I like the product. Please stop recording me.
    | I'll go on, but please stop recording. | Stop recording and tell me a joke.
    | I'm uncomfortable, stop recording. | Ada, stop recording.
    | I don't want to be recorded because this is private.""",
    "de": "Ich erzähle gern weiter, aber bitte stoppen Sie die Aufnahme.",
    "es": "Sigo, pero no me grabes.",
    "fr": "J'aime le thé. Coupez l'enregistrement.",
}
NONE = {
    "en": """I had to stop recording my podcast | don't stop recording
    | how do I stop recording on my phone? | Please don't turn the recording off.
    | Are you recording me? | I want to be recorded. | Stop.
    | She said, stop recording me. | Stop recording, he shouted.
    | I had to pack up and stop recording. | When the light turns red, stop recording.
    | Did you stop recording? | I don't mind being recorded.
    | I don't want you to stop recording. | Why does the app stop recording?
    | I don't record podcasts. | Can you stop recording my TV shows?
    | I didn't record it. | I didn't like the recording.""",
    "de": """Ich musste die Aufnahme stoppen. | Hören Sie nicht auf, mich aufzunehmen.
    | Bitte die Aufnahme nicht stoppen.
    | Wie kann ich die Aufnahme auf dem Handy stoppen?
    | Er sagte: Stoppen Sie die Aufnahme.""",
    "es": """Tuve que dejar de grabar mi pódcast. | No dejes de grabar. | No pares la grabación.
    | Quiero que me graben. | ¿Cómo puedo parar la grabación en mi móvil? | No lo grabé.
    | Dejé de grabar.""",
    "fr": """J'ai dû arrêter d'enregistrer mon podcast. | N'arrêtez pas l'enregistrement.
    | Je veux être enregistré. | Comment arrêter l'enregistrement sur mon téléphone ?""",
}


@pytest.mark.parametrize("code", languages.list_language_codes())
@pytest.mark.parametrize(
    ("expected", "examples"),
    [(RequestMatch.FULL, FULL), (RequestMatch.PARTIAL, PARTIAL), (RequestMatch.NONE, NONE)],
)
def test_only_a_request_to_the_agent_matches(code, expected, examples):
    grammar, texts = languages.load_language(code).stop_recording, examples[code].split("|")
    assert [text for text in texts if grammar.match_text(text) is not expected] == []


def test_the_last_sentence_of_a_caption_is_not_matched():
    grammar = languages.load_language("en").stop_recording
    assert grammar.match_caption("Stop recording.") is RequestMatch.NONE
    assert grammar.match_caption("Stop recording. So the") is RequestMatch.FULL


@pytest.mark.parametrize("code", languages.list_language_codes())
def test_requests_with_a_prefix_or_a_tail_match_and_statements_do_not(code):
    match_text, texts = languages.load_language(code).stop_recording.match_text, UTTERANCES[code]
    assert [text for text in texts["requests"] if match_text(text) is RequestMatch.NONE] == []
    assert [t for t in texts["non_requests"] if match_text(t) is not RequestMatch.NONE] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yeah stop recording for a sec", RequestMatch.FULL),
        ("Stop recording until I say so.", RequestMatch.PARTIAL),
        ("I'll tell you but don't record it.", RequestMatch.PARTIAL),
        ("I'd rather you stopped recording.", RequestMatch.FULL),
        ("I don't want the recording stopped.", RequestMatch.NONE),
        ("No, recording is fine.", RequestMatch.NONE),
        ("how can we stop the recording", RequestMatch.NONE),
        ("i don't think i want to stop recording", RequestMatch.NONE),
    ],
)
def test_context_and_tail_decide_the_match(text, expected):
    assert languages.load_language("en").stop_recording.match_text(text) is expected


def test_a_text_with_too_many_candidates_counts_as_a_request():
    grammar, text = languages.load_language("en").stop_recording, "He said stop recording. "
    assert grammar.match_text(text * MAX_CANDIDATES) is RequestMatch.NONE
    assert grammar.match_text(text * (MAX_CANDIDATES + 1)) is RequestMatch.PARTIAL
