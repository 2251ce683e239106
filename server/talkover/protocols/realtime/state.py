"""The state of a Realtime session, and the pipeline and turn rules that follow from it."""

from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

from talkover.agents.protocol import Agent, Step, Turn
from talkover.chat.prompt import Say
from talkover.protocols.realtime.config import ResponseConfig, SessionConfig
from talkover.protocols.realtime.functions import ClientFunctions
from talkover.protocols.realtime.items import Item, ItemList
from talkover.protocols.realtime.response import Response
from talkover.session.call_session import CallSession
from talkover.session.pipeline import Pipeline
from talkover.turns.rules import TurnRules

EAGERNESS_WAIT_MS = {"low": 1200, "high": 200}


@dataclass(frozen=True)
class ResponseRequest:
    """The `config` of one response, and the `metadata` that is echoed in its events."""

    config: ResponseConfig
    metadata: Mapping[str, str] | None = None


class RealtimeState:
    """What client and server events share. It configures `session` from `config`."""

    def __init__(
        self, session: CallSession, config: SessionConfig, voice_ids: Collection[str]
    ) -> None:
        self.config = config
        self.voice_ids = voice_ids
        self.items = ItemList()
        self.functions = ClientFunctions()
        self.response: Response | None = None
        """The response in progress."""
        self.last_response_id = ""
        self.response_request: ResponseRequest | None = None
        """A `response.create` whose response has not started."""
        self.committed_item: Item | None = None
        """Audio that the client has committed, and that is not transcribed yet."""
        self._session = session
        self._base_pipeline = session.pipeline

    def configure_session(self) -> None:
        """Set the session's pipeline and turn rules for its next reply."""
        self._session.set_pipeline(self._create_pipeline())
        self._session.set_rules(self._create_rules())

    def _create_pipeline(self) -> Pipeline:
        config = self.response_request.config if self.response_request else self.config
        base, detection = self._base_pipeline, self.config.audio.input.turn_detection
        tools = [*base.tools, *self.functions.create_tools(config.tools)]
        voice = config.audio.output.voice
        instructions = filter(None, [config.instructions, *self.items.get_system_texts()])
        pipeline = replace(
            base,
            instructions="\n\n".join(instructions),
            tools=tools if config.tool_choice == "auto" else (),
            speakers=dict.fromkeys(base.speakers, voice)
            if voice in self.voice_ids
            else base.speakers,
            # This replaces the default policy, which a client with its own logic does not expect.
            interruption_policy=partial(self._limit_output_tokens, config.max_output_tokens),
            auto_reply=bool(detection and detection.create_response and not self.committed_item),
        )
        return pipeline if config.output_modalities == ["audio"] else pipeline.without_tts()

    def _create_rules(self) -> TurnRules:
        rules, detection = self._base_pipeline.rules, self.config.audio.input.turn_detection
        changes = {"check_in_after_ms": 0, "hang_up_after_ms": 0}
        if detection and (
            wait_ms := detection.silence_duration_ms
            or EAGERNESS_WAIT_MS.get(detection.eagerness or "")
        ):
            changes |= {"short_wait_ms": wait_ms, "long_wait_ms": max(wait_ms, rules.long_wait_ms)}
        return rules.merge(changes)

    def _limit_output_tokens(self, max_tokens: int | str, agent: Agent) -> Agent:
        async def run_agent(turn: Turn) -> AsyncGenerator[Step]:
            token_count = 0
            async with aclosing(agent(turn)) as steps:
                async for step in steps:
                    if isinstance(step, Say) and token_count == max_tokens:
                        if self.response:
                            self.response.stop_reason = "max_output_tokens"
                        return
                    token_count += isinstance(step, Say)
                    yield step

        return run_agent
