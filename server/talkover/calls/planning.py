"""Authorizes a new call or a call resumption, and builds its conversation and pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field

from talkover import languages
from talkover.agents.defaults import get_pipeline_fields
from talkover.audio.vad import SileroDetector
from talkover.calls.manager import CallPlan
from talkover.calls.voices import VoiceCatalog
from talkover.chat.prompt import Tool
from talkover.engines.failover import Engines
from talkover.errors import RequestError
from talkover.modes.registry import ModeSet, Setup
from talkover.session.pipeline import Pipeline
from talkover.store import Store
from talkover.store.conversations import Conversation


class CallRequest(Setup):
    """The options of one call, besides the setup of its conversation."""

    conversation_id: str | None = Field(
        default=None, description="A conversation to resume, with its own mode and cast"
    )
    rules: dict[str, object] | None = Field(
        default=None, description="Turn rules that differ in this call"
    )
    voice: str | None = Field(default=None, description="The assistant's voice, from /api/voices")
    record: bool | None = Field(
        default=None, description="By default, the conversation's earlier choice, or else true"
    )
    speech: bool = Field(
        default=True, description="False if the client does speech recognition and synthesis"
    )
    consent: bool = Field(default=False, description="An invited participant must have agreed")


@dataclass(frozen=True)
class CallPermissions:
    """What the caller's credential allows."""

    owner: str | None
    """The ID that its conversations and limits are counted under. None for the admin."""
    fixed_fields: Mapping[str, Any]
    """The fields of `CallRequest` that the credential overrides."""
    is_admin: bool
    is_shared: bool
    """Whether different people can have the same `owner`."""
    is_resume_token: bool
    requires_consent: bool


@dataclass(frozen=True)
class CallPlanner:
    """Plans calls on warmed-up `engines`. `tools` are those configured for the server."""

    store: Store
    modes: ModeSet
    engines: Engines
    voices: VoiceCatalog
    tools: Sequence[Tool]
    language_code: str

    async def create_plan(self, permissions: CallPermissions, request: CallRequest) -> CallPlan:
        """Return the plan for `request`, or raise `RequestError` if `permissions` forbid it."""
        request = self._apply_permissions(permissions, request)
        if request.conversation_id is None:
            created = await self.modes.create_conversation(request)
            conversation = stored = replace(created, owner=permissions.owner)
            mode = self.modes.get_mode(stored.mode)
        else:
            stored = await get_conversation(self.store, request.conversation_id)
            await self._check_may_resume(permissions, request, stored)
            mode = self.modes.get_mode(stored.mode)
            conversation = await mode.resume_conversation(stored)
        pipeline = Pipeline(
            **get_pipeline_fields(mode.create_agent(conversation)),
            **vars(self.engines),
            detector=SileroDetector,
            language=languages.load_language(self.language_code),
            rules=mode.get_rules(conversation).merge(request.rules or {}),
            tools=mode.select_tools(self.tools),
        )
        if request.voice:
            await self.voices.check_voice(request.voice)
            speakers = {name: voice or request.voice for name, voice in pipeline.speakers.items()}
            pipeline = replace(pipeline, speakers=speakers)
        return CallPlan(
            conversation,
            pipeline if request.speech else pipeline.without_stt().without_tts(),
            is_new=request.conversation_id is None,
            record=request.record,
            credential_id=permissions.owner,
            details=self.modes.get_started_fields(stored),
            consent_notice=mode.get_consent_notice(conversation),
        )

    def _apply_permissions(self, permissions: CallPermissions, request: CallRequest) -> CallRequest:
        fixed_id, fields = permissions.fixed_fields.get("conversation_id"), dict(request)
        if permissions.is_resume_token and request.conversation_id not in (None, fixed_id):
            raise _make_not_found_error()
        if permissions.fixed_fields:  # then the caller chooses no field of the setup
            setup_fields = self.modes.extend_model(Setup).model_fields
            fields = {name: value for name, value in fields.items() if name not in setup_fields}
            fields |= permissions.fixed_fields
        request = self.modes.extend_model(CallRequest).model_validate(fields)
        if permissions.requires_consent and not request.consent:
            raise RequestError(
                403, "no_consent", "Show the consent notice, then send `consent: true`."
            )
        return request

    async def _check_may_resume(
        self, permissions: CallPermissions, setup: Setup, conversation: Conversation
    ) -> None:
        """Require that the caller owns `conversation`, and could have created it with `setup`."""
        if not (permissions.is_admin or permissions.fixed_fields.get("conversation_id")):
            if permissions.is_shared or conversation.owner != permissions.owner:
                raise _make_not_found_error()
            if permissions.fixed_fields and not await self._matches_setup(conversation, setup):
                raise RequestError(
                    403, "forbidden", "That conversation does not match this token's `setup`."
                )
        if setup.mode not in (None, conversation.mode):
            raise RequestError(400, "bad_mode", f"That conversation's mode is {conversation.mode}.")

    async def _matches_setup(self, conversation: Conversation, setup: Setup) -> bool:
        expected = await self.modes.create_conversation(setup)
        get_key = self.modes.get_mode(expected.mode).get_setup_key
        return conversation.mode == expected.mode and get_key(conversation) == get_key(expected)


async def get_conversation(store: Store, conversation_id: str) -> Conversation:
    """Return the conversation `conversation_id` from `store`, or raise a 404 `RequestError`."""
    if conversation := await store.conversations.get(conversation_id):
        return conversation
    raise _make_not_found_error()


def _make_not_found_error() -> RequestError:
    return RequestError(404, "not_found", "There is no conversation with that id.")
