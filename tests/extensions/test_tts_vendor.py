"""A new TTS vendor needs one module and one registration, and no edit elsewhere."""

import pytest

from talkover.audio.frames import OUT_RATE, to_pcm
from talkover.engines.protocols import TTS, AudioChunk, Voice
from talkover.engines.registry import register_engine
from talkover.errors import SetupError
from talkover.loadtest.caller import open_call
from tests.support import create_tone

VOICE_FREQUENCIES_HZ = {"bass": 150, "tenor": 300}


class ToneTTS(TTS):
    def __init__(self, model="default", voice="bass", **_options):
        self.name = f"tone:{model}"
        self.default_voice = voice
        self.requests = []

    async def speak(self, phrase, voice=None):
        voice = voice or self.default_voice
        self.requests.append((phrase, voice))
        yield AudioChunk(to_pcm(create_tone(0.3, OUT_RATE, VOICE_FREQUENCIES_HZ[voice])), OUT_RATE)

    async def list_voices(self):
        return [Voice(voice_id, voice_id.title()) for voice_id in VOICE_FREQUENCIES_HZ]


@pytest.fixture
def created_engines():
    engines = []

    def create_engine(spec):
        engines.append(ToneTTS(**spec.options))
        return engines[-1]

    unregister = register_engine("tts", "tone", create_engine)
    yield engines
    unregister()


async def test_the_vendor_speaks_in_a_call(created_engines, serve):
    async with open_call(await serve(tts="tone:v2", voice="tenor")) as caller:
        caller.send("user:text", text="Hello")
        await caller.wait_until(lambda: caller.sounds)
    (engine,) = created_engines
    phrase, voice = engine.requests[0]
    assert phrase.startswith("This is") and voice == "tenor"
    assert not caller.get_events("error")


async def test_the_api_lists_the_vendor_and_its_voices(created_engines, serve, client):
    api = client(await serve(tts="tone:v2"))
    assert (await api("GET", "/api/config"))["engines"]["tts"] == "tone:v2"
    assert [voice["id"] for voice in await api("GET", "/api/voices")] == ["bass", "tenor"]


async def test_the_vendor_is_unknown_without_its_registration(serve):
    with pytest.raises(SetupError, match="tone:v2 is unknown"):
        await serve(tts="tone:v2")
