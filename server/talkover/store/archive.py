"""The backup format: a ZIP file of a SQLite database and the recordings, for any kind of store."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from talkover.store.blob_storage import BlobStorage, open_storage
from talkover.store.database import StoreError
from talkover.store.grants import SESSION_PREFIX
from talkover.store.tables import grants, tombstones

DATABASE_ENTRY = "talkover.db"
AUDIO_CHUNK_BYTES = 4 * 2**20
ROWS_PER_FETCH = 200
CRASHED = "crashed"
INVITATION_FILTER = grants.c.script_id.is_not(None)
REVOCATION_FILTER = (tombstones.c.kind == "grant") & ~tombstones.c.id.startswith(SESSION_PREFIX)

# Columns that describe one store or one running call, and mean nothing in another store.
LOCAL_COLUMNS = frozenset(
    {"number", "call_id", "held_until", "wanted", "analysing_until", "captions", "provisional"}
)

type Row = dict[str, Any]

_open_cached_storage = cache(open_storage)


def get_recording_entry(conversation_id: str) -> str:
    """Return the ZIP entry name of the recording of `conversation_id`."""
    return f"recordings/{conversation_id}.ogg"


def find_recording(storage: BlobStorage, id: str, location: str | None) -> BlobStorage:
    """Return the storage at `location` if only it has recording `id`, and otherwise `storage`."""
    if location and location != storage.location and not storage.get_size(id):
        with suppress(OSError, StoreError):  # a deleted bucket must not prevent a restore
            if (other_storage := _open_cached_storage(location)).get_size(id):
                return other_storage
    return storage


def omit_local_columns(row: Row) -> Row:
    """Return `row` without `LOCAL_COLUMNS`."""
    return {name: value for name, value in row.items() if name not in LOCAL_COLUMNS}


def read_rows(db: sa.Connection, table: sa.Table, *where: Any) -> Iterator[Row]:
    """Stream the rows of `table` that match `where`, in primary key order."""
    yield from map(dict, db.execute(select_rows(table).where(*where)).mappings())


def select_rows(table: sa.Table) -> sa.Select[Any]:
    """Return a streaming query for the rows of `table`, in primary key order."""
    return table.select().order_by(*table.primary_key).execution_options(yield_per=ROWS_PER_FETCH)


def close_open_call(row: Row, ended_at: datetime) -> Row:
    """Mark a conversation as crashed at `ended_at` if it has had a call that did not end."""
    if row["ended_at"] is None and (row["engines"] or row.get("call_id")):
        return row | {"ended_at": ended_at, "end_reason": CRASHED}
    return row


def estimate_end_time(row: Row, message_rows: list[Row]) -> datetime:
    """Return the time at which the last of `message_rows` ended in the conversation `row`."""
    duration_ms = max((message["end_ms"] for message in message_rows), default=0)
    started_at: datetime = row["started_at"]
    return started_at + timedelta(milliseconds=duration_ms)


@contextmanager
def open_anonymous_database(directory: Path | None) -> Iterator[tuple[sa.Connection, IO[bytes]]]:
    """Yield an empty SQLite database and its file, which is unlinked so that no exit leaves it."""
    descriptor, name = tempfile.mkstemp(prefix=".talkover-", suffix=".partial", dir=directory)
    with os.fdopen(descriptor, "r+b") as file:
        try:
            uri = f"{Path(name).as_uri()}?mode=rw"
            driver = sqlite3.connect(uri, uri=True, check_same_thread=False)
        finally:
            Path(name).unlink(missing_ok=True)
        with closing(driver):
            driver.executescript("PRAGMA journal_mode=MEMORY; PRAGMA secure_delete=ON")
            engine = sa.create_engine(
                "sqlite://", creator=lambda: driver, poolclass=sa.StaticPool, hide_parameters=True
            )
            with engine.connect() as db:
                yield db, file
