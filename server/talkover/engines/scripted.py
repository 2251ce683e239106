"""Engines that follow a script, for tests and load. They run no model."""

import asyncio
import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import Any, override

import numpy as np

from talkover.audio.frames import IN_BYTES_PER_MS, OUT_BYTES_PER_MS, OUT_RATE, to_pcm
from talkover.chat.prompt import ChatMessage, Prompt, Say, ToolCall
from talkover.engines.protocols import (
    LLM,
    SPEECH_CAPABILITIES,
    STT,
    TTS,
    AudioChunk,
    Capabilities,
    STTStream,
    Voice,
)
from talkover.turns.events import Transcript

QUESTION = "What is the weather like today?"
ANSWER = "This is a scripted reply. No model heard you or wrote it. It goes on for a few seconds."
WORD_MS = 300
VOICE_FREQUENCIES_HZ = {"middle": 220, "low": 160, "high": 330}


class ScriptedSTT(STT):
    """Transcribes each utterance as the next of `texts`, whatever its audio."""

    name = "scripted"

    def __init__(self, texts: Sequence[str] = (QUESTION,)) -> None:
        self._texts = texts

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return _ScriptedSTTStream(self._texts, start_ms)


class _ScriptedSTTStream:
    def __init__(self, texts: Sequence[str], start_ms: int) -> None:
        self._texts = cycle(texts)
        self._end_ms = start_ms
        self._latest = Transcript("", -1, -1, final=True)
        self._changed = asyncio.Event()

    def push(self, pcm: bytes) -> None:
        self._end_ms += len(pcm) // IN_BYTES_PER_MS

    def request(self, start_ms: int, final: bool) -> None:
        text = self._latest.text if start_ms == self._latest.start_ms else next(self._texts)
        self._latest = Transcript(text, start_ms, self._end_ms, final)
        self._changed.set()

    async def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        while await self._changed.wait():
            self._changed.clear()
            yield self._latest


class ScriptedLLM(LLM):
    """Generates `replies[n]` for a prompt with n assistant and tool messages, cyclically.

    Each word is one token, and takes `token_ms`. `prompts` contains the most recent prompts.
    """

    name = "scripted"

    def __init__(self, replies: Sequence[str | ToolCall] = (ANSWER,), token_ms: float = 0) -> None:
        self.prompts: deque[Sequence[ChatMessage]] = deque(maxlen=32)
        self._replies = replies
        self._token_ms = token_ms

    @property
    @override
    def capabilities(self) -> Capabilities:
        return Capabilities(schemas=False)  # its placeholders ignore the prompt and most keywords

    @override
    async def generate(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall]:
        self.prompts.append(prompt.messages)
        if prompt.schema:
            yield Say(json.dumps(_create_placeholder(prompt.schema)))
            return
        reply_index = sum(message["role"] in ("assistant", "tool") for message in prompt.messages)
        reply = self._replies[reply_index % len(self._replies)]
        if isinstance(reply, ToolCall):
            yield reply
            return
        remainder = f" {reply}".removeprefix(" " + prompt.prefix.strip())
        for token in re.findall(r"\s*\S+", f" {remainder.lstrip()}")[: prompt.max_tokens]:
            await asyncio.sleep(self._token_ms / 1000)
            yield Say(token)


def _create_placeholder(schema: Mapping[str, Any]) -> object:
    """Return a placeholder value for `schema`."""
    if "properties" in schema:
        return {name: _create_placeholder(part) for name, part in schema["properties"].items()}
    if "enum" in schema or "const" in schema:
        return schema.get("const") or schema["enum"][0]
    digits = re.findall(r"\[\d-\d\]", schema.get("pattern", ""))
    return "2" * len(digits) or "This is scripted text."


class ScriptedTTS(TTS):
    """Synthesizes a tone that lasts `WORD_MS` for each word."""

    name = "scripted"

    @property
    @override
    def capabilities(self) -> Capabilities:
        return replace(SPEECH_CAPABILITIES, streaming=False)

    @override
    async def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        yield AudioChunk(
            _create_tone(VOICE_FREQUENCIES_HZ[voice or "middle"]) * len(phrase.split()), OUT_RATE
        )

    @override
    async def list_voices(self) -> list[Voice]:
        return [
            Voice(name, name.title(), f"A {frequency_hz} Hz tone")
            for name, frequency_hz in VOICE_FREQUENCIES_HZ.items()
        ]


@cache
def _create_tone(frequency_hz: int) -> bytes:
    seconds = np.arange(WORD_MS * OUT_BYTES_PER_MS // 2) / OUT_RATE
    return to_pcm((0.12 * np.sin(2 * np.pi * frequency_hz * seconds)).astype(np.float32))
