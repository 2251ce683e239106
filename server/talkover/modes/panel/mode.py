"""The panel's `Mode`, and the fields that it adds to requests and records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, ClassVar, Literal, override

import sqlalchemy as sa
from pydantic import BaseModel, Field

from talkover.agents.protocol import Agent
from talkover.errors import EngineError, RequestError
from talkover.http.records import ConversationRecord, Utterance
from talkover.modes.panel import routes
from talkover.modes.panel.agent import Panel
from talkover.modes.panel.casts import load_default_characters
from talkover.modes.panel.characters import MAX_PANEL_SIZE, Character
from talkover.modes.panel.repository import CharacterRepository, delete_unused_avatars
from talkover.modes.registry import Mode, Setup
from talkover.store import tables
from talkover.store.conversations import Conversation
from talkover.store.seeds import SeedRows


class PanelSetup(BaseModel):
    """The panel's fields of `Setup`."""

    agent_ids: list[str] | None = Field(default=None, max_length=MAX_PANEL_SIZE)


class SpeakerScore(BaseModel):
    """One character's scores in speaker selection."""

    name: str
    relevance: int
    consistency: int
    engagement: int


class SpeakerSelection(BaseModel):
    """The rule that selected a speaker, and the scores of all candidates."""

    decided_by: Literal["scores", "tie", "addressed", "turn", "opens", "runner_up", "fallback"]
    scores: list[SpeakerScore]


class PanelUtterance(Utterance):
    """A message of the transcript, with its speaker selection."""

    contest: SpeakerSelection | None = Field(description="On a panel, how the speaker was selected")


class PanelRecord(BaseModel):
    """The panel's fields of `ConversationRecord`."""

    agents: list[Character] = Field(default=[], description="A panel's characters, at its start")
    messages: list[PanelUtterance]


class PanelMode(Mode):
    """A discussion with up to `MAX_PANEL_SIZE` characters, stored in `Conversation.cast`."""

    name = "panel"
    endpoints = routes.route.endpoints
    model_mixins: ClassVar = {Setup: PanelSetup, ConversationRecord: PanelRecord}
    started_defaults: ClassVar = {"agents": []}

    @override
    def is_implied_by(self, setup: Setup) -> bool:
        return bool(_get_agent_ids(setup))

    @override
    def check_setup(self, setup: Setup, mode_name: str) -> None:
        if (mode_name == self.name) != self.is_implied_by(setup):
            raise RequestError(
                400, "bad_cast", "A panel, and only a panel, takes 1 to 3 agent_ids."
            )

    @override
    async def create_conversation(self, setup: Setup) -> Conversation:
        ids, repository = _get_agent_ids(setup), CharacterRepository(self.context.store.database)
        characters = {character.id: character for character in await repository.list_all()}
        if not set(ids) <= characters.keys():
            raise RequestError(
                400, "unknown_agent", "There is no such character. See GET /api/agents."
            )
        if len({characters[id].name.lower() for id in ids}) < len(ids):
            raise RequestError(400, "bad_cast", "Each character on a panel needs a different name.")
        cast = await self._assign_voices([characters[id] for id in ids])
        return replace(await super().create_conversation(setup), cast=_serialize_cast(cast))

    @override
    def get_setup_key(self, conversation: Conversation) -> object:
        return conversation.topic, [character.id for character in _get_cast(conversation)]

    @override
    async def resume_conversation(self, conversation: Conversation) -> Conversation:
        cast = await self._assign_voices(_get_cast(conversation))
        return replace(conversation, cast=_serialize_cast(cast))

    @override
    def create_agent(self, conversation: Conversation) -> Agent:
        return Panel(_get_cast(conversation), conversation.topic)

    @override
    def get_started_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        return {"agents": _serialize_cast(_get_cast(conversation))}

    @override
    def get_record_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        return {"agents": _get_cast(conversation)}

    @override
    @classmethod
    def load_seed_rows(cls) -> Sequence[SeedRows]:
        return [SeedRows(tables.characters, _serialize_cast(load_default_characters()))]

    @override
    def delete_dependent_rows(self, db: sa.Connection, row: sa.Row[Any]) -> None:
        delete_unused_avatars(db, {character["avatar"] for character in row.cast})

    @override
    async def delete_expired_data(self) -> None:
        await CharacterRepository(self.context.store.database).delete_abandoned_avatars()

    async def _assign_voices(self, cast: Sequence[Character]) -> list[Character]:
        """Give each character whose voice the TTS engine lacks one that no other in `cast` has."""
        try:
            ids = await self.context.list_voice_ids()
        except EngineError:  # the call will report it, or fail over
            return list(cast)
        unused = cycle([id for id in ids if all(id != c.voice for c in cast)] or ids or [None])
        return [c if c.voice in ids else c.model_copy(update={"voice": next(unused)}) for c in cast]


def _get_agent_ids(setup: object) -> list[str]:
    assert isinstance(setup, PanelSetup)
    return setup.agent_ids or []


def _get_cast(conversation: Conversation) -> list[Character]:
    """Skip validation, so that a stricter `Character` never makes a stored cast unreadable."""
    return [Character.model_construct(**fields) for fields in conversation.cast]


def _serialize_cast(cast: Sequence[Character]) -> list[dict[str, Any]]:
    return [character.model_dump() for character in cast]
