import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from talkover.audio.frames import OUT_RATE, OUT_SILENCE, to_pcm, to_samples
from talkover.session.playback_buffer import PlaybackBuffer
from tests.support import create_tone


def create_buffer(*phrases):
    buffer = PlaybackBuffer()
    for text in phrases:
        phrase = buffer.append_phrase(text)
        words = len(phrase.words)
        phrase.add_audio(to_pcm(create_tone(0.2 * words, OUT_RATE)), range(0, 200 * words, 200))
        phrase.finish()
    buffer.is_complete = True
    return buffer


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.lists(st.integers(0, 30)))
def test_each_word_is_heard_once_in_order_for_any_pauses(lengths, frame_counts):
    texts = [" ".join(f"w{p}.{w}" for w in range(n)) for p, n in enumerate(lengths)]
    buffer, words, played = create_buffer(*texts), " ".join(texts).split(), []
    for frame_count in frame_counts:
        played += [buffer.pull_frame() for _ in range(frame_count)] + [buffer.pause(), None]
        assert buffer.heard_words == words[: len(buffer.heard_words)]
    while not buffer.has_ended:
        played.append(buffer.pull_frame())
    assert buffer.heard_words == words
    assert {len(frame) for frame in played if frame} == {len(OUT_SILENCE)}
    samples = to_samples(b"".join(frame or OUT_SILENCE for frame in played))
    assert np.abs(np.diff(samples)).max() < 0.03, "a click"


def test_pause_rewinds_to_the_start_of_the_word():
    buffer = create_buffer("one two three")
    for _ in range(13):
        buffer.pull_frame()
    buffer.pause()
    assert buffer.ahead_ms == 400


def test_unheard_text_starts_at_the_interrupted_sentence():
    buffer = create_buffer("It rains.", "Take a", "warm coat.", "Or stay.")
    for _ in range(45):
        buffer.pull_frame()
    assert buffer.get_unheard_text() == "Take a warm coat. Or stay."
