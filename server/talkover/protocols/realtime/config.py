"""A Realtime session's configuration. An unsupported value fails validation, naming its field."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from talkover.audio.codecs import AudioEncoding
from talkover.errors import InvalidInputError

OPENAI_VOICES = (
    "alloy",
    "ash",
    "ballad",
    "cedar",
    "coral",
    "echo",
    "marin",
    "sage",
    "shimmer",
    "verse",
)
MAX_TEXT_CHARS = 100_000

Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=1)]
Ignored = dict[str, Any] | str | None
"""Accepted and echoed, as it changes nothing that a client relies on."""


class StrictModel(BaseModel):
    """A model that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class AudioFormat(StrictModel):
    """An audio encoding. `rate` is set only for PCM."""

    type: AudioEncoding = "audio/pcm"
    rate: Literal[24000, 8000] | None = None

    @model_validator(mode="after")
    def _validate_rate(self) -> Self:
        if self.type == "audio/pcm" and self.rate == 8000:
            raise ValueError("audio/pcm is supported only at 24000")
        self.rate = 24000 if self.type == "audio/pcm" else None
        return self


class TurnDetection(StrictModel):
    """Endpointing by the server. `threshold` and `prefix_padding_ms` are ignored."""

    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    create_response: bool = True
    interrupt_response: Literal[True] = True
    silence_duration_ms: int | None = Field(default=None, ge=0, le=10_000)
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    idle_timeout_ms: None = None
    threshold: float | None = None
    prefix_padding_ms: int | None = None


class AudioInput(StrictModel):
    """The caller's audio. If `turn_detection` is None, the client commits each turn."""

    format: AudioFormat = AudioFormat()
    turn_detection: TurnDetection | None = TurnDetection()
    transcription: dict[str, Any] | None = None
    noise_reduction: dict[str, Any] | None = None


class AudioOutput(StrictModel):
    """The agent's audio."""

    format: AudioFormat = AudioFormat()
    voice: str | None = None
    speed: float = Field(default=1, ge=1, le=1)


class AudioConfig(StrictModel):
    """The audio in both directions."""

    input: AudioInput = AudioInput()
    output: AudioOutput = AudioOutput()


class Function(BaseModel):
    """A tool that the client executes."""

    type: Literal["function"] = "function"
    name: str = Field(pattern=r"^[\w.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ResponseConfig(StrictModel):
    """The session fields that `response.create` may override for one response."""

    instructions: str = Field(default="", max_length=MAX_TEXT_CHARS)
    output_modalities: Modalities = ["audio"]
    tools: list[Function] = Field(default=[], max_length=128)
    tool_choice: Literal["auto", "none"] = "auto"
    max_output_tokens: Annotated[int, Field(ge=1)] | Literal["inf"] = "inf"
    audio: AudioConfig = AudioConfig()
    prompt: None = None
    reasoning: Ignored = None
    parallel_tool_calls: bool | None = None

    def check_voice(self, voice_ids: Collection[str]) -> None:
        """Raise `InvalidInputError` if the voice is neither in `voice_ids` nor one of OpenAI's."""
        if (voice := self.audio.output.voice) not in (None, *voice_ids, *OPENAI_VOICES):
            raise InvalidInputError(
                f"audio.output.voice: there is no {voice!r:.80}. See GET /api/voices."
            )


class SessionConfig(ResponseConfig):
    """The `session` object of the Realtime API."""

    type: Literal["realtime"] = "realtime"
    object: Literal["realtime.session"] = "realtime.session"
    id: str = ""
    model: str = Field(default="talkover", max_length=200)
    include: list[str] | None = Field(default=None, max_length=0)
    tracing: Ignored = None
    truncation: Ignored = None

    def merge(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with `changes` merged in recursively. The ID is kept."""
        return self.model_validate(_merge_json(self.model_dump(), changes) | {"id": self.id})


def _merge_json(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, Mapping)):
        return new
    if new.get("type", old.get("type")) != old.get("type"):  # another format, or another detector
        old = {}
    # A null turns a feature off. Where there is nothing to turn off, it changes nothing.
    nullable = "turn_detection", "transcription", "noise_reduction", "tracing"
    changes = {name: value for name, value in new.items() if value is not None or name in nullable}
    return old | {name: _merge_json(old.get(name), value) for name, value in changes.items()}
