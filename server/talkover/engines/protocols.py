"""The interfaces of STT, LLM and TTS engines, and their capabilities."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Protocol, override

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from talkover.chat.prompt import ChatMessage, Prompt, Say, Tool, ToolCall
from talkover.errors import EngineError
from talkover.runtime.context import Unit, get_request_context
from talkover.turns.events import Transcript


@dataclass(frozen=True)
class Capabilities:
    """What callers of an engine may rely on. The defaults describe a large hosted chat model."""

    streaming: bool = True
    """STT: it consumes audio as it arrives, not in whole clips. LLM, TTS: output is incremental."""
    tools: bool = True
    """Whether a chat model calls tools reliably."""
    schemas: bool = True
    """Whether a chat model answers a prompt with JSON that matches any given `Prompt.schema`."""
    context_size: int | None = None
    """The tokens that a prompt and its reply may fill together, or None if no limit applies."""
    long_instructions: bool = True
    """Whether a chat model follows a long system prompt, and can judge a transcript."""
    fast_prefill: bool = True
    """Whether prompt length adds little latency, so that callers need not shorten prompts."""
    shares_cpu: bool = False
    """Whether it runs on this machine, where every request competes with live calls."""


SPEECH_CAPABILITIES = Capabilities(
    tools=False, schemas=False, long_instructions=False, fast_prefill=False
)
"""The defaults of STT and TTS engines, which have none of a chat model's capabilities."""


class Engine:
    """The lifecycle and usage metering that all engines share."""

    name: str
    """As shown in the banner and in records."""

    @property
    def is_available(self) -> bool:
        """False while the engine is known to be down."""
        return True

    @property
    def capabilities(self) -> Capabilities:
        """What the engine can do. A failover chain reports those of its current engine."""
        return Capabilities()

    @property
    def pids(self) -> Sequence[int]:
        """The IDs of the engine's processes on this machine."""
        return ()

    async def start(self, report: Callable[[str], None]) -> None:
        """Prepare for requests.

        `report` takes the message of a failure outside a request, for the operator and all callers.
        """

    async def warm(self) -> None:
        """Open a connection, because a request is likely soon."""

    async def stop(self) -> None:
        """Release the engine's connections and processes."""

    def record_usage(self, unit: Unit, amount: int) -> None:
        """Add `amount` of `unit` to this engine's usage in the current call."""
        get_request_context().usage[self.name, unit] += amount


class STTStream(Protocol):
    """One call's stream of speech recognition."""

    def push(self, pcm: bytes) -> None:
        """Append `pcm`, a whole number of frames of the caller's audio."""

    def request(self, start_ms: int, final: bool) -> None:
        """Request a transcript from `start_ms` until now. If `final`, a final one must follow."""

    def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        """Yield partial and final transcripts until the generator is closed."""


class STT(Engine):
    """A speech-to-text engine."""

    @property
    @override
    def capabilities(self) -> Capabilities:
        return SPEECH_CAPABILITIES

    def open_stream(self, start_ms: int) -> STTStream:
        """Return a new stream whose first frame is at `start_ms`."""
        raise NotImplementedError


def build_digit_pattern(limits: Sequence[int]) -> str:
    """Return a pattern that matches one digit for each of `limits`, from 0 up to that limit."""
    return "".join(f"[0-{limit}]" for limit in limits)


class LLM(Engine):
    """A chat model. An engine implements `generate`, on which the other methods build."""

    def generate(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall]:
        """Yield the reply to `prompt`. Old messages that exceed the context size are omitted."""
        raise NotImplementedError

    def respond(
        self, messages: Sequence[ChatMessage], tools: Sequence[Tool] = ()
    ) -> AsyncGenerator[Say | ToolCall]:
        """Yield the reply to `messages` as agent steps, which may call `tools`."""
        return self.generate(Prompt(messages, tools))

    def stream(self, messages: Sequence[ChatMessage]) -> AsyncGenerator[str]:
        """Yield the tokens of the reply to `messages`."""
        return self.stream_tokens(Prompt(messages))

    async def stream_tokens(self, prompt: Prompt) -> AsyncGenerator[str]:
        """Yield the tokens of the reply to `prompt`, without its tool calls."""
        async with aclosing(self.generate(prompt)) as steps:
            async for step in steps:
                if isinstance(step, Say):
                    yield step.text

    async def generate_text(self, prompt: Prompt) -> str:
        """Return the whole text of the reply to `prompt`."""
        return "".join([token async for token in self.stream_tokens(prompt)])

    async def generate_structured[Output: BaseModel](
        self, messages: Sequence[ChatMessage], form: type[Output]
    ) -> Output:
        """Return structured output: the reply to `messages`, constrained to the model `form`."""
        reply = await self.generate_text(Prompt(messages, schema=form.model_json_schema()))
        try:
            return form.model_validate_json(reply)
        except ValidationError as error:
            raise EngineError(f"{self.name} returned output that violates the schema.") from error

    async def generate_scores(self, prompt: Prompt, limits: Sequence[int]) -> list[int]:
        """Return the scores that `prompt` requests: for each of `limits`, a digit from 0 up to it.

        Digits take the fewest output tokens, and so have the lowest latency.
        """
        digits = Field(pattern=f"^{build_digit_pattern(limits)}$")
        model = create_model("Scores", __config__=ConfigDict(extra="forbid"), digits=(str, digits))
        return [*map(int, dict(await self.generate_structured(prompt.messages, model))["digits"])]

    async def compute_end_probability(self, prompt: Prompt) -> float | None:
        """Return the probability that the last message of `prompt` is complete, for endpointing.

        The result is None if the model cannot compute it cheaply.
        """
        return None


@dataclass(frozen=True)
class AudioChunk:
    """Mono 16-bit PCM, of any length and sample rate."""

    pcm: bytes
    rate: int
    word_starts_ms: Sequence[int] = ()
    """Offsets from the start of the phrase, if the engine provides word timestamps."""


@dataclass(frozen=True)
class Voice:
    """A voice of a TTS engine. `TTS.speak` takes its `id`."""

    id: str
    name: str
    description: str = ""


class TTS(Engine):
    """A text-to-speech engine."""

    @property
    @override
    def capabilities(self) -> Capabilities:
        return SPEECH_CAPABILITIES

    def speak(self, phrase: str, voice: str | None = None) -> AsyncGenerator[AudioChunk]:
        """Yield the audio of `phrase` in the voice with the ID `voice`, or in the default voice."""
        raise NotImplementedError

    async def list_voices(self) -> list[Voice]:
        """Return the voices that `speak` accepts."""
        return []
