"""The database operations of a live call. Each is applied exactly once, however often replayed."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from talkover.store import search
from talkover.store.database import Database
from talkover.store.scrub import request_scrub
from talkover.store.tables import conversations, messages, write_cursors
from talkover.store.write_queue import Operation

_c = conversations.c


def add_amounts(
    totals: Mapping[str, float], amounts_to_add: Mapping[str, float]
) -> dict[str, float]:
    """Return the sum of `totals` and `amounts_to_add` for each key of either."""
    return {
        name: totals.get(name, 0) + amounts_to_add.get(name, 0)
        for name in {**totals, **amounts_to_add}
    }


def apply_operations(database: Database, operations: Sequence[Operation]) -> asyncio.Future[None]:
    """Apply `operations` in one transaction, except those applied before or since deleted."""

    def write(db: sa.Connection) -> None:
        for operation in operations:
            sequence = operation["sequence"]
            is_new = write_cursors.c.id == operation["call_id"], write_cursors.c.sequence < sequence
            if db.execute(write_cursors.update().where(*is_new).values(sequence=sequence)).rowcount:
                _HANDLERS[operation["type"]](db, operation)

    return database.run(write)


def _update(db: sa.Connection, operation: Operation, *where: Any, **values: Any) -> None:
    selected = conversations.update().where(_c.id == operation["conversation_id"], *where)
    db.execute(selected.values(values))


def _save_message(db: sa.Connection, operation: Operation) -> None:
    """Insert or replace a message. One with no content is deleted."""
    row = operation["message"] | {"conversation_id": operation["conversation_id"]}
    in_conversation = messages.c.conversation_id == row["conversation_id"]
    _update(db, operation, indexed=False, captions=None)
    if row["client_id"]:  # a later call may have stored the resent event under another ID
        resent = (
            in_conversation,
            messages.c.client_id == row["client_id"],
            messages.c.id != row["id"],
        )
        if db.scalar(sa.select(messages.c.id).where(*resent)):
            return
    db.execute(messages.delete().where(in_conversation, messages.c.id == row["id"]))
    if row["text"] or row["tool"]:
        db.execute(messages.insert(), row)
    else:
        request_scrub(db)


def _add_usage(db: sa.Connection, operation: Operation) -> None:
    totals = sa.select(_c.counts, _c.usage).filter_by(id=operation["conversation_id"])
    row = db.execute(totals.with_for_update()).one()
    usage = {
        engine: add_amounts(row.usage.get(engine, {}), amounts)
        for engine, amounts in operation["usage"].items()
    }
    counts = add_amounts(row.counts, operation["counts"])
    _update(db, operation, counts=counts, usage=row.usage | usage)


def _set_columns(db: sa.Connection, operation: Operation) -> None:
    _update(db, operation, **operation["values"])


def _end_call(db: sa.Connection, operation: Operation) -> None:
    """Release the lease, unless a later call has taken it."""
    _update(
        db,
        operation,
        _c.call_id == operation["call_id"],
        ended_at=datetime.fromtimestamp(operation["time"], UTC),
        end_reason=operation["reason"],
        first_message_id=operation["next_message_id"],
        call_id=None,
        captions=None,
    )
    search.index_conversation(db, operation["conversation_id"])


_HANDLERS: dict[str, Callable[[sa.Connection, Operation], None]] = {
    "save_message": _save_message,
    "add_usage": _add_usage,
    "set_columns": _set_columns,
    "end_call": _end_call,
}
