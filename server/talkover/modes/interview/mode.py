"""The interview's `Mode`, and the fields that it adds to requests, records and analyses."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, override

from pydantic import BaseModel, Field

from talkover.agents.protocol import Agent
from talkover.analysis import Analysis, Analyzer
from talkover.analysis.llm_selection import is_interactive_llm
from talkover.errors import RequestError
from talkover.http.records import ConversationRecord
from talkover.modes.interview import invitation_routes, routes
from talkover.modes.interview.agent import Interviewer
from talkover.modes.interview.analysis.findings import Findings
from talkover.modes.interview.analyzer import InterviewAnalyzer
from talkover.modes.interview.deciders import DECIDERS
from talkover.modes.interview.progress import Decision
from talkover.modes.interview.repository import ScriptRepository, to_row
from talkover.modes.interview.script import DEFAULT_SCRIPT_ID, Script
from talkover.modes.interview.script_file import load_default_script
from talkover.modes.registry import Mode, Setup
from talkover.store import tables
from talkover.store.conversations import Conversation
from talkover.store.seeds import SeedRows
from talkover.turns.rules import TurnRules


class InterviewSetup(BaseModel):
    """The interview's fields of `Setup`."""

    script_id: str | None = Field(default=None, description="An interview's, if not the default")
    trial: bool = Field(
        default=False, description="Whether the interview is left out of the script's study"
    )


class RecordedAction(Decision):
    """An action of the interviewer, and the message in which it was taken."""

    message_id: int
    start_ms: int


class InterviewRecord(BaseModel):
    """The interview's fields of `ConversationRecord`."""

    script: Script | None = Field(default=None, description="An interview's script, at its start")
    actions: list[RecordedAction] = Field(default=[], description="An interviewer's actions")


class InterviewAnalysis(BaseModel):
    """The interview's fields of `Analysis`."""

    interview: Findings | None = None


class InterviewMode(Mode):
    """An interview that follows the script in `Conversation.script`."""

    name = "interview"
    endpoints = (*routes.route.endpoints, *invitation_routes.route.endpoints)
    model_mixins: ClassVar = {
        Setup: InterviewSetup,
        ConversationRecord: InterviewRecord,
        Analysis: InterviewAnalysis,
    }
    started_defaults: ClassVar = {"questions": None}

    @override
    def is_implied_by(self, setup: Setup) -> bool:
        return bool(_get_own_fields(setup).script_id)

    @override
    def check_setup(self, setup: Setup, mode_name: str) -> None:
        if mode_name != self.name and self.is_implied_by(setup):
            raise RequestError(400, "bad_mode", "Only an interview takes a script_id.")

    @override
    async def create_conversation(self, setup: Setup) -> Conversation:
        fields, repository = _get_own_fields(setup), ScriptRepository(self.context.store.database)
        script = await repository.get(fields.script_id or DEFAULT_SCRIPT_ID)
        study = None if fields.trial else script.id
        return Conversation(self.name, script.title, script=script.model_dump(), study=study)

    @override
    def get_setup_key(self, conversation: Conversation) -> object:
        return _get_script(conversation).id, conversation.study is None

    @override
    def create_agent(self, conversation: Conversation) -> Agent:
        default_decider = "llm" if is_interactive_llm(self.context.llm) else "rules"
        decider = DECIDERS[self.context.settings.interview_decider or default_decider]
        return Interviewer(_get_script(conversation), decider)

    @override
    def get_rules(self, conversation: Conversation) -> TurnRules:
        return Interviewer(_get_script(conversation)).adjust_turn_rules(self.context.settings.rules)

    @override
    def get_consent_notice(self, conversation: Conversation) -> str | None:
        return _get_script(conversation).consent

    @override
    def get_started_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        return {"questions": len(_get_script(conversation).questions)}

    @override
    def get_record_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        actions = [
            {**message.state, "message_id": message.id, "start_ms": message.start_ms}
            for message in conversation.utterances
            if message.state
        ]
        return {"script": _get_script(conversation), "actions": actions}

    @override
    def create_analyzer(self, conversation: Conversation) -> Analyzer:
        language_code = self.context.settings.language
        return InterviewAnalyzer(conversation.topic, _get_script(conversation), language_code)

    @override
    @classmethod
    def load_seed_rows(cls) -> Sequence[SeedRows]:
        return [SeedRows(tables.scripts, [to_row(load_default_script())], is_required=True)]


def _get_own_fields(setup: object) -> InterviewSetup:
    assert isinstance(setup, InterviewSetup)
    return setup


def _get_script(conversation: Conversation) -> Script:
    return Script.model_validate(conversation.script)
