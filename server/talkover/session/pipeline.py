"""The configuration of a call."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, override

from talkover.agents.protocol import Agent, TurnJudge
from talkover.audio.activity import VoiceDetector
from talkover.audio.frames import OUT_RATE, OUT_SILENCE
from talkover.chat.history import History
from talkover.chat.prompt import Tool
from talkover.engines.protocols import LLM, STT, TTS, AudioChunk, STTStream
from talkover.text.language import Language
from talkover.turns.events import Transcript
from talkover.turns.rules import TurnRules


@dataclass(frozen=True)
class Pipeline:
    """A call's agent, engines, tools, language and turn rules."""

    speakers: Mapping[str, str | None]
    """Each name, with its voice. The first speaks unless a reply names another."""
    agent: Agent
    judge: TurnJudge
    detector: Callable[[], VoiceDetector]
    stt: STT
    llm: LLM
    tts: TTS
    language: Language
    rules: TurnRules
    tools: Sequence[Tool] = ()
    speaks_first: Callable[[History], bool] = lambda history: False
    """Whether the agent opens the call, given the history of the earlier calls."""
    interruption_policy: Callable[[Agent], Agent] | None = None
    instructions: str = ""
    auto_reply: bool = True
    """If False, the agent replies only after `CallSession.request_reply`."""
    is_control: bool = False
    """Whether its replies are control messages, which agents never see."""
    plain_digits: bool = False
    """Whether keypad entries of any length are stored and sent unmasked."""

    @property
    def has_stt(self) -> bool:
        """Whether the server recognizes the caller's speech."""
        return not isinstance(self.stt, _NullSTT)

    def without_stt(self) -> Self:
        """Return a copy that recognizes no speech."""
        return replace(self, stt=_NullSTT())

    def without_tts(self) -> Self:
        """Return a copy whose replies arrive as captions only, without a delay."""
        return replace(self, tts=_NullTTS())


class _NullSTT(STT):
    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return self

    def push(self, pcm: bytes) -> None:
        pass

    def request(self, start_ms: int, final: bool) -> None:
        pass

    async def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        yield await asyncio.Future[Transcript]()


class _NullTTS(TTS):
    @override
    async def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        yield AudioChunk(OUT_SILENCE, OUT_RATE)
