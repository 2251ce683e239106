"""A long turn keeps every word, whatever the recognizer's speed and failures."""

import asyncio

import pytest

from talkover import EngineError
from talkover.audio.frames import IN_BYTES_PER_MS
from talkover.testing import Rehearsal

WORDS = " ".join(f"word{index}" for index in range(400))  # two minutes without a pause


def assert_every_word_is_stored(call):
    call.say(WORDS)
    call.until(lambda: call.messages)
    assert call.messages[0].text == WORDS


def test_a_recognizer_that_stalls_for_most_of_the_turn_loses_no_audio():
    rehearsal = Rehearsal()
    transcribe, delays_s = rehearsal.voice.transcribe, iter([110])

    async def transcribe_after_stall(pcm, final):
        await asyncio.sleep(next(delays_s, 0))
        return await transcribe(pcm, final)

    rehearsal.voice.transcribe = transcribe_after_stall
    with rehearsal as call:
        assert_every_word_is_stored(call)


@pytest.mark.parametrize("error", [EngineError("unavailable"), asyncio.CancelledError()])
def test_a_failed_head_is_transcribed_again(error):
    rehearsal = Rehearsal()
    transcribe, errors = rehearsal.voice.transcribe, [None, error, None, None, error]

    async def transcribe_or_fail(pcm, final):
        if final and errors and (next_error := errors.pop(0)):
            raise next_error
        return await transcribe(pcm, final)

    rehearsal.voice.transcribe = transcribe_or_fail
    with rehearsal as call:
        assert_every_word_is_stored(call)
    assert not errors


def test_a_long_clip_is_split_at_a_pause():
    rehearsal, head_lengths_ms = Rehearsal(), []
    transcribe = rehearsal.voice.transcribe

    async def record_head_length(pcm, final):
        if final:
            head_lengths_ms.append(len(pcm) // IN_BYTES_PER_MS)
        return await transcribe(pcm, final)

    rehearsal.voice.transcribe = record_head_length
    with rehearsal as call:
        call.say("word " * 37)
        pause_start_ms = call.now_ms
        call.wait(0.2)
        head_lengths_ms.clear()
        call.say("word " * 15)
        assert pause_start_ms <= head_lengths_ms[0] <= pause_start_ms + 240
