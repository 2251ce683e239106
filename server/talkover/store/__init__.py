"""Persistent storage: a SQLite or PostgreSQL database, and blob storage for recordings."""

import asyncio
import logging
import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from alembic.util import CommandError
from filelock import FileLock

from talkover.errors import SetupError
from talkover.settings import Settings
from talkover.store import tables
from talkover.store.audio_writes import AudioWriter
from talkover.store.blob_storage import open_storage
from talkover.store.call_writes import apply_operations
from talkover.store.conversations import ConversationRepository
from talkover.store.database import Database, StoreError, insert_if_absent, migrate
from talkover.store.grants import Grants
from talkover.store.leases import Leases
from talkover.store.recordings import Recordings
from talkover.store.scrub import scrub_database
from talkover.store.seeds import SeedRows, insert_seed_rows
from talkover.store.write_queue import WriteQueue

__all__ = ["Store", "StoreError"]

log = logging.getLogger(__name__)

OPEN_TIMEOUT_S = 30  # for another process's migration or VACUUM
FLUSH_TIMEOUT_S = 4
RECORD_SPILL_DELAY_S, AUDIO_SPILL_DELAY_S = 0.1, 1.0
JOURNAL_RESERVED_BYTES = 512 << 10  # about 1,000 utterances


class Store:
    """The database, recordings and write queues that `settings` configure. Call `open` first."""

    def __init__(self, settings: Settings) -> None:

        data_dir = settings.data_dir.expanduser()
        self.file = None if settings.database_url else data_dir / "talkover.db"
        self.database = Database(self.file or str(settings.database_url))
        self.conversations = ConversationRepository(self.database)
        self.leases = Leases(self.database)
        self.grants = Grants(self.database)
        self._default_location = open_storage(str(data_dir / "recordings")).location
        self.recordings = Recordings(open_storage(settings.recordings or self._default_location))
        self.audio_writer = AudioWriter(self.recordings, self.leases)
        # A journal must only be replayed into the database that it was written for.
        journal_directory = data_dir / "journal" / self.database.name
        self.record_queue = WriteQueue(
            partial(apply_operations, self.database),
            journal_directory / "records",
            RECORD_SPILL_DELAY_S,
            JOURNAL_RESERVED_BYTES,
        )
        self.audio_queue = WriteQueue(
            self.audio_writer.apply, journal_directory / "audio", AUDIO_SPILL_DELAY_S
        )
        self._process_id = secrets.token_hex(6)
        self._scrub_error = ""
        self._dead_process_ids: set[str] = set()

    @property
    def is_healthy(self) -> bool:
        """Whether the database accepts writes, and no queued write to it is failing."""
        return self.database.is_writable and not self.record_queue.failing_keys

    def create_call_id(self) -> str:
        """Return an ID prefixed with this process's, which also names its journals."""
        return self._process_id + secrets.token_hex(10)

    async def open(self, seeds: Sequence[SeedRows]) -> None:
        """Migrate the database, insert `seeds` and run crash recovery, or raise `SetupError`."""

        def migrate_and_seed(db: sa.Connection) -> None:
            insert_seed_rows(db, seeds, is_new_database=migrate(db))

        name, flag = (self.file, "--data-dir") if self.file else ("The database", "--database-url")
        try:
            if self.file:
                await asyncio.to_thread(_create_sqlite_file, self.file)
            await self.database.run(migrate_and_seed, lock_timeout_s=OPEN_TIMEOUT_S)
            name, flag = "The recording storage", "--recordings"
            await self.recordings.check_access()
        except CommandError as error:
            raise SetupError(f"{name} was written by a newer talkover. Upgrade.") from error
        except (OSError, StoreError, sqlite3.Error) as error:
            raise SetupError(f"{name} cannot be used: {error}. See {flag}.") from error
        for queue in (self.record_queue, self.audio_queue):
            await queue.open(self._process_id)
        try:
            await self.recover()
            await self._locate_recordings()
        except StoreError as error:
            log.error("Recovery is postponed: %s", error)

    async def probe(self) -> None:
        """Take the write lock, and after a failure write a page too, to update `is_healthy`."""
        must_write = not self.database.is_writable

        def write(db: sa.Connection) -> None:
            db.execute(tables.conversations.update().where(sa.false()).values(wanted=None))
            if must_write:
                insert_if_absent(db, tables.tombstones, {"id": self._process_id, "kind": "probe"})
                db.execute(tables.tombstones.delete().filter_by(id=self._process_id))

        await self.database.run(write)
        if must_write:  # the disk may have been full when the journal was first created
            await self.record_queue.open(self._process_id)

    async def has_orphan_journals(self) -> bool:
        """Return whether a process has exited without applying all its writes."""
        return await self.record_queue.has_orphans() or await self.audio_queue.has_orphans()

    async def recover(self) -> None:
        """Replay the journals of processes that have exited, and close their calls."""
        self._dead_process_ids.update(await self.record_queue.adopt_orphans())
        if await self.audio_queue.adopt_orphans():
            await self.audio_queue.flush(FLUSH_TIMEOUT_S)
        if (dead_ids := set(self._dead_process_ids)) and await self.record_queue.flush(
            FLUSH_TIMEOUT_S
        ):
            if call_count := await self.leases.close_crashed(dead_ids):
                log.warning("Closed calls of a crashed process", extra={"calls": call_count})
            self._dead_process_ids -= dead_ids

    async def flush(self, conversation_id: str) -> None:
        """Wait for this process's queued writes to a conversation, or raise `StoreError`."""
        if not await self.record_queue.flush(FLUSH_TIMEOUT_S, conversation_id):
            raise StoreError(f"writes to conversation {conversation_id} are still queued")

    async def delete(self, conversation_id: str) -> None:
        """Delete `conversation_id`: its audio first, so that a failure leaves a row for a retry."""
        location = await self.conversations.get_recording_location(conversation_id)
        self.audio_queue.discard(conversation_id)
        self.audio_writer.unregister(conversation_id)
        await self.recordings.delete(conversation_id, location)
        await self.conversations.delete(conversation_id)
        self.record_queue.discard(conversation_id)
        await self.recordings.delete(conversation_id)  # a queued append may have run in between

    async def scrub(self, may_block_writes: bool = False) -> None:
        """Remove deleted text from the database's files. After a failure, a later call does it."""
        try:
            await scrub_database(self.database, may_block_writes)
            self._scrub_error = ""
        except StoreError as error:
            if str(error) != self._scrub_error:
                log.warning("Deleted text is still in the database's files for now: %s", error)
            self._scrub_error = str(error)

    async def close(self) -> None:
        """Close the write queues, and then the storage that they write to."""
        await asyncio.gather(self.audio_queue.close(), self.record_queue.close())
        await self.recordings.close()
        await self.database.close()

    async def _locate_recordings(self) -> None:
        """Fill in `recording_location` for rows from schema 0003, which had no such column."""
        if ids := await self.conversations.list_unlocated():
            locations: dict[str, str] = {}
            for location in dict.fromkeys(
                [self._default_location, self.recordings.storage.location]
            ):
                locations |= dict.fromkeys(await self.recordings.list_ids(location), location)
            if locations.keys() & ids:  # otherwise --recordings may be wrong this time
                await self.conversations.set_recording_locations(
                    {id: locations.get(id) for id in ids}
                )


def _create_sqlite_file(file: Path) -> None:
    """Hold a file lock, since SQLite does not wait for another process that enables WAL."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{file}.lock", mode=0o600):
        if not file.exists():  # closing a file would drop this process's locks on it
            file.touch(mode=0o600)
        with closing(sqlite3.connect(file, timeout=30)) as db:
            db.execute("PRAGMA journal_mode=WAL")
