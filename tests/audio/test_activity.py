"""Voice activity detection with the real models, on synthesized speech, in virtual time."""

import numpy as np
import pytest
import soxr

from talkover.audio.frames import IN_RATE, OUT_RATE, OUT_SILENCE, to_pcm, to_samples
from talkover.audio.vad import SileroDetector
from talkover.engines.protocols import TTS, AudioChunk
from talkover.engines.scripted import ScriptedSTT
from talkover.loadtest.caller import FRAME_SAMPLES, Echo
from talkover.testing import Rehearsal
from tests.support import create_fixed_agent, split_frames

REPLY = "Bees live in hives. A queen lays the eggs. Workers gather nectar all day long."


@pytest.fixture
def call(synthesize_speech):
    """A call whose recognizer transcribes any sound as a question."""

    class SynthesizedTTS(TTS):
        name = "speaking"

        async def speak(self, phrase, voice=None):
            yield AudioChunk(to_pcm(synthesize_speech(phrase)), IN_RATE)

    overrides = {"tts": SynthesizedTTS(), "detector": SileroDetector, "stt": ScriptedSTT()}
    with Rehearsal(create_fixed_agent(REPLY), **overrides) as call:
        yield call


def mix_echo(call, echo, microphone):
    resampler = soxr.ResampleStream(OUT_RATE, IN_RATE, 1, quality="QQ")
    for offset in range(0, len(microphone) - FRAME_SAMPLES, FRAME_SAMPLES):
        yield to_pcm(microphone[offset : offset + FRAME_SAMPLES] + echo.read_frame())
        echo.play(resampler.resample_chunk(to_samples(call.audio[-1] or OUT_SILENCE)))


def create_white_noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, int(seconds * IN_RATE)).astype("f4")


@pytest.mark.parametrize(("gain_db", "delay_ms"), [(-15, 150), (-6, 50), (-6, 300)])
def test_echo_is_no_barge_in_but_speech_over_echo_is(call, synthesize_speech, gain_db, delay_ms):
    echo = Echo(gain_db, delay_ms)
    call.type("Describe bees.")
    call.send_audio(mix_echo(call, echo, create_white_noise(9, 1e-4)))
    assert call.transcript == ["user: Describe bees.", f"Assistant: {REPLY}"]

    call.type("Again.")
    barge_in = [
        create_white_noise(1, 1e-4),
        synthesize_speech("Hold on, what about wasps?"),
        create_white_noise(1, 1e-4),
    ]
    call.send_audio(mix_echo(call, echo, np.concatenate(barge_in)))
    assert call.messages[3].interrupted


def test_steady_noise_does_not_pause_the_reply(call):
    call.send_audio(split_frames(create_white_noise(12, 0.03)))
    call.press_interrupt()
    call.type("Describe bees.")
    pause_count = call.call.counts["pauses"]
    call.send_audio(split_frames(create_white_noise(8, 0.03)))
    assert call.call.counts["pauses"] == pause_count
    assert call.transcript[-1] == f"Assistant: {REPLY}"


def test_speech_silences_the_reply_within_100_ms(call, synthesize_speech):
    call.type("Describe bees.")
    call.listen(3)
    call.send_audio(split_frames(synthesize_speech("Actually, I have a question."))[:6])
    assert not call.speaking
