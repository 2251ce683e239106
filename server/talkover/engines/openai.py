"""OpenAI's chat, transcription and speech endpoints, or any server that has them."""

import os
import re
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import replace
from typing import Any, cast, override

import httpx2
import openai
from openai.types.chat import ChatCompletionChunk

from talkover.audio.frames import IN_BYTES_PER_MS, IN_RATE, to_wav
from talkover.chat.completions_format import format_tool_message, format_tools
from talkover.chat.prompt import ChatMessage, Prompt, Say, ToolCall
from talkover.engines.clips import ClipSTTStream
from talkover.engines.errors import EngineBadRequestError
from talkover.engines.hosted import KEEP_ALIVE_S, HostedEngine, HostedLLM, HostedTTS, TokenUsage
from talkover.engines.protocols import (
    SPEECH_CAPABILITIES,
    STT,
    AudioChunk,
    Capabilities,
    STTStream,
    Voice,
)
from talkover.engines.tool_calls import GENERATED_ID_LENGTH, PartialToolCall, assign_call_ids
from talkover.errors import EngineError, SetupError
from talkover.runtime.context import get_request_context

OPENAI_URL = "https://api.openai.com/v1"
COMPATIBLE_SERVER_TIMEOUT_S = 30  # it may have to load its model first
SPEECH_RATE = 24_000
MAX_CALL_ID_LENGTH = 40
MAX_RECEIVED_CALL_IDS = 1024
VOICE_IDS = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"
RETIREMENT_NOTICE = (
    "OpenAI's own speech models end on 2027-01-06. "
    "Use another --tts, or --tts-url for a compatible server."
)


class _OpenAIEndpoint(HostedEngine):
    kind, key_variable = "openai", "OPENAI_API_KEY"

    def _create_client(self, key: str | None, url: str | None, timeout_s: float | None) -> None:
        explicit_url, url = url, url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        self.is_openai = httpx2.URL(url).host.endswith(".openai.com")
        if explicit_url and not self.is_openai:
            key = key or "none"  # OPENAI_API_KEY must not be sent to another server
        self.timeout_s = timeout_s or (
            self.timeout_s if self.is_openai else COMPATIBLE_SERVER_TIMEOUT_S
        )
        http = openai.DefaultAsyncHttpxClient(limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_S))
        self.client = openai.AsyncOpenAI(
            api_key=self.resolve_key(key), base_url=url, max_retries=0, http_client=http
        )
        # The SDK imports these on first use, which would stall the media clock in mid-call.
        _ = self.client.chat.completions, self.client.audio.speech, self.client.models

    @override
    async def probe(self) -> None:
        await self.client.models.with_raw_response.list()

    @override
    async def stop(self) -> None:
        await self.client.close()


class OpenAI(_OpenAIEndpoint, HostedLLM):
    """The chat model `model` of OpenAI, or of the compatible server at `url`.

    `key` is the API key, `timeout_s` applies to each chunk, and `context` is the context size in
    tokens. `options`, such as `temperature`, are added to each request.
    """

    def __init__(
        self,
        model: str = "gpt-6-luna",
        *,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float | None = None,
        context: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, 8, context or (4096 if url else 32_000))
        self._create_client(key, url, timeout_s)
        # Reasoning takes seconds, and these models refuse tools on this endpoint while it is on.
        can_disable_reasoning = re.match(r"gpt-(5\.\d(-mini|-nano)?$|[\d.]+-luna)", model)
        self._options = ({"reasoning_effort": "none"} if can_disable_reasoning else {}) | options
        # Without `store`, an OpenAI project that logs by default retains every conversation.
        self._sends_store_false = "store" not in options
        self._received_call_ids: deque[str] = deque(maxlen=MAX_RECEIVED_CALL_IDS)

    @override
    async def chat(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall | TokenUsage]:
        messages = _format_messages(assign_call_ids(prompt.messages, self._is_valid_call_id))
        request: dict[str, Any] = {"messages": list(messages), **self._options}
        if prompt.tools:
            request["tools"] = format_tools(prompt.tools)
        if prompt.schema:
            json_schema = {"name": "answer", "strict": True, "schema": prompt.schema}
            request["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if prompt.max_tokens:
            request["max_completion_tokens" if self.is_openai else "max_tokens"] = prompt.max_tokens
        calls: defaultdict[int, PartialToolCall] = defaultdict(PartialToolCall)
        is_finished = False
        async with await self._create_stream(request) as chunks:
            async for chunk in chunks:
                if chunk.usage:
                    yield TokenUsage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
                for choice in chunk.choices or ():
                    is_finished = is_finished or choice.finish_reason is not None
                    if not choice.delta:
                        continue
                    for part in choice.delta.tool_calls or ():
                        call = calls[part.index]
                        call.id = call.id or str(part.id or "")  # some servers repeat or omit it
                        if part.function:
                            call.name += part.function.name or ""
                            call.arguments += part.function.arguments or ""
                    yield Say(choice.delta.content or choice.delta.refusal or "")
        if not is_finished:
            raise EOFError
        for tool_call in [call.parse() for call in calls.values() if call.name or call.arguments]:
            self._received_call_ids.append(tool_call.id)
            yield tool_call

    def _is_valid_call_id(self, call_id: str) -> bool:
        if self.is_openai:
            return len(call_id) <= MAX_CALL_ID_LENGTH
        # A compatible server's format is unknown: send its own IDs, or the strictest format.
        is_portable = (
            len(call_id) == GENERATED_ID_LENGTH and call_id.isascii() and call_id.isalnum()
        )
        return is_portable or call_id in self._received_call_ids

    async def _create_stream(
        self, request: dict[str, Any]
    ) -> openai.AsyncStream[ChatCompletionChunk]:
        """Send `store: false`, also to gateways. Omit it for a server that rejects the field."""

        async def send_request(**fields: Any) -> openai.AsyncStream[ChatCompletionChunk]:
            chunks = await self.client.chat.completions.create(
                model=self.model, stream=True, stream_options={"include_usage": True}, **fields
            )
            return cast(openai.AsyncStream[ChatCompletionChunk], chunks)

        if self._sends_store_false:
            try:
                return await send_request(**request, store=False)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if self.is_openai or not re.search(r"\bstore\b", str(error.body)):
                    raise
        stream = await send_request(**request)
        self._sends_store_false = False
        return stream


def _format_messages(messages: Iterable[ChatMessage]) -> Iterator[dict[str, Any]]:
    for message in messages:
        if message["role"] == "tool":
            call, result = format_tool_message(message)
            yield {"role": "assistant", "tool_calls": [call]}
            yield result
        else:
            yield dict(message)


class OpenAITranscription(_OpenAIEndpoint, STT):
    """Clip transcription by `model` of OpenAI, or of the compatible server at `url`.

    `key` is the API key, and `timeout_s` applies to each request.
    """

    def __init__(
        self,
        model: str = "gpt-transcribe",
        *,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float | None = None,
    ) -> None:
        super().__init__(model, 6)
        self._create_client(key, url, timeout_s)
        self._transcriptions = self.client.audio.transcriptions

    @property
    @override
    def capabilities(self) -> Capabilities:
        return replace(SPEECH_CAPABILITIES, streaming=False)

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return ClipSTTStream(self.transcribe, start_ms)

    async def transcribe(self, pcm: bytes, final: bool) -> str:
        """Return the text of `pcm`. The request is the same whether or not it is `final`."""
        return "".join([text async for text in self.guard_stream(self._transcribe(pcm))]).strip()

    async def _transcribe(self, pcm: bytes) -> AsyncGenerator[str]:
        code = get_request_context().language
        language_option: Any = (
            {"languages": [code]} if self.model == "gpt-transcribe" else {"language": code}
        )
        file = "speech.wav", to_wav(pcm, IN_RATE), "audio/wav"
        self.record_usage("audio_ms", len(pcm) // IN_BYTES_PER_MS)
        yield (
            await self._transcriptions.create(model=self.model, file=file, **language_option)
        ).text


class OpenAISpeech(_OpenAIEndpoint, HostedTTS):
    """Speech synthesis by `model` of the compatible server at `url`, by default in `voice`.

    `key` is the API key, and `timeout_s` applies to each chunk.
    """

    def __init__(
        self,
        model: str = "",
        *,
        voice: str = "alloy",
        key: str | None = None,
        url: str | None = None,
        timeout_s: float | None = None,
    ) -> None:
        if not model:
            raise SetupError(f"--tts openai has no default model: {RETIREMENT_NOTICE}")
        super().__init__(model, 4, voice)
        self._create_client(key, url, timeout_s)

    @override
    async def synthesize(self, phrase: str, voice: str) -> AsyncGenerator[AudioChunk]:
        async with self.client.audio.speech.with_streaming_response.create(
            model=self.model, voice=voice, input=phrase, response_format="pcm"
        ) as response:
            async for pcm in response.iter_bytes():
                yield AudioChunk(pcm, SPEECH_RATE)

    @override
    async def list_voices(self) -> list[Voice]:
        # No endpoint lists voices, so a compatible server has only the configured one.
        names = VOICE_IDS.split() if self.is_openai else []
        return [Voice(name, name.title()) for name in dict.fromkeys([self._voice, *names])]

    @override
    def classify_error(self, error: Exception) -> EngineError:
        is_rejected = getattr(error, "status_code", None) in (400, 403, 404, 410)
        if is_rejected and self.model.startswith(("tts-1", "gpt-4o-mini-tts")):
            return EngineBadRequestError(f"{self.name} rejected the request. {RETIREMENT_NOTICE}")
        return super().classify_error(error)
