"""The local engines: adapters that submit jobs to a `ModelServer`."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, override

from talkover.audio.frames import IN_BYTES_PER_MS
from talkover.chat.completions_format import format_tools
from talkover.chat.prompt import ChatMessage, Prompt, Say, ToolCall
from talkover.engines.clips import ClipSTTStream
from talkover.engines.errors import EngineBadRequestError, EngineOutageError, EngineRateLimitError
from talkover.engines.protocols import (
    LLM,
    SPEECH_CAPABILITIES,
    STT,
    TTS,
    AudioChunk,
    Capabilities,
    Engine,
    STTStream,
    Voice,
    build_digit_pattern,
)
from talkover.errors import EngineError
from talkover.inference.protocol import InvalidJobError, JobError, ModelServer, QueueFullError
from talkover.runtime.context import Priority, get_request_context

MIN_LARGE_MODEL_BYTES = 600e6  # about a billion parameters, at four bits each
CONSTRAINED_SAMPLING = {"temperature": 0.3, "repeat_penalty": 1}


class _LocalEngine(Engine):
    def __init__(self, server: ModelServer, capabilities: Capabilities) -> None:
        self.name = server.name
        self._server = server
        self._capabilities = replace(capabilities, fast_prefill=False, shares_cpu=True)

    @property
    @override
    def is_available(self) -> bool:
        return self._server.is_ready

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self._capabilities

    @property
    @override
    def pids(self) -> Sequence[int]:
        return self._server.pids

    @override
    async def start(self, report: Callable[[str], None]) -> None:
        await self._server.start(report)

    @override
    async def stop(self) -> None:
        await self._server.stop()

    async def _stream_job(
        self, method: str, *arguments: Any, is_background: bool = False
    ) -> AsyncGenerator[Any]:
        context = get_request_context()

        def get_priority() -> Priority:
            return Priority.BACKGROUND if is_background else context.priority

        try:
            async with aclosing(
                self._server.submit_job(method, arguments, get_priority)
            ) as results:
                async for result in results:
                    yield result
        except QueueFullError as error:
            raise EngineRateLimitError(str(error)) from error
        except InvalidJobError as error:
            raise EngineBadRequestError(str(error)) from error
        except JobError as error:
            raise EngineOutageError(str(error)) from error

    async def _run_job(self, method: str, *arguments: Any, is_background: bool = False) -> Any:
        """Return the only result of a job."""
        stream = self._stream_job(method, *arguments, is_background=is_background)
        async with aclosing(stream):
            (result,) = [result async for result in stream]
        return result


class LocalSTT(_LocalEngine, STT):
    """Speech recognition by the Whisper model of `server`."""

    def __init__(self, server: ModelServer) -> None:
        super().__init__(server, replace(SPEECH_CAPABILITIES, streaming=False))

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return ClipSTTStream(self.transcribe, start_ms, partial(self.transcribe, verify=True))

    async def transcribe(self, pcm: bytes, final: bool, verify: bool = False) -> str:
        """Return the text of `pcm`, at background priority unless it is `final`.

        With `verify`, a final transcript is always checked for omitted speech.
        """
        self.record_usage("audio_ms", len(pcm) // IN_BYTES_PER_MS)
        arguments = pcm, final, get_request_context().speaker_names, verify
        return str(await self._run_job("transcribe", *arguments, is_background=not final))


class LocalLLM(_LocalEngine, LLM):
    """The chat model of `server`, with `context_size` tokens and a file of `model_byte_count`."""

    def __init__(self, server: ModelServer, context_size: int, model_byte_count: int) -> None:
        is_large = model_byte_count >= MIN_LARGE_MODEL_BYTES
        super().__init__(
            server,
            Capabilities(tools=is_large, long_instructions=is_large, context_size=context_size),
        )

    @override
    def generate(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall]:
        options: dict[str, Any] = {}
        if prompt.schema:
            options = {"json_schema": prompt.schema, **CONSTRAINED_SAMPLING}
        if prompt.max_tokens:
            options["max_tokens"] = prompt.max_tokens
        return self._stream_steps(prompt, options)

    @override
    async def compute_end_probability(self, prompt: Prompt) -> float | None:
        return float(await self._run_job("compute_end_probability", *_serialize_prompt(prompt)))

    @override
    async def generate_scores(self, prompt: Prompt, limits: Sequence[int]) -> list[int]:
        grammar = f"root ::= {build_digit_pattern(limits)}"
        options = {"grammar": grammar, "max_tokens": len(limits), **CONSTRAINED_SAMPLING}
        steps = self._stream_steps(prompt, options)
        digits = "".join([step.text async for step in steps if isinstance(step, Say)])
        return [*map(int, digits)]

    async def _stream_steps(
        self, prompt: Prompt, options: dict[str, Any]
    ) -> AsyncGenerator[Say | ToolCall]:
        results = self._stream_job("generate", *_serialize_prompt(prompt), prompt.prefix, options)
        async with aclosing(results):
            async for result in results:
                if isinstance(result, str):
                    self.record_usage("output_tokens", 1)
                    yield Say(result)
                elif isinstance(result, int):
                    self.record_usage("input_tokens", result)
                else:
                    self.record_usage("output_tokens", result["token_count"])
                    for call in self._decode_calls(result["calls"]):
                        yield call

    def _decode_calls(self, calls: list[dict[str, str]]) -> list[ToolCall]:
        try:
            return [ToolCall(call["name"], dict(json.loads(call["arguments"]))) for call in calls]
        except (ValueError, TypeError) as error:  # such as a call that max_tokens truncated
            raise EngineError(
                f"{self.name} generated a malformed tool call. Tools need a larger model."
            ) from error


def _serialize_prompt(prompt: Prompt) -> tuple[str, list[ChatMessage], list[dict[str, Any]]]:
    """Return the KV cache key, the messages and the tool definitions of `prompt`.

    System messages come first. Adjacent messages of one role are merged, except for tool results.
    """
    chat: list[ChatMessage] = []
    for message in sorted(prompt.messages, key=lambda message: message["role"] != "system"):
        if chat and chat[-1]["role"] == message["role"] != "tool":
            chat[-1]["content"] += f"\n{message['content']}"
        else:
            chat.append(message.copy())
    return f"{get_request_context().call_id} {prompt.cache_key}", chat, format_tools(prompt.tools)


class LocalTTS(_LocalEngine, TTS):
    """Speech synthesis by the Piper voices of `server`. The first of `voice_ids` is the default."""

    def __init__(self, server: ModelServer, voice_ids: Sequence[str]) -> None:
        super().__init__(server, SPEECH_CAPABILITIES)
        self._voice_ids = voice_ids

    @override
    async def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        self.record_usage("characters", len(phrase))
        chunks = self._stream_job("speak", phrase, voice or self._voice_ids[0])
        async with aclosing(chunks):
            async for pcm, rate, word_starts_ms in chunks:
                yield AudioChunk(pcm, rate, word_starts_ms)

    @override
    async def list_voices(self) -> list[Voice]:
        # Piper voices are named LOCALE-SPEAKER-QUALITY.
        parts = ((id, [*id.split("-"), ""]) for id in self._voice_ids)
        return [Voice(id, (speaker or id).title(), locale) for id, (locale, speaker, *_) in parts]
