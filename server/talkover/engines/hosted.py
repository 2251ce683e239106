"""Base classes of hosted engines: API keys, timeouts, connection warming and error mapping."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, override

from talkover.chat.prompt import Prompt, Say, ToolCall, fit_to_context
from talkover.engines.errors import EngineBadRequestError, EngineOutageError, EngineRateLimitError
from talkover.engines.protocols import LLM, TTS, AudioChunk, Capabilities, Engine
from talkover.errors import EngineError, SetupError
from talkover.runtime.watchdog import suspend_watchdog
from talkover.settings import read_dotenv

KEEP_ALIVE_S = 300  # with the HTTP libraries' default of 5 s, every turn would reconnect
WARM_INTERVAL_S = 45
MAX_REPLY_TOKENS = 1024  # reserved in the context

PREFIX_INSTRUCTION = "Give your reply now. It must begin with exactly this, and then go on: "


class VendorStreamError(Exception):
    """A failure that a vendor reports inside a stream, with its HTTP `status_code` or `code`."""

    def __init__(self, status_code: int | None = None, code: str | None = None) -> None:
        self.status_code, self.code = status_code, code


class TokenUsage(NamedTuple):
    """The token counts of one chat request."""

    input_tokens: int
    output_tokens: int


class HostedEngine(Engine):
    """An engine that requests `model` from a vendor over the network."""

    kind: ClassVar[str]
    key_variable: ClassVar[str]
    """The environment variable that contains the API key."""

    def __init__(self, model: str, timeout_s: float) -> None:
        read_dotenv()
        self.name = f"{self.kind}:{model}"
        self.model = model
        self.timeout_s = timeout_s
        """The timeout of a response, and of each chunk of a stream."""
        self._warm_until = 0.0

    def resolve_key(self, key: str | None) -> str:
        """Return `key`, or else the value of `key_variable`. Raise `SetupError` if invalid."""
        key = (key or os.environ.get(self.key_variable, "")).strip()
        if not key:
            raise SetupError(
                f"{self.name} needs a key. Set {self.key_variable}, or put it in .env."
            )
        if not (key.isascii() and key.isprintable()):
            raise SetupError(
                f"{self.key_variable} contains non-ASCII or control characters. Copy it again."
            )
        return key

    async def probe(self) -> None:
        """Send a request that is not billed, to open a connection and validate the API key."""

    @override
    async def start(self, report: Callable[[str], None]) -> None:
        # Never fatal: a key may lack permission only for the probe, or the network come up later.
        try:
            await self._run_probe()
        except EngineError as error:
            report(str(error))

    @override
    async def warm(self) -> None:
        if asyncio.get_running_loop().time() >= self._warm_until:
            with suppress(EngineError):
                await self._run_probe()

    async def _run_probe(self) -> None:
        self._warm_until = asyncio.get_running_loop().time() + WARM_INTERVAL_S
        with self.translate_errors():
            try:
                async with asyncio.timeout(self.timeout_s):
                    await self.probe()
            except Exception as error:
                # Many compatible servers have no endpoint that lists models.
                if _get_status_code(error) not in (404, 405):
                    raise

    async def guard_stream[T](self, stream: AsyncGenerator[T]) -> AsyncGenerator[T]:
        """Yield the items of `stream`, each within `timeout_s`, and translate its errors."""
        self._warm_until = 0  # a stream that is cancelled closes its connection
        with self.translate_errors():
            async with aclosing(stream):
                while True:
                    with suspend_watchdog():
                        async with asyncio.timeout(self.timeout_s):
                            item = await anext(stream, None)
                    if item is None:
                        break
                    yield item
        self._warm_until = asyncio.get_running_loop().time() + WARM_INTERVAL_S

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise each exception as an `EngineError`, with no cause: a vendor's may quote the key."""
        try:
            yield
        except EngineError:
            raise
        except Exception as error:
            raise self.classify_error(error) from None

    def classify_error(self, error: Exception) -> EngineError:
        """Return the typed error for `error`, an exception of the vendor's SDK or the network."""
        name, status, type_name = self.name, _get_status_code(error), type(error).__name__
        detail = f"{getattr(error, 'code', '')} {getattr(error, 'body', '')}".lower()
        if status == 402 or any(word in detail for word in ("quota", "credit", "billing")):
            return EngineRateLimitError(f"{name} has used up its quota. Add credit to the account.")
        if status in (401, 403):
            return EngineBadRequestError(f"{name} refused the key. Check {self.key_variable}.")
        if status == 404:
            return EngineBadRequestError(
                f"{name} was not found. Check the names of the model and the voice, and the URL."
            )
        if status == 429:
            return EngineRateLimitError(f"{name} is over its rate limit. Try again shortly.")
        if status and (status >= 500 or status == 408):
            return EngineOutageError(f"{name} failed (HTTP {status}).")
        if status and status >= 400:
            return EngineBadRequestError(f"{name} rejected the request (HTTP {status}).")
        if "Timeout" in type_name:
            return EngineOutageError(f"{name} timed out after {self.timeout_s:g} s.")
        if isinstance(error, OSError) or type_name in ("APIConnectionError", "ConnectError"):
            return EngineOutageError(f"{name} is unreachable. Check the network and the URL.")
        return EngineOutageError(f"{name} sent an incomplete or invalid response ({type_name}).")


class HostedLLM(HostedEngine, LLM):
    """A hosted chat model with a context size of `context` tokens. A vendor implements `chat`."""

    def __init__(self, model: str, timeout_s: float, context: int) -> None:
        super().__init__(model, timeout_s)
        self._capabilities = Capabilities(context_size=context)

    @property
    @override
    def capabilities(self) -> Capabilities:
        return self._capabilities

    def chat(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall | TokenUsage]:
        """Yield the vendor's reply to `prompt`, and the token usage if the vendor reports it."""
        raise NotImplementedError

    @override
    async def generate(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall]:
        tools = json.dumps([[tool.description, tool.parameters] for tool in prompt.tools])
        messages = list(prompt.messages)
        if context_size := self.capabilities.context_size:
            reserved = min(MAX_REPLY_TOKENS, context_size // 4) + _estimate_max_tokens(tools)
            messages = fit_to_context(messages, context_size - reserved, _estimate_max_tokens)
        if prompt.prefix:  # few servers support a prefilled assistant message
            messages.append({"role": "user", "content": PREFIX_INSTRUCTION + prompt.prefix.strip()})
        prefix_filter = _PrefixFilter(prompt.prefix)
        output_chars, usage, has_content = 0, None, False
        steps = self.guard_stream(self.chat(replace(prompt, messages=messages)))
        try:
            async with aclosing(steps):
                async for step in steps:
                    if isinstance(step, TokenUsage):
                        usage = step
                    elif isinstance(step, ToolCall):
                        output_chars, has_content = output_chars + len(str(step)), True
                        yield step
                    elif step.text:
                        output_chars += len(step.text)
                        has_content = has_content or bool(step.text.strip())
                        if text := prefix_filter.filter_token(step.text):
                            yield Say(text)
        except EngineError:
            usage = usage or (None if output_chars else TokenUsage(0, 0))
            raise
        finally:  # a cancelled stream is billed, but never reports its usage
            input_chars = len(tools) + sum(len(message["content"]) for message in messages)
            usage = usage or TokenUsage(-(-input_chars // 4), -(-output_chars // 4))
            self.record_usage("input_tokens", usage.input_tokens)
            self.record_usage("output_tokens", usage.output_tokens)
        if not has_content:
            raise EngineError(f"{self.name} returned an empty reply.")


class _PrefixFilter:
    """Removes `prefix` from the start of a token stream, if the model repeated it."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix.strip()
        self._buffer: str | None = "" if self._prefix else None

    def filter_token(self, token: str) -> str:
        if self._buffer is None:
            return token
        text = self._buffer = (self._buffer + token).lstrip()
        if self._prefix.startswith(text):
            return ""
        self._buffer = None
        if text.startswith(self._prefix):
            return text.removeprefix(self._prefix)
        return f" {text}" if text[0].isalnum() else text


class HostedTTS(HostedEngine, TTS):
    """A hosted TTS engine whose default voice is `voice`. A vendor implements `synthesize`."""

    def __init__(self, model: str, timeout_s: float, voice: str) -> None:
        super().__init__(model, timeout_s)
        self._voice = voice

    def synthesize(self, phrase: str, voice: str) -> AsyncGenerator[AudioChunk]:
        """Yield the vendor's audio for `phrase` in the voice with the ID `voice`."""
        raise NotImplementedError

    @override
    async def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        is_billed = False
        chunks = self.guard_stream(self.synthesize(phrase, voice or self._voice))
        async with aclosing(chunks):
            async for chunk in chunks:
                if not is_billed:
                    self.record_usage("characters", len(phrase))
                is_billed = True
                yield chunk


@cache
def _get_tls_context() -> ssl.SSLContext:
    """Cached, because loading the system's certificates takes longer than a frame."""
    return ssl.create_default_context()


def get_websocket_options(url: str) -> dict[str, Any]:
    """Return the keyword arguments of `websockets.connect` for `url`."""
    return {
        "ssl": _get_tls_context() if url.startswith("wss") else None,
        "close_timeout": 0.2,
        "compression": None,
    }


def _get_status_code(error: Exception) -> int | None:
    status = getattr(error, "status_code", None)
    return status or getattr(getattr(error, "response", None), "status_code", None)


def _estimate_max_tokens(text: str) -> int:
    """Overestimate, because the server's tokenizer is unknown. A digit is often a whole token."""
    return 8 + len(text.encode()) // 3 + sum(map(text.count, "0123456789"))
