"""Settings: a flag, then a TALKOVER_* variable, then `.env`, then `talkover.toml`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from platformdirs import user_data_path
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    HttpUrl,
    IPvAnyAddress,
    NonNegativeFloat,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from talkover import languages
from talkover.errors import SetupError
from talkover.settings import sources
from talkover.settings.dotenv_file import read_dotenv as read_dotenv
from talkover.turns.rules import TurnRules


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _split_commas(value: object) -> Any:
    items = _wrap_in_list(value)
    if not isinstance(items, list | tuple):
        return items
    return [part.strip() for item in items for part in str(item).split(",")]


def _normalize_origins(value: object) -> object:
    items = _split_commas(value)
    return [item.lower().rstrip("/") for item in items] if isinstance(items, list) else items


def _parse_port_range(value: object) -> object:
    bounds = re.split(r"[-–:]", str(value)) if isinstance(value, str | int) else value
    return bounds * 2 if isinstance(bounds, list) and len(bounds) == 1 else bounds


def is_loopback(host: str | None) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


Port = Annotated[int, Field(ge=1, le=65535)]
TurnUrl = Annotated[str, StringConstraints(pattern=r"^turns?:[^\s/]+$")]
Origin = Annotated[str, StringConstraints(pattern=r"^https?://[^/\s*]+$")]


class Price(BaseModel):
    """An engine's prices, in the operator's own currency and the units that vendors quote."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    per_audio_minute: NonNegativeFloat = 0
    per_million_input_tokens: NonNegativeFloat = 0
    per_million_output_tokens: NonNegativeFloat = 0
    per_million_characters: NonNegativeFloat = 0

    def compute_cost(self, unit: str, amount: int) -> float:
        """Return the cost of `amount` of `unit`: `audio_ms`, `characters` or a token count."""
        if unit == "audio_ms":
            return self.per_audio_minute * amount / 60_000
        return float(getattr(self, f"per_million_{unit}") * amount / 1e6)


class Settings(BaseSettings):
    """The server's configuration.

    `Settings(...)` takes only its keywords. `load_settings` also reads the environment and the
    files.
    """

    model_config = SettingsConfigDict(
        frozen=True,
        extra="forbid",
        str_strip_whitespace=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        validate_default=False,
    )
    _locations: dict[str, str] = PrivateAttr(default_factory=dict)

    host: str = Field("127.0.0.1", min_length=1, description="address to listen on")
    port: int = Field(8080, ge=0, le=65535, description="port to listen on; 0 picks a free one")
    workers: int = Field(1, ge=1, le=256, description="processes that take calls")
    drain_s: float = Field(120, ge=0, description="drain timeout for calls after SIGTERM")
    auth: bool = Field(True, description="require credentials; --no-auth works on loopback only")
    public_url: HttpUrl | None = Field(None, description="where callers reach the server")
    tls_cert: FilePath | None = Field(None, description="a PEM certificate chain, to serve HTTPS")
    tls_key_file: FilePath | None = Field(None, description="its private key")
    admin_token: SecretStr | None = Field(None, min_length=16)
    token_secret: SecretStr | None = Field(None, min_length=32)
    twilio_auth_token: SecretStr | None = None
    database_url: str | None = Field(
        None,
        pattern=r"^postgres(ql)?(\+psycopg)?://",
        repr=False,
        description="postgresql://..., in place of SQLite; with a password, use the variable",
    )
    recordings: str | None = Field(None, description="a directory, or s3://BUCKET/PREFIX")
    keep_days: float | None = Field(
        None, gt=0, le=36_500, description="delete conversations this old"
    )
    data_dir: Path = Field(user_data_path("talkover"), description="where conversations are kept")
    engines: Literal["local", "scripted"] = Field("local", description="sets all three engines")
    stt: str | None = Field(None, description="local, deepgram or openai, with [:MODEL][,NEXT]")
    llm: str | None = Field(None, description="local, openai, claude or bedrock, likewise")
    tts: str | None = Field(None, description="local, cartesia, elevenlabs or openai, likewise")
    stt_url: HttpUrl | None = Field(None, description="the recognizer's server")
    llm_url: HttpUrl | None = Field(None, description="the chat model's server, with its /v1")
    tts_url: HttpUrl | None = Field(None, description="the synthesizer's server")
    stt_key: SecretStr | None = Field(None, description="the key for --stt-url")
    llm_key: SecretStr | None = Field(None, description="the key for --llm-url")
    tts_key: SecretStr | None = Field(None, description="the key for --tts-url")
    voice: str | None = Field(None, description="an id from /api/voices")
    engine_timeout_s: float | None = Field(None, gt=0, description="replaces hosted timeouts")
    agent: str | None = Field(None, description="your own, as module:name or file.py:name")
    mcp: Annotated[Sequence[str], BeforeValidator(_wrap_in_list)] = Field(
        (), description="an MCP server's URL or command; may be repeated"
    )
    allow_origin: Annotated[Sequence[Origin], BeforeValidator(_normalize_origins)] = Field(
        (), description="another site whose pages may place calls; may be repeated"
    )
    llm_context: int | None = Field(None, ge=1024, description="tokens that a prompt may fill")
    language: str = Field("en", description="of recognition, voice and prompts")
    system_prompt: str | None = Field(None, max_length=20_000, description="replaces the default")
    interview_decider: Literal["rules", "llm"] | None = Field(
        None, description="rules or llm; by default llm, unless it is local"
    )
    stun_url: str | None = Field(None, pattern=r"^stun:[^\s/]+$", description="stun:HOST[:PORT]")
    turn_url: Annotated[Sequence[TurnUrl], BeforeValidator(_split_commas)] = Field(
        (), description="turn:HOST[:PORT][?transport=tcp] or turns:...; may be repeated"
    )
    turn_secret: SecretStr | None = None
    advertise_ip: IPvAnyAddress | None = Field(
        None, description="the address that callers send audio to"
    )
    udp_ports: Annotated[tuple[Port, Port] | None, BeforeValidator(_parse_port_range)] = Field(
        None, description="for audio, as 40000-40099; each call takes one"
    )
    record: bool = Field(True, description="keep each call's audio")
    max_calls: int = Field(1000, ge=1, description="concurrent calls, above which offers get a 503")
    max_call_minutes: float = Field(180, gt=0, le=1440, description="a call is ended after this")
    calls_per_credential: int = Field(25, ge=1, description="concurrent, per token or invitation")
    requests_per_minute: int = Field(600, ge=1, description="for a token or an invitation")
    admission: bool = Field(True, description="also refuse calls that there is no headroom for")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="the minimum level that is logged"
    )
    log_format: Literal["text", "json"] = Field("text", description="text or json")
    otlp_url: HttpUrl | None = Field(None, description="an OpenTelemetry collector's /v1/traces")
    rules: TurnRules = TurnRules()
    prices: dict[str, Price] = {}

    @classmethod
    @override
    def settings_customise_sources(  # type: ignore[override]
        cls, settings_cls: type[BaseSettings], **default_sources: PydanticBaseSettingsSource
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return (default_sources["init_settings"],)

    @field_validator("language")
    @classmethod
    def _check_language(cls, code: str) -> str:
        if code not in languages.list_language_codes():
            raise ValueError(f"Choose one of: {', '.join(languages.list_language_codes())}")
        return code

    @field_validator("data_dir", mode="before")
    @classmethod
    def _check_data_dir(cls, path: object) -> object:
        if isinstance(path, str) and not path.strip():
            raise ValueError("The path is empty")
        return path

    @field_validator("recordings")
    @classmethod
    def _check_recordings_scheme(cls, location: str | None) -> str | None:
        if re.match(r"(?!s3://[^/])[A-Za-z][\w+]+:/", location or ""):
            raise ValueError("Expected a directory, or s3://BUCKET/PREFIX")
        return location

    @field_validator(
        "engines", "language", "interview_decider", "log_level", "log_format", mode="before"
    )
    @classmethod
    def _normalize_keyword(cls, keyword: object) -> object:
        return keyword.strip().lower() if isinstance(keyword, str) else keyword

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.auth and not is_loopback(self.host):
            raise ValueError("auth can be off only if host is a loopback address")
        if not self.auth and self.public_url:
            raise ValueError("auth cannot be off if public_url is set")
        if self.turn_url and not self.turn_secret:
            raise ValueError("turn_url needs TALKOVER_TURN_SECRET: coturn's static-auth-secret")
        if self.tls_key_file and not self.tls_cert:
            raise ValueError("tls_key_file needs tls_cert")
        if self.udp_ports and self.udp_ports[0] > self.udp_ports[1]:
            raise ValueError("udp_ports must go from the lower port to the higher")
        return self

    def get_price(self, engine: str) -> Price | None:
        """Return the prices for `engine`, by its full name or else its kind, or None."""
        return self.prices.get(engine) or self.prices.get(engine.partition(":")[0])


def load_settings(
    overrides: Mapping[str, Any],
    *,
    are_flags: bool = False,
    inherited_names: Collection[str] | None = None,
) -> Settings:
    """Merge `overrides`, which are flags or keywords, with the environment and the files.

    Each source is flat: a turn rule's name stands beside the others. With `inherited_names`,
    only those settings are taken from the environment and the files.
    """
    if isinstance(rules := overrides.get("rules"), TurnRules):
        overrides = {**overrides, "rules": rules.model_dump(exclude_unset=True)}
    entry_sources = sources.build_sources(Settings, overrides, are_flags)
    if inherited_names is not None:
        for source in entry_sources[1:]:
            source.entries = [e for e in source.entries if e.path[0] in inherited_names]
    entries = (entry for source in entry_sources for entry in source.applied_entries)
    try:
        settings = Settings(_build_sources=(tuple(entry_sources), {}))  # type: ignore[call-arg]
    except ValidationError as error:
        raise SetupError(sources.format_validation_error(error, list(entries))) from None
    settings._locations = {sources.format_flag(e.path[0]): e.location for e in entries}
    return settings


@contextmanager
def locate_errors(settings: Settings) -> Iterator[Settings]:
    """If a SetupError starts with a flag whose value came from elsewhere, prefix that location."""
    try:
        yield settings
    except SetupError as error:
        flag = str(error).partition(" ")[0]
        if (location := settings._locations.get(flag, flag)) == flag:
            raise
        raise SetupError(f"{location}: {error}") from error
