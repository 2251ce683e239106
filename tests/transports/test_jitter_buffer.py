from collections import Counter

import numpy as np
import pytest

from talkover.audio.frames import IN_RATE, to_samples
from talkover.audio.opus import OpusEncoder
from talkover.transports.webrtc.jitter_buffer import JitterBuffer
from tests.support import create_tone, split_frames


@pytest.fixture(params=[0, 65_520], ids=["plain", "wrapping"])
def ticks(request):
    """The packets that arrive in each 20 ms tick: initially one."""
    encoder = OpusEncoder(IN_RATE)
    packets = map(encoder.encode, split_frames(create_tone(2, IN_RATE)))
    return [[((request.param + n) % 65_536, packet)] for n, packet in enumerate(packets)]


def run_jitter_buffer(ticks):
    """Return the frames, their lag behind the clock after each tick, and the counts."""
    frames, lag_frames, counts = [], [], Counter()
    jitter_buffer = JitterBuffer(lambda frame, packet: frames.append(frame), counts)
    for tick, packets in enumerate(ticks, 1):
        for packet in packets:
            jitter_buffer.add_packet(*packet)
        jitter_buffer.tick()
        lag_frames.append(tick - len(frames))
    return frames, lag_frames, counts


def test_packets_in_order_are_not_delayed(ticks):
    assert set(run_jitter_buffer(ticks)[1]) == {0}


def test_one_lost_packet_is_one_concealed_frame(ticks):
    ticks[15] = []
    frames, lag_frames, counts = run_jitter_buffer(ticks)
    assert counts == {"packets_lost": 1, "frames_concealed": 1}
    assert np.std(to_samples(frames[15])) > 0.1
    assert set(lag_frames[18:]) == {0}


def test_swapped_packets_lose_nothing(ticks):
    expected_frames, _, _ = run_jitter_buffer(ticks)
    ticks[15], ticks[16] = ticks[16], ticks[15]
    assert run_jitter_buffer(ticks)[0] == expected_frames


def test_the_clock_advances_during_dtx(ticks):
    _, lag_frames, counts = run_jitter_buffer([*ticks[:30], *[[]] * 20, *ticks[30:]])
    assert max(lag_frames) < 4
    assert set(lag_frames[35:]) == {0}
    assert not counts


@pytest.mark.parametrize("payload", [b"", b"\xff" * 3])
def test_a_bad_payload_is_skipped_and_counted(ticks, payload):
    ticks[15] = [(ticks[15][0][0], payload)]
    frames, lag_frames, counts = run_jitter_buffer(ticks)
    assert counts == {"packets_corrupt": 1}
    assert set(lag_frames) == {0}
    assert np.std(to_samples(frames[-1])) > 0.1


def test_a_packet_flood_advances_the_clock_by_a_bounded_amount(ticks):
    flood = [(n, ticks[5][0][1]) for n in range(5000)]
    assert len(run_jitter_buffer([flood])[0]) < 200
