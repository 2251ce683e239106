"""Failover, retry and back-off. Every engine that the server uses is in a failover chain.

- Failover: after any `EngineError`, the next engine resumes the request, so no words are lost.
- Retry: in a chain of one, the engine gets `RETRY_COUNT` more attempts, without a delay.
- Back-off: for `BACKOFF_S` after a failure, an engine is attempted only after the others.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, override

from talkover.audio.frames import FRAME_MS, SAMPLE_BYTES
from talkover.chat.prompt import Prompt, Say, ToolCall
from talkover.engines.audio_buffer import AudioBuffer
from talkover.engines.errors import (
    EngineBadRequestError,
    EngineOutageError,
    EngineRateLimitError,
    EngineRefusalError,
)
from talkover.engines.protocols import (
    LLM,
    STT,
    TTS,
    AudioChunk,
    Capabilities,
    Engine,
    STTStream,
    Voice,
)
from talkover.errors import EngineError
from talkover.turns.events import Transcript

log = logging.getLogger(__name__)

RETRY_COUNT = 1
BACKOFF_S = 30
RETRY_RESET_MS = 10_000  # an STT stream that lasts this long gets all its attempts again
PENDING_REQUEST_TIMEOUT_MS = 30_000
MAX_MS_PER_CHARACTER = 100  # without word timestamps, repeating a word is better than losing one
EMPTY_CHAIN_CAPABILITIES = Capabilities(streaming=False, schemas=False)
ERROR_TYPES = (EngineOutageError, EngineRateLimitError, EngineBadRequestError, EngineRefusalError)


class FailoverChain[E: Engine](Engine):
    """An engine that delegates to `engines`, which are in order of preference."""

    def __init__(self, engines: Sequence[E]) -> None:
        self.engines = engines
        self.name = ",".join(engine.name for engine in engines)
        self._backoff_deadlines: dict[E, float] = {}

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self.engines[0].capabilities if self.engines else EMPTY_CHAIN_CAPABILITIES

    @property
    @override
    def pids(self) -> Sequence[int]:
        return [pid for engine in self.engines for pid in engine.pids]

    @override
    async def start(self, report: Callable[[str], None]) -> None:
        await start_engines(self.engines, report)

    @override
    async def warm(self) -> None:
        for engine in self.get_attempt_order()[:1]:
            await engine.warm()

    @override
    async def stop(self) -> None:
        await asyncio.gather(*(engine.stop() for engine in self.engines))

    def get_attempt_order(self) -> list[E]:
        """Return the engine of each attempt at a request, including retries.

        Engines that are unavailable or in back-off come last.
        """
        if len(self.engines) == 1:
            return [self.engines[0]] * (1 + RETRY_COUNT)
        return sorted(self.engines, key=lambda e: not e.is_available or self._is_in_backoff(e))

    @contextmanager
    def fail_over_on_error(self, engine: E, errors: list[EngineError]) -> Iterator[None]:
        """Suppress an `EngineError`, append it to `errors`, and start the back-off of `engine`."""
        try:
            yield
        except EngineError as error:
            log.warning("%s", error)
            self._backoff_deadlines[engine] = asyncio.get_running_loop().time() + BACKOFF_S
            errors.append(error)

    def _is_in_backoff(self, engine: E) -> bool:
        deadline = self._backoff_deadlines.get(engine)
        return deadline is not None and asyncio.get_running_loop().time() < deadline


async def start_engines(engines: Sequence[Engine], report: Callable[[str], None]) -> None:
    """Start `engines` concurrently, passing `report` to each.

    The first failure is raised only after all have finished, so that none is left half started.
    """
    starts = (engine.start(report) for engine in engines)
    for failure in await asyncio.gather(*starts, return_exceptions=True):
        if failure:
            raise failure


def _combine_errors(errors: Sequence[EngineError]) -> EngineError:
    """Return one error with each distinct message. It keeps the type that all `errors` share."""
    shared_types = (t for t in ERROR_TYPES if all(isinstance(error, t) for error in errors))
    error_type: type[EngineError] = next(shared_types, EngineError)
    return error_type(" ".join(dict.fromkeys(map(str, errors))))


class LLMChain(FailoverChain[LLM], LLM):
    """LLM failover: the next engine continues from the text that was already generated."""

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self._get_current_engine().capabilities if self.engines else EMPTY_CHAIN_CAPABILITIES

    @override
    async def generate(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall]:
        self._get_current_engine()  # raises if the chain is empty
        generated, errors = "", list[EngineError]()
        for engine in self.get_attempt_order():
            with self.fail_over_on_error(engine, errors):
                steps = engine.generate(replace(prompt, prefix=prompt.prefix + generated))
                async with aclosing(steps):
                    if prompt.schema:  # partial JSON is unusable, so it is buffered until complete
                        yield Say("".join([s.text async for s in steps if isinstance(s, Say)]))
                    async for step in steps:
                        generated += step.text if isinstance(step, Say) else ""
                        yield step
                return
        raise _combine_errors(errors)

    # These two are not retried: their callers have a fallback, and no time for a second attempt.

    @override
    async def generate_scores(self, prompt: Prompt, limits: Sequence[int]) -> list[int]:
        return await self._get_current_engine().generate_scores(prompt, limits)

    @override
    async def compute_end_probability(self, prompt: Prompt) -> float | None:
        return await self._get_current_engine().compute_end_probability(prompt)

    def _get_current_engine(self) -> LLM:
        if not self.engines:
            raise EngineError("This server has no chat model. Start it with --llm, or `llm=`.")
        return self.get_attempt_order()[0]


class TTSChain(FailoverChain[TTS], TTS):
    """TTS failover: the next engine starts at the truncated word, in its own default voice."""

    @override
    async def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        words, errors = phrase.split(), list[EngineError]()
        offset_ms, yielded_start_count = 0.0, 0
        for engine in self.get_attempt_order():
            duration_ms, starts_ms = 0.0, list[int]()
            with self.fail_over_on_error(engine, errors):
                engine_voice = voice if engine is self.engines[0] else None
                async with aclosing(engine.speak(" ".join(words), engine_voice)) as chunks:
                    async for chunk in chunks:
                        duration_ms += 1000 * len(chunk.pcm) / SAMPLE_BYTES / chunk.rate
                        starts_ms += chunk.word_starts_ms
                        reached = [ms for ms in starts_ms[yielded_start_count:] if ms < duration_ms]
                        yielded_start_count += len(reached)
                        yield replace(chunk, word_starts_ms=[int(offset_ms + s) for s in reached])
                if not duration_ms:
                    raise EngineError(f"{engine.name} returned no audio for a sentence.")
                return
            estimated_ends_ms = accumulate(MAX_MS_PER_CHARACTER * (len(word) + 1) for word in words)
            ends_ms = starts_ms[1:] if starts_ms else estimated_ends_ms
            complete_count = min(sum(end_ms <= duration_ms for end_ms in ends_ms), len(words) - 1)
            words, offset_ms = words[complete_count:], offset_ms + duration_ms
            yielded_start_count = max(0, yielded_start_count - complete_count)
        raise _combine_errors(errors)

    @override
    async def list_voices(self) -> list[Voice]:
        return await self.engines[0].list_voices()


class STTChain(FailoverChain[STT], STT):
    """STT failover: the next engine gets the audio that has no stable transcript yet."""

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return _FailoverSTTStream(self, start_ms)


class _FailoverSTTStream:
    """Buffers the audio of the pending request, to replay it to the next engine's stream."""

    def __init__(self, chain: STTChain, start_ms: int) -> None:
        self._chain = chain
        self._audio = AudioBuffer(start_ms)
        self._stream: STTStream | None = None
        self._pending_request: tuple[int, bool] | None = None
        self._latest = Transcript("", start_ms, start_ms, final=True)

    def push(self, pcm: bytes) -> None:
        if self._audio.end_ms - self._audio.last_request_ms > PENDING_REQUEST_TIMEOUT_MS:
            self._pending_request = None
        self._audio.push(pcm, in_use=self._pending_request is not None)
        if self._stream:
            self._stream.push(pcm)

    def request(self, start_ms: int, final: bool) -> None:
        self._pending_request, self._audio.last_request_ms = (start_ms, final), self._audio.end_ms
        self._discard_frames_before(start_ms)
        if self._stream:
            self._stream.request(start_ms, final)

    async def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        engines, errors = self._chain.get_attempt_order(), list[EngineError]()
        while engines:
            engine, attempt_start_ms = engines.pop(0), self._audio.end_ms
            with self._chain.fail_over_on_error(engine, errors):
                try:
                    async with aclosing(self._replay_audio(engine)) as transcripts:
                        async for transcript in transcripts:
                            yield transcript
                finally:
                    self._stream = None
            if self._audio.end_ms - attempt_start_ms > RETRY_RESET_MS:
                engines, errors = self._chain.get_attempt_order(), errors[-1:]
        raise _combine_errors(errors)

    async def _replay_audio(self, engine: STT) -> AsyncGenerator[Transcript]:
        latest, audio = self._latest, self._audio
        from_ms = latest.end_ms if latest.is_stable else latest.start_ms
        from_ms = max(from_ms, self._pending_request[0]) if self._pending_request else from_ms
        self._discard_frames_before(from_ms)
        self._stream = engine.open_stream(audio.start_ms)
        self._stream.push(audio.read_until(audio.end_ms))
        if self._pending_request:
            self._stream.request(*self._pending_request)
        from_ms = audio.start_ms
        async with aclosing(self._stream.stream_transcripts()) as transcripts:
            async for transcript in transcripts:
                if self._latest is latest and not latest.is_stable:
                    # Retract the partial transcript of the audio that is being replayed.
                    yield Transcript("", from_ms, transcript.end_ms, final=False)
                self._latest = transcript
                if transcript.is_stable:  # no replay starts before it
                    self._discard_frames_before(transcript.start_ms)
                if transcript.is_stable and transcript.end_ms >= audio.last_request_ms:
                    self._pending_request = None
                yield transcript

    def _discard_frames_before(self, time_ms: int) -> None:
        self._audio.discard_before(time_ms - time_ms % FRAME_MS)


@dataclass(frozen=True)
class Engines:
    """A server's failover chain for each role."""

    stt: STTChain
    llm: LLMChain
    tts: TTSChain

    def get_by_role(self) -> dict[str, FailoverChain[Any]]:
        """Return the chains that have at least one engine."""
        return {role: chain for role, chain in vars(self).items() if chain.engines}
