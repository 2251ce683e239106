"""Merges a backup into a store. A restore that stops at any point is completed by the next one.

A new conversation's audio is written before its rows, so that it is never listed incomplete.
Until the rows are committed, a marker in `tombstones` lets the next restore delete that audio.
"""

import asyncio
import io
import re
import shutil
import sqlite3
import tempfile
import time
import zipfile
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from pathlib import Path
from typing import IO

import sqlalchemy as sa
from alembic.util import CommandError

from talkover.errors import SetupError
from talkover.store import Store, StoreError, search
from talkover.store.archive import (
    DATABASE_ENTRY,
    INVITATION_FILTER,
    REVOCATION_FILTER,
    Row,
    close_open_call,
    estimate_end_time,
    find_recording,
    get_recording_entry,
    omit_local_columns,
    open_anonymous_database,
    read_rows,
)
from talkover.store.atomic_files import remove_partial_files
from talkover.store.blob_storage import BlobStorage, DirectoryStorage
from talkover.store.database import FAIL_FAST_S, insert_if_absent, migrate
from talkover.store.merge import AudioComparison, Version, compare_audio, merge_versions
from talkover.store.seeds import SeedRows
from talkover.store.tables import (
    avatars,
    characters,
    conversations,
    grants,
    messages,
    scripts,
    tombstones,
)

CONVERSATIONS_PER_TRANSACTION = 20  # so that live calls' writes do not wait long for the lock
LOCK_TIMEOUT_S = 120
RETRY_DELAY_S = FAIL_FAST_S + 0.1  # until then the database repeats its last failure
POSTGRES_LOCK_STATES = "55P03", "40P01", "57014"  # lock timeout, deadlock, statement timeout
MARKER_KIND = "restoring"

type Outcome = tuple[str, str]
"""A kind of change, such as "conversation_added", and the ID or name of what it concerns."""


@dataclass
class RestoreReport:
    """The outcomes that have been committed so far: their names or IDs, by kind."""

    names: dict[str, list[str]] = field(default_factory=dict)

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        """Record the committed `outcomes`."""
        for kind, name in outcomes:
            self.names.setdefault(kind, []).append(name)


@dataclass(frozen=True)
class _PendingConversation:
    version: Version
    storage: BlobStorage
    audio: AudioComparison
    is_audio_added: bool = False

    @property
    def id(self) -> str:
        return str(self.version.row["id"])


async def restore_backup(
    store: Store, path: Path, seeds: Sequence[SeedRows], report: RestoreReport
) -> None:
    """Verify the backup at `path`, open `store` with `seeds`, merge it and fill in `report`."""
    try:
        with ExitStack() as stack:
            archive, source = await asyncio.to_thread(stack.enter_context, _open_backup(path))
            await _retry_while_locked(partial(store.open, seeds))
            await _Restorer(store, archive, source, seeds, report).merge_backup()
    except (OSError, StoreError, sa.exc.DBAPIError) as error:
        raise SetupError(f"{path} cannot be restored: {getattr(error, 'orig', error)}.") from error


@contextmanager
def _open_backup(path: Path) -> Iterator[tuple[zipfile.ZipFile, sa.Connection]]:
    with ExitStack() as stack:
        remove_partial_files(Path(tempfile.gettempdir()))
        source, file = stack.enter_context(open_anonymous_database(None))
        try:
            archive = stack.enter_context(zipfile.ZipFile(path))
            if damaged_entry := archive.testzip():
                raise zipfile.BadZipFile(damaged_entry)
            with archive.open(DATABASE_ENTRY) as entry:
                shutil.copyfileobj(entry, file)
            file.flush()
            if migrate(source):
                raise zipfile.BadZipFile(DATABASE_ENTRY)
            source.commit()
            for id in source.scalars(sa.select(conversations.c.id)):
                if not re.fullmatch(r"\w+", id):  # it becomes a file name
                    raise zipfile.BadZipFile(id)
        except sa.exc.OperationalError:
            raise  # the temporary directory is at fault
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, sa.exc.DBAPIError) as error:
            message = f"{path} cannot be restored: it is not a whole talkover backup."
            raise SetupError(message) from error
        except CommandError as error:
            message = f"{path} cannot be restored: a newer talkover made it. Upgrade."
            raise SetupError(message) from error
        yield archive, source


async def _retry_while_locked[T](attempt: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + LOCK_TIMEOUT_S
    while True:
        try:
            return await attempt()
        except (StoreError, SetupError) as error:
            if not _is_lock_error(error) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(RETRY_DELAY_S)


def _is_lock_error(error: BaseException | None) -> bool:
    return error is not None and (
        getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        or getattr(error, "sqlstate", None) in POSTGRES_LOCK_STATES
        or _is_lock_error(error.__cause__)
    )


class _Restorer:
    def __init__(
        self,
        store: Store,
        archive: zipfile.ZipFile,
        source: sa.Connection,
        seeds: Sequence[SeedRows],
        report: RestoreReport,
    ) -> None:
        self._database, self._storage = store.database, store.recordings.storage
        self._archive, self._source, self._report = archive, source, report
        self._seeds = seeds

    async def merge_backup(self) -> None:
        if isinstance(self._storage, DirectoryStorage):
            await asyncio.to_thread(remove_partial_files, Path(self._storage.location))
        await self._commit(self._delete_orphan_audio)
        await self._commit(self._merge_characters)
        await self._commit(self._merge_scripts)
        await self._commit(self._merge_grants)
        query = sa.select(conversations.c.id).filter_by(provisional=False).order_by("number")
        ids = await asyncio.to_thread(lambda: self._source.scalars(query).all())
        try:
            for batch in batched(ids, CONVERSATIONS_PER_TRANSACTION, strict=False):
                await self._merge_batch(batch)
        except OSError, StoreError:
            await asyncio.sleep(RETRY_DELAY_S)
            with suppress(StoreError):
                await self._database.run(self._delete_orphan_audio)
            raise

    async def _commit(self, write: Callable[[sa.Connection], Iterable[Outcome]]) -> None:
        attempt = partial(self._database.run, lambda db: list(write(db)))
        self._report.add_outcomes(await _retry_while_locked(attempt))

    def _delete_orphan_audio(self, db: sa.Connection) -> list[Outcome]:
        deletion = tombstones.delete().filter_by(kind=MARKER_KIND).returning(tombstones.c.id)
        for marker_id in db.scalars(deletion).all():
            id = marker_id.removeprefix(_get_marker_id(""))
            if not db.scalar(sa.select(conversations.c.id).filter_by(id=id)):
                self._storage.delete(id)
        return []

    def _merge_characters(self, db: sa.Connection) -> Iterator[Outcome]:
        for row in read_rows(self._source, characters):
            if result := _merge_row(db, characters, omit_local_columns(row), self._seeds):
                yield f"character_{result}", row["name"]
                if result != "kept":
                    self._add_avatars(db, [row])

    def _merge_scripts(self, db: sa.Connection) -> Iterator[Outcome]:
        for row in read_rows(self._source, scripts):
            if result := _merge_row(db, scripts, omit_local_columns(row), self._seeds):
                yield f"script_{result}", row["content"]["title"]

    def _add_avatars(self, db: sa.Connection, owners: Iterable[Row]) -> None:
        """Add avatars in the transaction of their `owners`, since unused ones get deleted."""
        avatar_ids = [owner.get("avatar") for owner in owners]
        for row in read_rows(self._source, avatars, avatars.c.id.in_(avatar_ids)):
            insert_if_absent(db, avatars, row | {"uploaded_at": None})

    def _merge_grants(self, db: sa.Connection) -> Iterator[Outcome]:
        for row in read_rows(self._source, tombstones, REVOCATION_FILTER):
            insert_if_absent(db, tombstones, row)
        titles = {row["id"]: row["content"]["title"] for row in read_rows(db, scripts)}
        is_unexpired = grants.c.expires_at > datetime.now(UTC)
        added_titles = {
            row["id"]: titles[row["script_id"]]
            for row in read_rows(self._source, grants, INVITATION_FILTER, is_unexpired)
            if row["script_id"] in titles and insert_if_absent(db, grants, row)
        }
        # After the inserts, so that a revocation that commits meanwhile is seen.
        revoked_ids = sa.select(tombstones.c.id).filter_by(kind="grant")
        deletion = grants.delete().where(grants.c.id.in_(revoked_ids))
        for id, script_id in db.execute(deletion.returning(*grants.c["id", "script_id"])).all():
            if added_titles.pop(id, None) is None and script_id in titles:
                update_active_calls = (
                    conversations.update().filter_by(owner=id).where(conversations.c.call_id > "")
                )
                db.execute(update_active_calls.values(wanted=True, end_reason="revoked"))
                yield "invitation_revoked", titles[script_id]
        for title in added_titles.values():
            yield "invitation_added", title

    async def _merge_batch(self, ids: Sequence[str]) -> None:
        query = sa.select(*conversations.c["id", "recording_location"])
        query = query.where(conversations.c.id.in_(ids))
        rows = await self._database.read(lambda db: db.execute(query).all())
        locations = {row.id: row.recording_location for row in rows}
        pending = await asyncio.to_thread(
            lambda: [self._load_conversation(id, locations.get(id)) for id in ids]
        )
        uploads = [
            item.id
            for item in pending
            if item.id not in locations and item.audio.backup_size and not item.audio.stored_size
        ]
        if uploads:
            await self._commit(partial(_add_markers, uploads))
        shared_transaction = []
        for item in pending:
            if item.id in uploads:
                shared_transaction.append(await asyncio.to_thread(self._upload_audio, item))
            elif item.audio.write_offset is None:
                shared_transaction.append(item)
            else:  # its audio is written while its row is locked, so that no call can start
                await self._commit(partial(self._merge_conversations, [item]))
        await self._commit(partial(self._merge_conversations, shared_transaction))

    def _load_conversation(self, id: str, location: str | None) -> _PendingConversation:
        [row] = read_rows(self._source, conversations, conversations.c.id == id)
        version = _read_version(self._source, omit_local_columns(row))
        storage = find_recording(self._storage, id, location)
        return _PendingConversation(version, storage, self._compare_audio(storage, id))

    def _open_audio(self, id: str) -> tuple[IO[bytes], int]:
        try:
            info = self._archive.getinfo(get_recording_entry(id))
        except KeyError:
            return io.BytesIO(), 0
        return self._archive.open(info), info.file_size

    def _compare_audio(self, storage: BlobStorage, id: str) -> AudioComparison:
        source, size = self._open_audio(id)
        with source:
            return compare_audio(storage, id, source, size)

    def _write_audio(self, item: _PendingConversation, offset: int) -> None:
        with self._open_audio(item.id)[0] as source:
            item.storage.replace(item.id, source, offset)

    def _upload_audio(self, item: _PendingConversation) -> _PendingConversation:
        self._write_audio(item, 0)
        size = item.audio.backup_size
        return replace(item, audio=AudioComparison(size, size), is_audio_added=True)

    def _merge_conversations(
        self, pending: Sequence[_PendingConversation], db: sa.Connection
    ) -> Iterator[Outcome]:
        for item in pending:
            db.execute(tombstones.delete().filter_by(id=_get_marker_id(item.id)))
            for kind in self._merge_conversation(db, item):
                yield kind, item.id

    def _merge_conversation(self, db: sa.Connection, item: _PendingConversation) -> Iterator[str]:
        id, backup, audio = item.id, item.version, item.audio
        is_new = insert_if_absent(db, conversations, backup.row | {"recording_location": None})
        query = conversations.select().filter_by(id=id).with_for_update()
        row = dict(db.execute(query).mappings().one())
        if row["call_id"] and row["held_until"] > datetime.now(UTC):
            yield "conversation_live"
            return
        if item.storage.get_size(id) != audio.stored_size:
            audio = self._compare_audio(item.storage, id)
        stored = backup if is_new else _read_version(db, row)
        merge = merge_versions(stored, backup, audio)
        changes = dict(merge.changes)
        if merge.writes_audio:
            self._write_audio(item, audio.write_offset or 0)
        if merge.writes_audio or item.is_audio_added:
            yield "recording_added"
        if merge.writes_audio or audio.stored_size:
            changes["recording_location"] = item.storage.location
        if "ended_at" in changes:
            changes |= {"call_id": None, "captions": None, "provisional": False}
        if changes := {name: value for name, value in changes.items() if row[name] != value}:
            db.execute(conversations.update().filter_by(id=id).values(changes))
        if is_new or merge.replaces_messages:
            db.execute(messages.delete().filter_by(conversation_id=id))
            if backup.messages:
                db.execute(messages.insert(), [*backup.messages.values()])
            search.index_conversation(db, id)
        if is_new:
            self._add_avatars(db, row["cast"])
            yield "conversation_added"
            if db.execute(tombstones.delete().filter_by(id=id, kind="conversation")).rowcount:
                yield "conversation_undeleted"
        if merge.has_diverged:
            yield "conversation_diverged"
        elif not is_new and (merge.changes or merge.replaces_messages or merge.writes_audio):
            yield "conversation_updated"


def _read_version(db: sa.Connection, row: Row) -> Version:
    message_rows = list(read_rows(db, messages, messages.c.conversation_id == row["id"]))
    ended_at = row.get("held_until") or estimate_end_time(row, message_rows)
    return Version(close_open_call(row, ended_at), {m["id"]: m for m in message_rows})


def _merge_row(
    db: sa.Connection, table: sa.Table, row: Row, seeds: Sequence[SeedRows]
) -> str | None:
    """Add `row`, or let it replace an unedited row of `seeds`. Return None if it exists."""
    if insert_if_absent(db, table, row):
        return "added"
    query = table.select().filter_by(id=row["id"]).with_for_update()
    stored = omit_local_columns(dict(db.execute(query).mappings().one()))
    if stored == row:
        return None
    if not any(seed.table is table and stored in seed.rows for seed in seeds):
        return "kept"
    db.execute(table.update().filter_by(id=row["id"]).values(row))
    return "replaced"


def _get_marker_id(conversation_id: str) -> str:
    return f"{MARKER_KIND}:{conversation_id}"


def _add_markers(conversation_ids: Sequence[str], db: sa.Connection) -> list[Outcome]:
    for id in conversation_ids:
        insert_if_absent(db, tombstones, {"id": _get_marker_id(id), "kind": MARKER_KIND})
    return []
