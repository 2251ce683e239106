"""Failover, retry and back-off when an engine fails during a turn."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from talkover import EngineError, Say
from talkover.audio.frames import IN_RATE, to_pcm
from talkover.chat.prompt import Prompt
from talkover.engines.clips import ClipSTTStream
from talkover.engines.errors import EngineOutageError, EngineRateLimitError
from talkover.engines.failover import LLMChain, STTChain, TTSChain
from talkover.engines.protocols import LLM, STT, TTS, AudioChunk
from talkover.testing import Rehearsal, ScriptedLLM, ScriptedTTS
from tests.support import create_tone

REPLY = "Bees gather nectar all day. They sleep."


class FailingEngine(STT, LLM, TTS):
    name = "failing"

    def __init__(self, word_count=0, has_word_times=False):
        self.word_count, self.has_word_times, self.attempt_count = word_count, has_word_times, 0

    async def fail(self, *_):
        self.attempt_count += 1
        await asyncio.sleep(0.1)
        raise EngineError("The engine failed.")

    def open_stream(self, start_ms):
        return ClipSTTStream(self.fail, start_ms)

    async def generate(self, prompt):
        yield Say(" ".join(REPLY.split()[: self.word_count]))
        await self.fail()

    async def speak(self, phrase, voice=None):
        starts_ms = range(0, 300 * len(phrase.split()), 300) if self.has_word_times else ()
        yield AudioChunk(
            to_pcm(create_tone(0.3 * self.word_count + 0.1, IN_RATE)), IN_RATE, starts_ms
        )
        await self.fail()


class RecordingTTS(ScriptedTTS):
    def __init__(self):
        self.phrases = []

    def speak(self, phrase, voice=None):
        self.phrases.append(phrase)
        return super().speak(phrase, voice)


def assert_nothing_was_lost(call):
    call.say("What do bees do all day long?")
    call.listen()
    assert call.transcript == ["user: What do bees do all day long?", f"Assistant: {REPLY}"]
    assert not call.errors


def test_the_fallback_llm_continues_the_reply():
    with Rehearsal(llm=LLMChain([FailingEngine(word_count=2), ScriptedLLM([REPLY])])) as call:
        assert_nothing_was_lost(call)


@pytest.mark.parametrize(
    ("has_word_times", "remainder"), [(True, "nectar all day."), (False, "gather nectar all day.")]
)
def test_the_fallback_tts_starts_no_later_than_the_truncated_word(has_word_times, remainder):
    primary, fallback = FailingEngine(word_count=2, has_word_times=has_word_times), RecordingTTS()
    with Rehearsal(llm=ScriptedLLM([REPLY]), tts=TTSChain([primary, fallback])) as call:
        assert_nothing_was_lost(call)
    assert fallback.phrases == [remainder, "They sleep."]
    assert primary.attempt_count == 1


def test_the_fallback_stt_gets_the_turn_from_its_start():
    rehearsal = Rehearsal(llm=ScriptedLLM([REPLY]))
    rehearsal.parts["stt"] = STTChain([FailingEngine(), rehearsal.voice])
    with rehearsal as call:
        assert_nothing_was_lost(call)


@pytest.mark.parametrize("role", ["stt", "llm", "tts"])
def test_the_failure_of_all_engines_is_reported_and_the_call_continues(role):
    engine = FailingEngine()
    with Rehearsal(**{role: STTChain([engine]) if role == "stt" else engine}) as call:
        call.say("Hello?")
        call.wait(60)
        assert set(call.errors) == {"The engine failed."}
        assert not call.call.ended.done()
        assert engine.attempt_count < 30


@pytest.mark.parametrize(
    ("error_types", "expected_type"),
    [
        ([EngineRateLimitError], EngineRateLimitError),
        ([EngineOutageError, EngineOutageError], EngineOutageError),
        ([EngineRateLimitError, EngineOutageError], EngineError),
    ],
)
async def test_a_chain_raises_the_error_type_that_all_attempts_share(error_types, expected_type):
    engines = [FailingEngine() for _ in error_types]
    for engine, error_type in zip(engines, error_types, strict=True):
        engine.fail = AsyncMock(side_effect=error_type("Failed."))
    with pytest.raises(EngineError, match=r"^Failed\.$") as raised:
        await LLMChain(engines).generate_text(Prompt([]))
    assert raised.type is expected_type
    assert sum(engine.fail.await_count for engine in engines) == 2


def test_a_failed_engine_is_attempted_first_again_after_its_backoff():
    primary = FailingEngine()
    with Rehearsal(llm=LLMChain([primary, ScriptedLLM(["Hi."])])) as call:
        for pause_s, attempt_count in [(0, 1), (0, 1), (30, 2)]:
            call.wait(pause_s)
            call.type("Hello?")
            call.listen()
            assert primary.attempt_count == attempt_count
