"""Deepgram's socket over a whole turn."""

import asyncio
from contextlib import aclosing
from functools import partial

import pytest

from talkover.audio.frames import IN_SILENCE
from talkover.engines import Deepgram, deepgram
from talkover.engines.failover import STTChain
from talkover.turns.utterance import Utterance
from tests import support
from tests.vendors import KEY, encode_numbers


@pytest.fixture
def start_stream(vendors, stack):
    """Return a function that returns an STT stream and the utterance of its transcripts."""

    def start_stream(model="nova-3"):
        stt_stream = STTChain([Deepgram(model, key=KEY, url=vendors.url)]).open_stream(0)
        utterance = Utterance(0, 0, speech_end_ms=0)

        async def read_transcripts():
            async with aclosing(stt_stream.stream_transcripts()) as transcripts:
                async for transcript in transcripts:
                    utterance.add_transcript(transcript, 0)

        stack.callback(asyncio.create_task(read_transcripts()).cancel)
        return stt_stream, utterance

    return start_stream


async def push_audio(stt_stream, pcm):
    for offset in range(0, len(pcm), len(IN_SILENCE)):
        stt_stream.push(pcm[offset : offset + len(IN_SILENCE)])
        await asyncio.sleep(0.002)


wait_until = partial(support.wait_until, timeout_s=10, interval_s=0.01)


async def finalize_turn(stt_stream, utterance, end_ms):
    utterance.sound_end_ms = end_ms
    await push_audio(stt_stream, IN_SILENCE * 5)
    stt_stream.request(0, final=True)
    await wait_until(lambda: utterance.is_finalized)


async def test_an_idle_socket_is_kept_alive(start_stream, vendors, monkeypatch):
    monkeypatch.setattr(deepgram, "KEEP_ALIVE_INTERVAL_S", 0.05)
    start_stream()
    await wait_until(lambda: vendors.requests.count("KeepAlive") >= 2)
    assert len(vendors.connections) == 1


@pytest.mark.parametrize("model", ["nova-3", "flux"])
@pytest.mark.parametrize("drop_at_ms", [140, 1040, 1640, 2100])
async def test_a_disconnect_during_a_word_neither_loses_nor_duplicates_words(
    start_stream, vendors, model, drop_at_ms
):
    stt_stream, utterance = start_stream(model)
    speech = encode_numbers(1, 2, 3, 4, 5, 6, 7)
    await wait_until(lambda: vendors.connections)
    await push_audio(stt_stream, speech[: drop_at_ms * 32])
    stt_stream.request(0, final=False)
    vendors.drop_connections()
    await push_audio(stt_stream, speech[drop_at_ms * 32 :])
    await finalize_turn(stt_stream, utterance, 2100)
    assert utterance.words == "one two three four five six seven"
    assert len(vendors.connections) == 2


async def test_a_finalize_without_a_response_yields_a_final_without_duplicates(
    start_stream, vendors
):
    vendors.answers_finalize = False
    stt_stream, utterance = start_stream()
    await wait_until(lambda: vendors.connections)
    await push_audio(stt_stream, encode_numbers(1, 2, 3, 0))
    await finalize_turn(stt_stream, utterance, 900)
    vendors.answers_finalize = True
    await push_audio(stt_stream, encode_numbers(4))
    await finalize_turn(stt_stream, utterance, 1600)
    assert utterance.words == "one two three four"


async def test_flux_reports_an_eager_and_then_a_confirmed_end_of_turn(start_stream):
    stt_stream, utterance = start_stream("flux")
    await push_audio(stt_stream, encode_numbers(1, 2) + IN_SILENCE * 12)
    await wait_until(lambda: utterance.end_of_turn_score == 0.5)
    await push_audio(stt_stream, IN_SILENCE * 20)
    await wait_until(lambda: utterance.end_of_turn_score == 1)
    assert utterance.words == "one two"
