"""Engine registration, and the vendor classes that `talkover.engines` exports."""

import subprocess
import sys

import pytest

from talkover import engines
from talkover.engines.registry import register_engine
from talkover.engines.scripted import ScriptedTTS


@pytest.mark.parametrize(
    ("role", "kind", "message"),
    [
        ("vad", "acme", "role must be one of"),
        ("tts", "Acme:v1", "kind must consist of"),
        ("tts", "cartesia", "already registered"),
    ],
)
def test_an_invalid_registration_is_rejected(role, kind, message):
    with pytest.raises(ValueError, match=message):
        register_engine(role, kind, lambda spec: ScriptedTTS())


def test_the_package_exports_every_vendor_class():
    expected = "Bedrock Cartesia Claude Deepgram ElevenLabs OpenAI OpenAISpeech OpenAITranscription"
    assert [getattr(engines, name).__name__ for name in engines.__all__] == expected.split()
    assert not hasattr(engines, "Acme")


def test_the_registry_imports_no_vendor_sdk():
    code = "import sys, talkover.engines.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"anthropic", "cartesia", "deepgram", "elevenlabs", "openai"} & set(modules)
