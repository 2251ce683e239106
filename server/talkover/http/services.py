"""The dependencies of the route handlers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from aiohttp import web

from talkover.calls.analysis_jobs import AnalysisRunner
from talkover.calls.manager import CallManager, CallPlan
from talkover.calls.planning import CallPermissions, CallPlanner, CallRequest, get_conversation
from talkover.calls.voices import VoiceCatalog
from talkover.errors import RequestError
from talkover.http.auth.authentication import Authenticator, Credential
from talkover.modes.registry import ModeSet
from talkover.runtime.supervisor import TaskSupervisor
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation
from talkover.telemetry.metrics import Metrics


@dataclass
class Services:
    """One server's long-lived objects. A handler gets them with `get_services`."""

    settings: Settings
    engines: Mapping[str, str]
    """The engines' names, by role."""
    store: Store
    modes: ModeSet
    call_manager: CallManager
    voices: VoiceCatalog
    analysis_runner: AnalysisRunner
    metrics: Metrics
    authenticator: Authenticator
    planner: CallPlanner | None = None
    """None until the engines have warmed up, and again during shutdown."""

    async def get_conversation(self, conversation_id: str) -> Conversation:
        """Return the stored conversation `conversation_id`, or raise a 404 `RequestError`."""
        return await get_conversation(self.store, conversation_id)

    def get_consent_notice(self, conversation: Conversation) -> str | None:
        """Return the mode's own text for the consent notice, or None if it needs no consent."""
        return self.modes.get_mode(conversation.mode).get_consent_notice(conversation)

    async def plan_call(self, credential: Credential, request: CallRequest) -> CallPlan:
        """Authorize `request` for `credential`, and return its plan with a resume token."""
        await self.authenticator.revalidate(
            credential
        )  # a socket is opened before its `call:start`
        permissions = CallPermissions(
            owner=credential.owner,
            fixed_fields=credential.setup,
            is_admin=credential.role == "admin",
            is_shared=credential.is_shared,
            is_resume_token=credential.is_resume_token,
            requires_consent=credential.role == "participant",
        )
        assert self.planner
        plan = await self.planner.create_plan(permissions, request)
        resume_token = self.authenticator.create_resume_token(credential, plan.conversation.id)
        return replace(plan, resume_token=resume_token)


SUPERVISOR = web.AppKey("supervisor", TaskSupervisor)
SERVICES = web.AppKey("services", Services)


def get_services(request: web.Request) -> Services:
    """Return the services for `request`, or raise a 503 `RequestError` during warm-up."""
    if request.app[SERVICES].planner is None:
        raise RequestError(503, "not_ready", "The engines are warming up. Try again in a moment.")
    return request.app[SERVICES]
