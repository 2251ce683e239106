"""The repository of conversations and their messages."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from talkover.chat.items import ChatItem, Message
from talkover.store import search, tables
from talkover.store.database import Database, StoreError, insert_if_absent
from talkover.store.item_rows import from_row, to_row
from talkover.store.scrub import request_scrub
from talkover.store.tables import conversations, messages

_c = conversations.c


@dataclass(frozen=True)
class Conversation:
    """A row of `conversations`, with its chat items."""

    mode: str
    topic: str = ""
    cast: Sequence[Mapping[str, Any]] = ()
    """A JSON snapshot of the speakers, each with a `name`. Editing a character leaves it as is."""
    messages: Sequence[ChatItem] = ()
    id: str = field(default_factory=lambda: uuid4().hex)
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    ended_at: datetime | None = None
    engines: Mapping[str, str] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)
    usage: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    analysis: Mapping[str, Any] | None = None
    script: Mapping[str, Any] | None = None
    """A JSON snapshot of the mode's script."""
    study: str | None = None
    """The script's ID, unless the conversation is a trial."""
    owner: str | None = None
    """The credential that created it. None for the admin's."""
    analysing_until: datetime | None = None
    end_reason: str | None = None
    recording_location: str | None = None
    first_message_id: int = 1
    """The lowest ID that the next call may give to a message."""

    @property
    def utterances(self) -> list[Message]:
        """The `messages` without tool calls and results."""
        return [message for message in self.messages if isinstance(message, Message)]


class ConversationRepository:
    """Reads and writes the conversations in `database`."""

    def __init__(self, database: Database) -> None:
        self.deletion_hooks: list[Callable[[sa.Connection, sa.Row[Any]], None]] = []
        """Each is called with a deleted conversation's row, in the transaction that deletes it."""
        self._database = database
        self._run, self._read = database.run, database.read

    def add(self, conversation: Conversation) -> asyncio.Future[None]:
        """Insert `conversation` with its messages."""
        return self._run(lambda db: insert_conversation(db, conversation))

    def save_analysis(self, id: str, analysis: Mapping[str, Any]) -> asyncio.Future[None]:
        """Store `analysis` for the conversation `id`, and release its analysis lease."""
        update = conversations.update().filter_by(id=id)
        return self._run(
            lambda db: db.execute(update.values(analysis=analysis, analysing_until=None)).close()
        )

    def delete(self, id: str) -> asyncio.Future[None]:
        """Delete the rows of the conversation `id`. `Store.delete` also deletes its audio."""

        def write(db: sa.Connection) -> None:
            deletion = conversations.delete().filter_by(id=id)
            if row := db.execute(deletion.returning(conversations)).first():
                db.execute(tables.search.delete().filter_by(rowid=row.number))
                for hook in self.deletion_hooks:
                    hook(db, row)
                if not row.provisional:
                    insert_if_absent(db, tables.tombstones, {"id": id, "kind": "conversation"})
                    request_scrub(db)

        return self._run(write)

    def get_recording_location(self, id: str) -> asyncio.Future[str | None]:
        """Return the blob storage location of the recording of `id`, or None."""
        query = sa.select(_c.recording_location).filter_by(id=id)
        return self._read(lambda db: db.scalar(query))

    def get_tool_result(self, id: str, message_id: int) -> asyncio.Future[str | None]:
        """Return the result of the tool call `message_id` in the conversation `id`, or None."""
        query = sa.select(messages.c.tool).filter_by(conversation_id=id, id=message_id)
        return self._read(lambda db: (db.scalar(query) or {}).get("result"))

    def list_unlocated(self) -> asyncio.Future[Sequence[str]]:
        """Return the IDs of conversations that had a call, with an unknown recording status."""
        unlocated = _c.recording_location.is_(None), _c.recording_consent.is_(None)
        query = sa.select(_c.id).where(*unlocated, sa.cast(_c.engines, sa.Text) != "{}")
        return self._read(lambda db: db.scalars(query).all())

    def set_recording_locations(self, locations: Mapping[str, str | None]) -> asyncio.Future[None]:
        """Store `locations`, by conversation ID. None means that it was not recorded."""

        def write(db: sa.Connection) -> None:
            unlocated = conversations.update().where(_c.recording_consent.is_(None))
            db.execute(
                unlocated.where(_c.id == sa.bindparam("conversation_id")),
                [
                    {
                        "conversation_id": id,
                        "recording_location": location,
                        "recording_consent": "given" if location else "declined",
                    }
                    for id, location in locations.items()
                ],
            )

        return self._run(write)

    def get(self, id: str) -> asyncio.Future[Conversation | None]:
        """Return the conversation `id`, or None."""
        return self._read(lambda db: _read_conversation(db, id))

    def list_inactive_since(self, cutoff: datetime) -> asyncio.Future[Sequence[str]]:
        """Return the IDs of conversations with no activity since `cutoff`."""
        last_active_at = sa.func.coalesce(*_c["ended_at", "held_until", "started_at"])
        query = sa.select(_c.id).where(_c.started_at < cutoff, last_active_at < cutoff)
        return self._read(lambda db: db.scalars(query).all())

    def list_abandoned(self, cutoff: datetime) -> asyncio.Future[Sequence[str]]:
        """Return the IDs of conversations whose only calls ended unconnected, before `cutoff`."""
        query = sa.select(_c.id).where(_c.provisional == sa.true(), _c.ended_at < cutoff)
        return self._read(lambda db: db.scalars(query).all())

    async def find_page(self, words: str, offset: int, limit: int) -> tuple[int, list[Any]]:
        """Return how many contain all `words`, and `limit` of them from `offset`, newest first."""
        is_own_utterance = (
            messages.c.conversation_id == conversations.c.id,
            messages.c.tool.is_(None),
        )
        summary = sa.select(
            *conversations.c["id", "mode", "topic", "cast", "started_at", "ended_at"],
            sa.select(sa.func.count())
            .where(*is_own_utterance)
            .scalar_subquery()
            .label("message_count"),
            sa.select(sa.func.max(messages.c.end_ms))
            .where(*is_own_utterance)
            .scalar_subquery()
            .label("end_ms"),
        )

        def read(db: sa.Connection) -> tuple[int, list[Any]]:
            match, conditions = search.build_match_condition(db, words), [~_c.provisional]
            if match is not None:
                conditions.append(_c.number.in_(sa.select(tables.search.c.rowid).where(match)))
            elif words.strip():
                return 0, []
            total = db.scalar(sa.select(sa.func.count(_c.number)).where(*conditions)) or 0
            newest = sa.select(_c.number).where(*conditions).offset(offset).limit(limit)
            newest = newest.order_by(_c.started_at.desc(), _c.number.desc())
            return total, [
                {
                    **db.execute(summary.where(conversations.c.number == number)).one()._mapping,
                    "preview": search.get_preview(db, number, words),
                }
                for number in db.scalars(newest).all()
            ]

        await self._update_index()
        return await self._read(read)

    async def _update_index(self) -> None:
        """Index live conversations on demand. In an outage, searches use the existing index."""
        stale = sa.select(_c.id).filter_by(indexed=False)

        def write(db: sa.Connection) -> None:
            for id in db.scalars(stale).all():
                search.index_conversation(db, id)

        if self._database.is_writable and await self._read(lambda db: db.scalar(stale)):
            with suppress(StoreError):
                await self._run(write)


def insert_conversation(
    db: sa.Connection, conversation: Conversation, provisional: bool = False
) -> None:
    """Insert `conversation`. If `provisional`, it is unlisted until its first call connects."""
    row = {name: value for name, value in vars(conversation).items() if name != "messages"}
    db.execute(conversations.insert(), row | {"indexed": False, "provisional": provisional})
    if conversation.messages:
        db.execute(
            messages.insert(),
            [to_row(m) | {"conversation_id": conversation.id} for m in conversation.messages],
        )
    search.index_conversation(db, conversation.id)


def _read_conversation(db: sa.Connection, id: str) -> Conversation | None:
    if not (row := db.execute(conversations.select().filter_by(id=id)).mappings().first()):
        return None
    query = messages.select().filter_by(conversation_id=id).order_by(messages.c.id)
    fields = {**row, "messages": [from_row(item._mapping) for item in db.execute(query)]}
    return Conversation(**{name: fields[name] for name in Conversation.__annotations__})
