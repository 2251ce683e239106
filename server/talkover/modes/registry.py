"""The mode registry: the `Mode` base class, `register_mode`, and one server's `ModeSet`."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, cast

import sqlalchemy as sa
from pydantic import BaseModel, Field, create_model

from talkover.agents.protocol import Agent
from talkover.analysis import Analyzer
from talkover.chat.prompt import Tool
from talkover.engines.protocols import LLM
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation
from talkover.store.seeds import SeedRows
from talkover.turns.rules import TurnRules

DEFAULT_MODE = "assistant"
MODE_DESCRIPTION = f"By default, what the other fields imply, or else {DEFAULT_MODE}"


class Setup(BaseModel):
    """The request fields that define a new conversation.

    Validate input with `ModeSet.extend_model` of a subclass, or the modes' fields are dropped.
    """

    mode: str | None = Field(default=None, description=MODE_DESCRIPTION)
    topic: str | None = Field(default=None, max_length=500)


@dataclass(frozen=True)
class ModeContext:
    """The parts of a server that its modes use."""

    settings: Settings
    store: Store
    agent: Agent
    """The agent that was given to `serve`, or else the default assistant."""
    llm: LLM
    list_voice_ids: Callable[[], Awaitable[list[str]]]


class Mode:
    """One kind of conversation. A subclass must set `name` and implement `create_agent`.

    A method with a `conversation` parameter gets only the conversations of this mode.
    """

    name: ClassVar[str]
    """The value of `mode` in requests and stored conversations: at most 32 characters."""
    endpoints: ClassVar[Sequence[Any]] = ()
    """Its HTTP routes: the `endpoints` of an `http.endpoints.Router`."""
    model_mixins: ClassVar[Mapping[type[BaseModel], type[BaseModel]]] = {}
    """The fields that it adds to `Setup`, `ConversationRecord` or `Analysis`, by that class.

    Each field needs a default, which is its value in the other modes.
    """
    started_defaults: ClassVar[Mapping[str, Any]] = {}
    """The values that the fields of `get_started_fields` have in the other modes."""

    def __init__(self, context: ModeContext) -> None:
        self.context = context

    # Setup. Each `setup` is also an instance of the mode's mixin for `Setup`.

    def is_implied_by(self, setup: Setup) -> bool:
        """Return whether a `setup` without `mode` selects this mode by its other fields."""
        return False

    def check_setup(self, setup: Setup, mode_name: str) -> None:
        """Raise `RequestError` if this mode's fields in `setup` are invalid for `mode_name`."""

    async def create_conversation(self, setup: Setup) -> Conversation:
        """Return a new conversation for `setup`, without storing it."""
        return Conversation(self.name, (setup.topic or "").strip())

    def get_setup_key(self, conversation: Conversation) -> object:
        """Return a value that is equal for conversations that were created from equal setups."""
        return conversation.topic

    # Calls

    async def resume_conversation(self, conversation: Conversation) -> Conversation:
        """Return the stored `conversation`, adjusted for one more call. Nothing is stored."""
        return conversation

    def create_agent(self, conversation: Conversation) -> Agent:
        """Return the agent for one call in `conversation`."""
        raise NotImplementedError

    def get_rules(self, conversation: Conversation) -> TurnRules:
        """Return the turn rules of a call in `conversation`, before the caller's overrides."""
        return self.context.settings.rules

    def select_tools(self, server_tools: Sequence[Tool]) -> Sequence[Tool]:
        """Return the tools that the agent may call, given those configured for the server."""
        return ()

    def get_consent_notice(self, conversation: Conversation) -> str | None:
        """Return the mode's own text for the consent notice, or None if it needs no consent."""
        return None

    def get_started_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        """Return the JSON fields that `conversation` adds to the `conversation:started` event."""
        return {}

    # Records and analysis

    def get_record_fields(self, conversation: Conversation) -> Mapping[str, Any]:
        """Return the values of the mode's mixin for `ConversationRecord` in `conversation`."""
        return {}

    def create_analyzer(self, conversation: Conversation) -> Analyzer:
        """Return the analyzer of `conversation`, which fills in the mixin for `Analysis`."""
        return Analyzer(conversation.topic)

    # Stored data

    @classmethod
    def load_seed_rows(cls) -> Sequence[SeedRows]:
        """Return the rows that a database starts with."""
        return ()

    def delete_dependent_rows(self, db: sa.Connection, row: sa.Row[Any]) -> None:
        """Delete what only `row` referred to, in the transaction that deletes that conversation."""

    async def delete_expired_data(self) -> None:
        """Apply the mode's own retention rules. The server calls this periodically."""


MODE_CLASSES: dict[str, type[Mode]] = {}
"""The registered modes, by name, in the order of registration."""


def register_mode[M: type[Mode]](mode_class: M) -> M:
    """Add `mode_class` to every server that is created afterwards, and return it."""
    if MODE_CLASSES.setdefault(mode_class.name, mode_class) is not mode_class:
        raise ValueError(f"A mode named {mode_class.name!r} is already registered.")
    return mode_class


class ModeSet:
    """One server's instances of its `modes`, and the operations that involve all of them."""

    def __init__(self, modes: Iterable[Mode]) -> None:
        self._modes = {mode.name: mode for mode in modes}

    @property
    def endpoints(self) -> list[Any]:
        """The HTTP routes of every mode."""
        return [endpoint for mode in self._modes.values() for endpoint in mode.endpoints]

    def get_mode(self, name: str) -> Mode:
        """Return the mode `name`, or the default mode if that one is no longer registered."""
        return self._modes.get(name) or self._modes[DEFAULT_MODE]

    def extend_model[M: BaseModel](self, model: type[M]) -> type[M]:
        """Return `model` with the fields of every mixin for it or for one of its base classes."""
        mixins = tuple(
            mixin
            for mode in self._modes.values()
            for base, mixin in mode.model_mixins.items()
            if issubclass(model, base)
        )
        mode_names = tuple(self._modes) if issubclass(model, Setup) else ()
        return cast(type[M], _compose_model(model, mixins, mode_names))

    async def create_conversation(self, setup: Setup) -> Conversation:
        """Validate `setup`, and return a new conversation of the mode that it selects."""
        setup, modes = self.extend_model(Setup).model_validate(dict(setup)), self._modes.values()
        name = setup.mode or next((m.name for m in modes if m.is_implied_by(setup)), DEFAULT_MODE)
        for mode in modes:
            mode.check_setup(setup, name)
        return await self._modes[name].create_conversation(setup)

    def get_started_fields(self, conversation: Conversation) -> dict[str, Any]:
        """Return every mode's fields of `conversation:started` for `conversation`."""
        defaults = {k: v for mode in self._modes.values() for k, v in mode.started_defaults.items()}
        return {**defaults, **self.get_mode(conversation.mode).get_started_fields(conversation)}

    def delete_dependent_rows(self, db: sa.Connection, row: sa.Row[Any]) -> None:
        """Call `Mode.delete_dependent_rows` for the deleted conversation `row`."""
        self.get_mode(row.mode).delete_dependent_rows(db, row)

    async def delete_expired_data(self) -> None:
        """Call every mode's `Mode.delete_expired_data`."""
        for mode in self._modes.values():
            await mode.delete_expired_data()


@cache
def _compose_model(
    model: type[BaseModel], mixins: tuple[type[BaseModel], ...], mode_names: tuple[str, ...]
) -> type[BaseModel]:
    """Subclass `model` under the same name. A mixin's field overrides the model's."""
    if not (mixins or mode_names):
        return model
    fields: dict[str, Any] = {}
    if mode_names:
        mode_type: Any = Literal[mode_names]
        fields["mode"] = mode_type | None, Field(default=None, description=MODE_DESCRIPTION)
    bases = (*reversed(mixins), model)  # pydantic lists the last base's fields first
    return create_model(model.__name__, __base__=bases, __doc__=model.__doc__, **fields)
