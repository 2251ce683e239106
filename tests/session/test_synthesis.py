"""Playback has uniform frames for any TTS chunk size, sample rate and speed."""

import asyncio
from itertools import groupby

import numpy as np
import pytest

from talkover.audio.frames import OUT_RATE, OUT_SILENCE, to_pcm, to_samples
from talkover.chat.prompt import Say
from talkover.engines.protocols import TTS, AudioChunk
from talkover.testing import Rehearsal
from tests.support import create_fixed_agent, create_tone


class ToneTTS(TTS):
    """Synthesizes a two-second tone for each phrase."""

    name = "tone"

    def __init__(self, rate, chunk_bytes, speed=1000, stall_s=0):
        self.rate, self.chunk_bytes, self.speed, self.stall_s = rate, chunk_bytes, speed, stall_s

    async def speak(self, phrase, voice=None):
        pcm = to_pcm(create_tone(2, self.rate))
        for index, offset in enumerate(range(0, len(pcm), self.chunk_bytes)):
            stall_s = self.stall_s * (index % 10 == 9)
            await asyncio.sleep(self.chunk_bytes / 2 / self.rate / self.speed + stall_s)
            yield AudioChunk(pcm[offset : offset + self.chunk_bytes], self.rate)


def play_reply(tts, text):
    with Rehearsal(create_fixed_agent(text), tts=tts) as call:
        call.type("Go.")
        call.listen()
    runs = [list(run) for is_audible, run in groupby(call.audio, bool) if is_audible]
    return call, runs


@pytest.mark.parametrize("rate", [16_000, 22_050, 24_000, 44_100])
def test_unaligned_chunks_become_uniform_frames_without_clicks_or_drift(rate):
    _, (frames,) = play_reply(ToneTTS(rate, 777), "Hum.")
    samples = to_samples(b"".join(frames))
    assert {len(frame) for frame in frames} == {len(OUT_SILENCE)}
    assert len(frames) == 100
    assert np.abs(samples - create_tone(2, OUT_RATE))[200:-200].max() < 0.005


def test_underruns_of_a_slow_tts_fall_between_phrases():
    call, runs = play_reply(ToneTTS(16_000, 1600, speed=0.9, stall_s=0.2), "One. Two. Three.")
    assert [len(run) for run in runs] == [100, 100, 100]
    assert call.call.counts["underruns"] == 2


def test_a_fast_tts_plays_before_its_phrase_is_complete():
    call, _ = play_reply(ToneTTS(16_000, 1600, speed=3), "Hum.")
    assert call.messages[1].start_ms < 200


def test_an_agent_exception_is_reported_and_the_call_continues():
    async def failing_agent(turn):
        yield Say("Let me see. ")
        yield Say(f"It is {12 // int(turn.text)}.")

    with Rehearsal(failing_agent) as call:
        for text in "04":
            call.type(text)
            call.listen()
    assert call.errors == ["The agent failed to answer. The server's log has the cause."]
    assert "It is 3." in call.transcript[-1]
