"""Leases: which call may write to a conversation, and which node is analyzing it.

Nodes coordinate through nothing else.
"""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from talkover.store import search
from talkover.store.call_writes import add_amounts
from talkover.store.conversations import Conversation, insert_conversation
from talkover.store.database import Database, insert_if_absent
from talkover.store.tables import conversations, messages, tombstones, write_cursors

LEASE_DURATION = timedelta(seconds=20)  # the leases of a crashed node expire after this
MESSAGE_ID_GAP = 10_000  # IDs left free for messages that a crashed call has only in its journal

_c = conversations.c


class CredentialRevokedError(Exception):
    """The credential of a `LeaseRequest` was revoked after it was authenticated."""


@dataclass(frozen=True)
class LeaseRequest:
    """A request by `call_id` for the lease of `conversation`, which is inserted if `is_new`."""

    conversation: Conversation
    is_new: bool
    call_id: str
    engines: Mapping[str, str]
    record: bool | None
    """Whether to record this call. None keeps the conversation's earlier choice."""
    credential_id: str | None = None


class Leases:
    """Acquires, renews and expires the call leases and analysis leases in `database`."""

    def __init__(self, database: Database) -> None:
        self._run, self._read = database.run, database.read

    async def request_release(self, id: str, reason: str) -> datetime | None:
        """Request that the call that leases conversation `id` end with `reason`.

        Return the expiry of its lease, or None if the conversation is not leased.
        """
        if not await self._read(
            lambda db: db.scalar(sa.select(_c.id).where(_c.id == id, _is_leased()))
        ):
            return None  # with no write, so that audio can be deleted on a full disk
        update = conversations.update().where(_c.id == id, _is_leased())
        update = update.values(wanted=True, end_reason=reason).returning(_c.held_until)
        expiry: datetime | None = await self._run(lambda db: db.scalar(update))
        return expiry

    def acquire(self, request: LeaseRequest) -> asyncio.Future[bool | None]:
        """Acquire the lease that `request` describes, or raise `CredentialRevokedError`.

        Return whether to record the call, or None if the conversation has been deleted.
        """
        id = request.conversation.id

        def write(db: sa.Connection) -> bool | None:
            if request.is_new:
                insert_conversation(db, request.conversation, provisional=True)
            row = db.execute(conversations.select().filter_by(id=id).with_for_update()).first()
            if row is None:
                return None
            revoked = tombstones.select().filter_by(id=request.credential_id, kind="grant")
            if request.credential_id and db.execute(revoked).first():
                raise CredentialRevokedError
            if row.call_id:
                _close_crashed_call(db, row)
            consent = _resolve_consent(row, request.record)
            lease = {"call_id": request.call_id, "held_until": _get_new_expiry(), "wanted": False}
            reopened = {"ended_at": None, "end_reason": None, "engines": request.engines}
            update = conversations.update().filter_by(id=id)
            db.execute(update.values(**lease, **reopened, recording_consent=consent))
            cursor = {"id": request.call_id, "conversation_id": id, "sequence": 0}
            db.execute(write_cursors.insert(), cursor)
            return consent == "given"

        return self._run(write)

    def get_end_reasons(self, ids: Mapping[str, str]) -> asyncio.Future[dict[str, str]]:
        """Return the reason for each call that must end. `ids` maps calls to conversations."""
        query = sa.select(*_c["id", "call_id", "wanted", "end_reason"]).where(
            _c.id.in_(ids.values())
        )

        def read(db: sa.Connection) -> dict[str, str]:
            rows, reasons = {row.id: row for row in db.execute(query)}, {}
            for call_id, id in ids.items():
                if not (row := rows.get(id)):
                    reasons[call_id] = "deleted"
                elif row.end_reason == "crashed":  # this process stalled; the page redials
                    reasons[call_id] = "server_stopped"
                elif row.call_id != call_id:
                    reasons[call_id] = "superseded"
                elif row.wanted:
                    reasons[call_id] = row.end_reason or "superseded"
            return reasons

        return self._read(read)

    def is_writable(self, id: str, call_id: str) -> asyncio.Future[bool]:
        """Return whether conversation `id` exists, and no call other than `call_id` leases it."""
        query = sa.select(_c.id).where(_c.id == id, _c.call_id.is_(None) | (_c.call_id == call_id))
        return self._read(lambda db: db.scalar(query) is not None)

    def count_by_owner(self, owner: str, excluded_id: str) -> asyncio.Future[int]:
        """Return the number of leased conversations of `owner`, except `excluded_id`."""
        query = sa.select(sa.func.count()).where(
            _c.owner == owner, _c.id != excluded_id, _is_leased()
        )
        return self._read(lambda db: db.scalar(query) or 0)

    def claim_analysis(self, id: str) -> asyncio.Future[bool]:
        """Acquire the analysis lease of conversation `id`, and return whether it was free."""
        is_unclaimed = _c.analysing_until.is_(None) | (_c.analysing_until < datetime.now(UTC))
        update = (
            conversations.update()
            .where(_c.id == id, is_unclaimed)
            .values(analysing_until=_get_new_expiry())
        )
        return self._run(lambda db: db.execute(update).rowcount > 0)

    def renew(
        self, call_ids: Collection[str], analyzed_ids: Collection[str]
    ) -> asyncio.Future[None]:
        """Extend the leases of `call_ids`, and the analysis leases of `analyzed_ids`."""

        def write(db: sa.Connection) -> None:
            update, is_claimed = conversations.update(), _c.analysing_until.is_not(None)
            db.execute(update.where(_c.call_id.in_(call_ids)).values(held_until=_get_new_expiry()))
            db.execute(
                update.where(_c.id.in_(analyzed_ids), is_claimed).values(
                    analysing_until=_get_new_expiry()
                )
            )

        return self._run(write)

    def save_captions(self, captions: Mapping[str, list[dict[str, Any]]]) -> asyncio.Future[Any]:
        """Store each call's utterances in progress, which become messages if it crashes."""
        update = conversations.update().where(_c.call_id == sa.bindparam("leaseholder_id"))
        rows = [{"leaseholder_id": call_id, "captions": rows} for call_id, rows in captions.items()]
        return self._run(lambda db: db.execute(update, rows))

    async def close_crashed(self, call_id_prefixes: Collection[str] | None = None) -> int:
        """Close calls whose IDs start with one of `call_id_prefixes`, or whose lease has expired.

        Return their number.
        """
        is_dead = _c.held_until < datetime.now(UTC)
        if call_id_prefixes is not None:
            is_dead = sa.or_(sa.false(), *map(_c.call_id.startswith, call_id_prefixes))
        query = conversations.select().where(_c.call_id > "", is_dead)

        def write(db: sa.Connection) -> int:
            rows = db.execute(query.with_for_update()).all()
            for row in rows:
                _close_crashed_call(db, row)
            return len(rows)

        return await self._run(write) if await self._read(lambda db: db.scalar(query)) else 0


def _resolve_consent(row: sa.Row[Any], record: bool | None) -> str:
    if row.recording_consent == "withdrawn":
        return "withdrawn"
    if record is None:
        had_unrecorded_call = row.engines and not row.recording_location
        return str(row.recording_consent or ("declined" if had_unrecorded_call else "given"))
    return "given" if record else "declined"


def _close_crashed_call(db: sa.Connection, row: sa.Row[Any]) -> None:
    for caption in row.captions or ():
        insert_if_absent(db, messages, caption | {"conversation_id": row.id, "interrupted": True})
    last_id = db.scalar(sa.select(sa.func.max(messages.c.id)).filter_by(conversation_id=row.id))
    db.execute(
        conversations.update()
        .filter_by(id=row.id)
        .values(
            call_id=None,
            captions=None,
            ended_at=row.held_until - LEASE_DURATION,
            end_reason="crashed",
            counts=add_amounts(row.counts, {"crashed_calls": 1}),
            first_message_id=max(row.first_message_id, last_id or 0) + MESSAGE_ID_GAP,
        )
    )
    search.index_conversation(db, row.id)


def _get_new_expiry() -> datetime:
    return datetime.now(UTC) + LEASE_DURATION


def _is_leased() -> sa.ColumnElement[bool]:
    return _c.call_id.is_not(None) & (_c.held_until > datetime.now(UTC))
