"""Writes a backup. It only reads the store, so it needs no write lock and migrates nothing."""

import asyncio
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from talkover.errors import SetupError
from talkover.store import Store, StoreError
from talkover.store.archive import (
    AUDIO_CHUNK_BYTES,
    DATABASE_ENTRY,
    INVITATION_FILTER,
    REVOCATION_FILTER,
    ROWS_PER_FETCH,
    Row,
    close_open_call,
    find_recording,
    get_recording_entry,
    omit_local_columns,
    open_anonymous_database,
    select_rows,
)
from talkover.store.atomic_files import remove_partial_files, write_atomically
from talkover.store.blob_storage import BlobStorage, DirectoryStorage
from talkover.store.database import migrate
from talkover.store.tables import (
    avatars,
    characters,
    conversations,
    grants,
    messages,
    scripts,
    tombstones,
)

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")


@dataclass
class BackupReport:
    """What a backup contains, and which recordings it lacks."""

    conversation_count: int = 0
    recording_count: int = 0
    missing_locations: dict[str, str | None] = field(default_factory=dict)
    """Where each missing recording was written, if that is known, by conversation ID."""


async def create_backup(
    store: Store,
    path: Path,
    default_storage: DirectoryStorage,
    *,
    allow_missing_recordings: bool = False,
) -> BackupReport:
    """Write one snapshot of `store` to `path`, which appears only when it is complete.

    `default_storage` is searched for recordings whose conversations have no `recording_location`.
    """
    storage = store.recordings.storage
    try:
        if await asyncio.to_thread(path.exists, follow_symlinks=False):
            raise FileExistsError(path)
        if not await asyncio.to_thread(path.parent.is_dir):
            raise SetupError(f"{path} cannot be written: {path.parent} is not a directory.")
        await asyncio.to_thread(remove_partial_files, path.parent)
        with (
            open_anonymous_database(path.parent) as (snapshot, database_file),
            write_atomically(path, overwrite=False) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            await store.database.read(partial(_copy_database, snapshot, datetime.now(UTC)))
            report = await asyncio.to_thread(
                _pack_recordings, snapshot, archive, storage, default_storage, path.parent
            )
            if report.missing_locations:
                await store.database.read(partial(_drop_deleted_conversations, snapshot, report))
            if report.missing_locations and not allow_missing_recordings:
                raise SetupError(
                    f"{describe_missing_recordings(report, storage)} No backup was written. "
                    "Correct --recordings, or pass --allow-missing-recordings if they are lost."
                )
            await asyncio.to_thread(_pack_database, snapshot, database_file, archive)
    except FileExistsError as error:
        raise SetupError(f"{path} exists already. Name a new file.") from error
    except (OSError, StoreError, sa.exc.DBAPIError) as error:
        raise SetupError(f"{path} cannot be written: {getattr(error, 'orig', error)}.") from error
    return report


def describe_missing_recordings(report: BackupReport, storage: BlobStorage) -> str:
    """Return an error message about the recordings of `report` that `storage` lacks."""
    known_locations = [*filter(None, report.missing_locations.values())]
    count = len(known_locations or report.missing_locations)
    text = f"{count} recording is" if count == 1 else f"{count} recordings are"
    text = f"{'' if known_locations else 'Up to '}{text} missing from {storage.location}"
    if other_locations := sorted({*known_locations} - {storage.location}):
        text += f" (written to {', '.join(other_locations)})"
    return f"{text}."


def _copy_database(snapshot: sa.Connection, snapshot_time: datetime, db: sa.Connection) -> None:
    revision = MigrationContext.configure(db).get_current_revision()
    if revision is None:
        raise SetupError("The database has no talkover tables. See --data-dir and --database-url.")
    if revision not in (s.revision for s in ScriptDirectory(MIGRATIONS_DIRECTORY).walk_revisions()):
        raise SetupError("The database was written by a newer talkover. Upgrade.")
    migrate(snapshot)
    provisional_ids = set()

    def convert_conversations() -> Iterator[Row]:
        for row in _read_existing_columns(db, conversations):
            if row.get("provisional"):
                provisional_ids.add(row["id"])
            else:
                ended_at = min(snapshot_time, row.get("held_until") or snapshot_time)
                yield close_open_call(row, ended_at)

    rows_by_table = {
        avatars: _read_existing_columns(db, avatars),
        characters: _read_existing_columns(db, characters),
        scripts: _read_existing_columns(db, scripts),
        grants: _read_existing_columns(db, grants, INVITATION_FILTER),
        tombstones: _read_existing_columns(db, tombstones, REVOCATION_FILTER),
        conversations: (
            row | {"end_reason": row.get("end_reason")} for row in convert_conversations()
        ),
        messages: (
            row
            for row in _read_existing_columns(db, messages)
            if row["conversation_id"] not in provisional_ids
        ),
    }
    for table, rows in rows_by_table.items():
        for batch in batched(map(omit_local_columns, rows), ROWS_PER_FETCH, strict=False):
            snapshot.execute(table.insert(), batch)


def _read_existing_columns(db: sa.Connection, table: sa.Table, *where: Any) -> Iterator[Row]:
    """Stream the rows of `table`, without the columns that an older schema lacks."""
    if (inspector := sa.inspect(db)).has_table(table.name):
        names = {column["name"] for column in inspector.get_columns(table.name)}
        query = select_rows(table).with_only_columns(*(c for c in table.c if c.name in names))
        yield from map(dict, db.execute(query.where(*where)).mappings())


def _pack_recordings(
    snapshot: sa.Connection,
    archive: zipfile.ZipFile,
    storage: BlobStorage,
    default_storage: DirectoryStorage,
    temporary_directory: Path,
) -> BackupReport:
    report = BackupReport()
    is_directory_missing = (
        isinstance(storage, DirectoryStorage) and not Path(storage.location).is_dir()
    )
    columns = conversations.c["id", "engines", "recording_consent", "recording_location"]
    for id, engines, consent, location in snapshot.execute(sa.select(*columns)):
        report.conversation_count += 1
        if _pack_recording(archive, storage, id, temporary_directory):
            report.recording_count += 1
        elif location:
            report.missing_locations[id] = location
        elif storage.location != default_storage.location and default_storage.get_size(id):
            report.missing_locations[id] = default_storage.location
        elif is_directory_missing and engines and not consent:  # a call from before schema 0004
            report.missing_locations[id] = None
    if report.recording_count:  # `storage` is in use, so the rest predate a setting change
        for id, location in [*report.missing_locations.items()]:
            other_storage = find_recording(storage, id, location)
            if _pack_recording(archive, other_storage, id, temporary_directory):
                report.recording_count += 1
                del report.missing_locations[id]
    return report


def _pack_recording(
    archive: zipfile.ZipFile, storage: BlobStorage, id: str, temporary_directory: Path
) -> bool:
    with SpooledTemporaryFile(AUDIO_CHUNK_BYTES, dir=str(temporary_directory)) as audio:
        if is_found := _download_recording(storage, id, audio):
            _write_entry(archive, get_recording_entry(id), audio, zipfile.ZIP_STORED)
    return is_found


def _download_recording(storage: BlobStorage, id: str, target: IO[bytes]) -> bool:
    """Return False if there is no recording, or if it was deleted while it was being read."""
    try:
        size = storage.get_size(id)
        for start in range(0, size, AUDIO_CHUNK_BYTES):
            target.write(storage.read(id, start, min(size, start + AUDIO_CHUNK_BYTES)))
    except FileNotFoundError, StoreError:
        if storage.get_size(id):
            raise
        return False
    if target.tell() < size and (current_size := storage.get_size(id)) != target.tell():
        if current_size:
            raise StoreError(f"the recording {id} returned {target.tell()} of its {size} bytes")
        return False
    return size > 0


def _drop_deleted_conversations(
    snapshot: sa.Connection, report: BackupReport, db: sa.Connection
) -> None:
    """A recording is not missing if its conversation has been deleted since the snapshot."""
    for id in [*report.missing_locations]:
        if not db.scalar(sa.select(conversations.c.id).filter_by(id=id)):
            snapshot.execute(messages.delete().filter_by(conversation_id=id))
            snapshot.execute(conversations.delete().filter_by(id=id))
            del report.missing_locations[id]
            report.conversation_count -= 1


def _pack_database(snapshot: sa.Connection, file: IO[bytes], archive: zipfile.ZipFile) -> None:
    snapshot.execute(conversations.update().values(recording_location=None))
    snapshot.commit()
    _write_entry(archive, DATABASE_ENTRY, file, zipfile.ZIP_DEFLATED)


def _write_entry(archive: zipfile.ZipFile, name: str, source: IO[bytes], compression: int) -> None:
    info = zipfile.ZipInfo(name, datetime.now().astimezone().timetuple()[:6])
    info.compress_type, info.file_size = compression, source.seek(0, 2)
    source.seek(0)
    with archive.open(info, "w") as entry:
        shutil.copyfileobj(source, entry)
