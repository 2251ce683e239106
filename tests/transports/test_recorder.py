"""The recording of a ten-minute call, in virtual time, checked in the written file."""

import asyncio
from collections import Counter

import av
import numpy as np
import pytest

from talkover.audio.frames import IN_RATE, OUT_RATE
from talkover.audio.opus import OpusEncoder
from talkover.store.blob_storage import DirectoryStorage
from talkover.store.recordings import Recordings
from talkover.testing import Rehearsal
from talkover.transports.recorder import Recorder
from talkover.transports.webrtc.jitter_buffer import JitterBuffer
from tests.support import create_fixed_agent


async def write_recording(directory, batches):
    recordings = Recordings(DirectoryStorage(directory))
    recording = await recordings.open("call")
    await asyncio.gather(*(recording.append(*batch) for batch in batches))
    await recordings.close()
    return directory / "call.ogg"


def find_onset_ms(path, channel, near_ms):
    """Seek to just before `near_ms` as a player does, and return the first audible time."""
    with av.open(str(path)) as file:
        file.seek((near_ms - 1000) * 1000)
        for frame in file.decode(audio=0):
            if (
                frame.time * 1000 > near_ms - 1000
                and np.abs(frame.to_ndarray()[channel]).max() > 0.05
            ):
                return frame.time * 1000
    raise AssertionError("silence")


def test_message_times_match_the_audio_after_a_long_mute_and_late_transcripts(tmp_path):
    batches, rules = [], {"check_in_after_ms": 0, "hang_up_after_ms": 0}
    with Rehearsal(create_fixed_agent("Noted."), transcribe_ms=2000) as call:
        call.call.set_rules(call.call.rules.merge(rules))
        muted, words = [None] * 250, [f for w in ("Is", "it?") for f in call.voice.create_frames(w)]
        microphone = [*muted, *words, *muted * 119, *words, *muted]
        recorder = Recorder(lambda *batch: batches.append(batch), 0)
        delivered, caller, agent = [], OpusEncoder(IN_RATE), OpusEncoder(OUT_RATE)
        jitter_buffer = JitterBuffer(lambda *pair: delivered.append(pair), Counter())

        def generate_frames():
            sequence = 0
            for synthesize_speech in microphone:
                if synthesize_speech:  # a muted microphone sends nothing
                    jitter_buffer.add_packet(
                        sequence := sequence + 1, caller.encode(synthesize_speech)
                    )
                jitter_buffer.tick()
                while delivered:
                    recorder.add_caller_frame(*(pair := delivered.pop(0)))
                    yield synthesize_speech if pair[1] else pair[0]
                    recorder.add_agent_packet(agent.encode(call.audio[-1]), call.speaking)

        call.send_audio(generate_frames())
        recorder.flush()
    path = asyncio.run(write_recording(tmp_path, batches))
    assert [m.start_ms // 1000 for m in call.messages if m.speaker == "user"] == [5, 600]
    assert len(call.messages) == 4
    for message in call.messages:
        found_ms = find_onset_ms(path, int(message.speaker != "user"), message.start_ms)
        assert found_ms == pytest.approx(message.start_ms, abs=200)


async def test_a_truncated_file_is_resumed_from_its_last_complete_page(tmp_path):
    second = [(OpusEncoder(IN_RATE).encode(None),) * 2] * 50
    path = await write_recording(tmp_path, [(second, 0), (second, 1000)])
    await asyncio.to_thread(lambda: path.write_bytes(path.read_bytes()[:-9]))
    await write_recording(tmp_path, [(second, 3000)])
    with av.open(str(path)) as file:
        assert sum(frame.samples for frame in file.decode(audio=0)) == 4 * 48_000
