"""A simulated caller's audio, with a VAD and a recognizer that decode it."""

import asyncio
from dataclasses import dataclass
from typing import override

import numpy as np

from talkover.audio.activity import Activity
from talkover.audio.frames import FRAME_MS, IN_RATE, IN_SILENCE, to_pcm
from talkover.engines.clips import ClipSTTStream
from talkover.engines.protocols import STT, STTStream

WORD_MS, GAP_MS = 300, 40
MIN_WORD_FRAMES = (WORD_MS - GAP_MS) // FRAME_MS // 2  # half of a word

_TONE = to_pcm((np.sin(np.arange(IN_RATE * FRAME_MS // 1000) * np.pi / 4) / 5).astype(np.float32))


@dataclass(frozen=True)
class _Word:
    text: str
    activity: Activity


class ScriptedCaller(STT):
    """Each frame's first sample is the index of its word. A transcript takes `transcribe_ms`."""

    name = "scripted"

    def __init__(self, transcribe_ms: int) -> None:
        self._transcribe_ms = transcribe_ms
        self._words = [_Word("", Activity.QUIET)]

    def create_frames(self, text: str, activity: Activity = Activity.SPEECH) -> list[bytes]:
        """Return the frames of the word `text`, which the VAD classifies as `activity`."""
        self._words.append(_Word(text, activity))
        frame = (len(self._words) - 1).to_bytes(2, "little") + _TONE[2:]
        return [IN_SILENCE] * (GAP_MS // FRAME_MS) + [frame] * ((WORD_MS - GAP_MS) // FRAME_MS)

    def is_voice_like(self, frame: bytes) -> bool:
        """Return whether `frame` is anything but silence."""
        return self._words[int.from_bytes(frame[:2], "little")].activity is not Activity.QUIET

    def is_speech(self, frame: bytes, is_needed: bool) -> bool:
        """Return whether `frame` is speech, regardless of `needed`."""
        return self._words[int.from_bytes(frame[:2], "little")].activity is Activity.SPEECH

    def reset(self) -> None:
        """Do nothing: this VAD has no state."""

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return ClipSTTStream(self.transcribe, start_ms)

    async def transcribe(self, pcm: bytes, final: bool) -> str:
        """Return the words of which `pcm` contains at least half, whether or not it is `final`."""
        await asyncio.sleep(self._transcribe_ms / 1000)
        frame_word_indexes = np.frombuffer(pcm, "<i2")[:: len(IN_SILENCE) // 2]
        word_indexes = np.flatnonzero(np.bincount(frame_word_indexes) >= MIN_WORD_FRAMES)
        return " ".join(
            self._words[index].text for index in word_indexes if self._words[index].text
        )
