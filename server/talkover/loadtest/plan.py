"""A load test's options and service level objectives."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    SecretStr,
    model_validator,
)

MAX_CALL_COUNT = 10_000
INHERITED_SETTINGS = {
    *("engines", "stt", "llm", "tts", "voice", "engine_timeout_s", "llm_context", "language"),
    *("stt_url", "llm_url", "tts_url", "stt_key", "llm_key", "tts_key"),
    *("agent", "mcp", "system_prompt", "interview_decider", "rules", "prices"),
    *("workers", "record", "max_calls", "max_call_minutes", "admission", "log_format"),
    *("admin_token", "twilio_auth_token"),
}
"""All that the started server takes from the environment, `.env` and `talkover.toml`.

A deployment's store, retention, addresses and collector must never be among them. The admin
token is the one that the load test generates.
"""

Scenario = Literal["conversation", "barge-in", "backchannel", "noise", "echo", "churn", "soak"]
CallCount = Annotated[int, Field(ge=1, le=MAX_CALL_COUNT)]
Percent = Annotated[float, Field(ge=0, le=100)]


class _Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Plan(_Options):
    """The load to generate. Each field with a description is a command-line flag."""

    url: HttpUrl | None = Field(default=None, description="by default, a server is started")
    token: SecretStr | None = None
    scenario: Scenario = Field(
        default="conversation",
        description="conversation, barge-in, backchannel, noise, echo, churn or soak",
    )
    mode: Literal["assistant", "panel", "interview"] = Field(
        default="assistant", description="assistant, panel or interview"
    )
    protocol: Literal["webrtc", "realtime", "realtime-webrtc"] = Field(
        default="webrtc", description="webrtc, realtime (a WebSocket) or realtime-webrtc"
    )
    calls: CallCount = Field(default=1, description="concurrent; where --find-capacity starts")
    ramp: Annotated[
        list[CallCount], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)
    ] = Field(default=[], max_length=100, description="calls in each stage, as 1,5,10")
    find_capacity: bool = Field(
        default=False, description="search for the maximum calls that meet the objectives"
    )
    most_calls: CallCount = Field(default=500, description="the upper bound of that search")
    duration: float = Field(default=30, ge=1, le=86_400, description="seconds per stage")
    turns: int | None = Field(default=None, ge=1, description="end each caller after this many")
    audio: Path | None = Field(default=None, description="a directory of recorded turns")
    loss: Percent = Field(default=0, description="percent of audio packets, each way")
    jitter_ms: float = Field(default=0, ge=0, le=1000, description="maximum delay of a packet")
    reorder: Percent = Field(default=0, description="percent of packets that are reordered")
    seed: int = Field(
        default=0, ge=0, description="of the network's faults and the callers' timing"
    )
    processes: int | None = Field(
        default=None, ge=1, le=256, description="number of caller processes"
    )
    server_cores: int | None = Field(
        default=None,
        ge=1,
        description="pin the started server to this many cores, and callers to the rest",
    )
    json_file: Path | None = Field(default=None, alias="json", description="write the results here")
    html: Path | None = Field(default=None, description="write a report with plots here")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.protocol != "webrtc" and self.mode != "assistant":
            raise ValueError("the Realtime API has only the assistant")
        if self.protocol == "realtime" and (self.loss or self.jitter_ms or self.reorder):
            raise ValueError("a WebSocket has no packets to lose, delay or reorder")
        return self


class Objectives(_Options):
    """Upper limits. The field `max_NAME` limits the value `NAME` of a stage's summary."""

    max_failed_pct: Percent = Field(default=1, description="of calls: refused, failed or dropped")
    max_unanswered_pct: Percent = Field(default=2, description="of turns")
    max_late_pct: Percent = Field(default=0.1, description="of frames, 20 ms late or more")
    max_reply_p95_ms: float = Field(default=5000, description="reply time")
    max_reply_p50_ms: float | None = Field(default=None, description="reply time")
    max_reply_added_ms: float | None = Field(
        default=None, description="p95 over one call's, in a ramp or search"
    )
    max_silence_p95_ms: float | None = Field(default=None, description="silence time")
    max_setup_p95_ms: float | None = Field(default=None, description="offer to connected")
    max_cut_off_pct: Percent | None = Field(default=None, description="of turns")
    max_false_stop_pct: Percent | None = Field(
        default=None, description="of backchannels, noises, echoes"
    )
