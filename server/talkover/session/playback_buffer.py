"""One reply's audio and words, and the cursor that decides what was heard."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from talkover.audio.frames import FRAME_MS, OUT_BYTES_PER_MS, OUT_SILENCE, fade_in, fade_out
from talkover.text.sentences import ends_sentence

FADE_MS = 8
EDGE_FADE_MS = 3
MS_PER_CHARACTER = 65  # a usual speaking rate, for a phrase whose length is not known yet


@dataclass(eq=False)
class Phrase:
    """The `words` of one TTS request, and their audio so far."""

    words: list[str]
    audio: bytearray = field(default_factory=bytearray)
    word_starts_ms: list[int] = field(default_factory=list)
    is_playable: bool = False
    is_complete: bool = False

    @property
    def length_ms(self) -> int:
        """The duration of the audio so far."""
        return len(self.audio) // OUT_BYTES_PER_MS

    def add_audio(self, pcm: bytes, word_starts_ms: Sequence[int] = ()) -> None:
        """Append `pcm` at the output rate, and the engine's `word_starts_ms`, if it has any."""
        self.audio += pcm
        self.word_starts_ms += word_starts_ms

    def finish(self) -> None:
        """Mark the audio complete, fade it out, and pad it to a whole frame."""
        edge_bytes = EDGE_FADE_MS * OUT_BYTES_PER_MS
        self.audio[-edge_bytes:] = fade_out(bytes(self.audio[-edge_bytes:]), EDGE_FADE_MS)
        self.audio += bytes(-len(self.audio) % len(OUT_SILENCE))
        self.is_playable = self.is_complete = True

    def get_word_bounds_ms(self) -> list[int]:
        """Return each word's start and the last one's end, estimated if the engine gave none."""
        offsets = list(accumulate((len(word) + 2 for word in self.words), initial=0))
        estimated_ms = max(self.length_ms, offsets[-1] * MS_PER_CHARACTER)
        end_ms = self.length_ms if self.is_complete else estimated_ms
        if len(self.word_starts_ms) == len(self.words):
            return [*self.word_starts_ms, end_ms]
        return [end_ms * count // offsets[-1] for count in offsets]


class PlaybackBuffer:
    """The reply's task appends and fills phrases. Only the reply scheduler moves the cursor."""

    def __init__(self) -> None:
        self.phrases: list[Phrase] = []
        self.is_complete = False
        """Whether the last phrase has been appended."""
        self.heard_words: list[str] = []
        self.underrun_count = 0
        self.has_started = False
        self._phrase_index = 0
        self._cursor_ms = 0
        self._heard_in_phrase = 0
        self._is_playing = False
        self._failed_phrase: Phrase | None = None

    def append_phrase(self, text: str) -> Phrase:
        """Add and return a phrase for `text`, which has no audio yet."""
        self.phrases.append(Phrase(text.split()))
        return self.phrases[-1]

    def mark_failed(self, phrase: Phrase) -> None:
        """End playback before `phrase`, whose synthesis failed. Its words stay unheard."""
        self._failed_phrase = phrase

    @property
    def has_ended(self) -> bool:
        """Whether the cursor is past the last phrase, or at a failed one."""
        if self._phrase_index < len(self.phrases):
            return self.phrases[self._phrase_index] is self._failed_phrase
        return self.is_complete

    @property
    def ahead_ms(self) -> int:
        """The duration of the audio after the cursor."""
        return (
            sum(phrase.length_ms for phrase in self.phrases[self._phrase_index :]) - self._cursor_ms
        )

    @property
    def words(self) -> list[str]:
        """The words of all phrases, played or not."""
        return [word for phrase in self.phrases for word in phrase.words]

    @property
    def is_fully_heard(self) -> bool:
        """Whether the text is complete, and every word was played."""
        return self.is_complete and len(self.heard_words) == len(self.words)

    def get_unheard_text(self) -> str:
        """Return the whole sentences from the start of the one that the cursor is in."""
        words, sentence_ends = self.words, [0]
        for phrase, end in zip(
            self.phrases, accumulate(len(p.words) for p in self.phrases), strict=True
        ):
            if ends_sentence(phrase.words[-1]) or (self.is_complete and end == len(words)):
                sentence_ends.append(end)
        return " ".join(
            words[
                sentence_ends[
                    bisect_right(sentence_ends, len(self.heard_words)) - 1
                ] : sentence_ends[-1]
            ]
        )

    def pull_frame(self) -> bytes | None:
        """Advance the cursor and return the frame, or None if there is none yet. It never waits."""
        frame = self._peek_frame()
        if frame is None:
            self.underrun_count += self._is_playing and not self.has_ended
            self._is_playing = False
            return None
        phrase = self.phrases[self._phrase_index]
        if not self._is_playing or self._cursor_ms == 0:
            frame = fade_in(frame, FADE_MS if self._cursor_ms else EDGE_FADE_MS)
        self.has_started = self._is_playing = True
        self._cursor_ms += FRAME_MS
        self._update_heard_words(phrase)
        if phrase.is_complete and self._cursor_ms >= phrase.length_ms:
            self._advance_phrase()
        return frame

    def pause(self) -> bytes | None:
        """Rewind the cursor to the start of its word, and return a fade-out frame if playing."""
        frame = self._peek_frame() if self._is_playing else None
        self._is_playing = False
        if self._cursor_ms:
            starts = [0, *self.phrases[self._phrase_index].get_word_bounds_ms()[1:-1]]
            self._cursor_ms = starts[bisect_right(starts, self._cursor_ms) - 1]
        return fade_out(frame, FADE_MS) if frame else None

    def discard_audio(self) -> None:
        """Free the audio now: a cancelled task's traceback may keep this until a full GC."""
        for phrase in self.phrases:
            phrase.audio.clear()

    def _peek_frame(self) -> bytes | None:
        while self._phrase_index < len(self.phrases):
            phrase = self.phrases[self._phrase_index]
            start = self._cursor_ms * OUT_BYTES_PER_MS
            frame = bytes(phrase.audio[start : start + len(OUT_SILENCE)])
            if phrase.is_complete and not frame:
                self._advance_phrase()
            elif phrase.is_complete or (phrase.is_playable and len(frame) == len(OUT_SILENCE)):
                return frame.ljust(len(OUT_SILENCE), b"\0")
            else:
                break
        return None

    def _update_heard_words(self, phrase: Phrase) -> None:
        """A word is heard once half of it has played."""
        bounds = phrase.get_word_bounds_ms()
        while (index := self._heard_in_phrase) < len(phrase.words):
            if 2 * self._cursor_ms < bounds[index] + bounds[index + 1]:
                break
            self.heard_words.append(phrase.words[index])
            self._heard_in_phrase += 1

    def _advance_phrase(self) -> None:
        phrase = self.phrases[self._phrase_index]
        self.heard_words += phrase.words[self._heard_in_phrase :]
        phrase.audio.clear()
        self._phrase_index += 1
        self._cursor_ms = self._heard_in_phrase = 0
