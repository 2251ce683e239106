"""Builds and inspects stores for the backup tests, without a server."""

import hashlib
import struct
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import sqlalchemy as sa

from talkover.cli import store_commands
from talkover.modes.builtin import load_seed_rows
from talkover.settings import Settings
from talkover.store import Store, tables
from talkover.store.archive import omit_local_columns
from talkover.store.blob_storage import open_storage

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
PAGE_BYTES = 27 + 16 + 16 * 250


def make_audio(page_count, seed=0):
    """Ogg pages with random content. Fewer pages of the same seed are a prefix."""
    random = Random(seed)
    header = struct.pack("<4s22xB", b"OggS", 16) + bytes([250] * 16)
    return b"".join(header + random.randbytes(16 * 250) for _ in range(page_count))


def make_messages(count, **last_fields):
    messages = [
        {
            "id": index + 1,
            "speaker": ("user", "Assistant")[index % 2],
            "text": f"Message number{index}",
            "start_ms": 1000 * index,
            "end_ms": 1000 * index + 900,
            "interrupted": False,
        }
        for index in range(count)
    ]
    return [*messages[:-1], *(message | last_fields for message in messages[-1:])]


def make_live_call_fields():
    held_until = datetime.now(UTC) + timedelta(hours=1)
    return {"ended_at": None, "end_reason": None, "call_id": "call", "held_until": held_until}


class StoreFixture:
    def __init__(self, data_dir, database_url=None, recordings=None):
        self.options = {
            "data_dir": data_dir,
            "database_url": database_url,
            "recordings": recordings,
        }
        self.settings = Settings(**self.options)
        self.storage = open_storage(recordings or str(Path(data_dir) / "recordings"))
        url = (database_url or f"sqlite:///{data_dir}/talkover.db").replace("ql:", "ql+psycopg:")
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)

    async def create(self):
        store = Store(self.settings)
        try:
            await store.open(load_seed_rows())
        finally:
            await store.close()
        return self

    async def back_up(self, path, **options):
        await store_commands.back_up(self.settings, path, **options)
        return path

    async def restore(self, *paths):
        for path in paths:
            await store_commands.restore(self.settings, path)

    def execute(self, *statements):
        with self.engine.begin() as db:
            for statement in statements:
                db.execute(statement)

    def read_rows(self, table):
        with self.engine.connect() as db:
            return [*map(dict, db.execute(table.select().order_by(table.c.id)).mappings())]

    def put_conversation(self, id, messages, audio=b"", **fields):
        """Create a conversation, or replace it as a later call would."""
        row = {
            "id": id,
            "mode": "assistant",
            "topic": "",
            "cast": [],
            "started_at": START_TIME,
            "ended_at": START_TIME + timedelta(minutes=1),
            "end_reason": "hung_up",
            "engines": {"llm": "scripted"},
            "counts": {"turns": len(messages)},
            "usage": {"scripted": {"tokens": 10 * len(messages)}},
            "indexed": False,
            "recording_consent": "given",
            "recording_location": self.storage.location if audio else None,
        }
        self.delete_rows(id)
        self.execute(
            tables.conversations.insert().values(row | fields),
            *(tables.messages.insert().values(conversation_id=id, **m) for m in messages),
        )
        for offset in range(0, len(audio), 50 * PAGE_BYTES):
            self.storage.write(id, offset, audio[offset : offset + 50 * PAGE_BYTES])

    def delete_rows(self, id):
        self.execute(
            tables.messages.delete().filter_by(conversation_id=id),
            tables.conversations.delete().filter_by(id=id),
        )

    def list_audio_ids(self):
        return {*filter(self.storage.get_size, self.storage.list_ids())}

    def read_audio(self, id):
        return self.storage.read(id, 0, size) if (size := self.storage.get_size(id)) else b""

    def read_conversations(self):
        """Return each conversation's row, messages and audio digest, by ID."""
        with self.engine.connect() as db:
            message_rows = db.execute(tables.messages.select().order_by("id")).mappings().all()
        conversations = {}
        for row in self.read_rows(tables.conversations):
            id, location = row["id"], row.pop("recording_location")
            conversations[id] = omit_local_columns(row) | {
                "indexed": None,
                "has_location": location == self.storage.location,
                "messages": [dict(m) for m in message_rows if m["conversation_id"] == id],
                "audio": hashlib.sha256(self.read_audio(id)).hexdigest(),
            }
        return conversations

    def read_state(self):
        names = "avatars", "characters", "scripts", "grants", "tombstones"
        state = {n: [*map(omit_local_columns, self.read_rows(getattr(tables, n)))] for n in names}
        return state | {"conversations": self.read_conversations(), "audio": self.list_audio_ids()}

    @contextmanager
    def hold_write_lock(self):
        """Raises OperationalError if another transaction holds the lock."""
        with self.engine.connect() as db:
            if db.dialect.name == "sqlite":
                db.exec_driver_sql("PRAGMA busy_timeout=0")
                db.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                db.exec_driver_sql("LOCK conversations, messages, grants IN EXCLUSIVE MODE NOWAIT")
            yield
