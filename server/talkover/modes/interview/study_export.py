"""Reads a study's interviews in batches, and renders the study as a file."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from talkover.chat.serialization import deserialize_message
from talkover.modes.interview.analysis.study import Interview, build_study
from talkover.modes.interview.analysis.study_formats import FORMATTERS, StudyFormat
from talkover.modes.interview.localization import load_locale
from talkover.modes.interview.repository import is_in_study
from talkover.modes.interview.script import Script
from talkover.store.database import Database
from talkover.store.tables import conversations, messages

BATCH_SIZE = 20  # interviews per transaction


@dataclass(frozen=True)
class StudyRequest:
    """The picklable parameters of `render_study`."""

    script: Script
    script_deleted: bool
    language: str
    format: StudyFormat


async def render_study(database: Database, request: StudyRequest) -> bytes:
    """Return the UTF-8 file for `request`, from the interviews in `database`."""
    interviews = _stream_interviews(database, request.script.id)
    study = await build_study(request.script, interviews, load_locale(request.language))
    study.script_deleted = request.script_deleted
    return FORMATTERS[request.format](study).encode()


def connect_and_render_study(database_location: Path | str, request: StudyRequest) -> bytes:
    """Call `render_study` in a worker process, which has no event loop or connection yet."""

    async def render() -> bytes:
        database = Database(database_location)
        try:
            return await render_study(database, request)
        finally:
            await database.close()

    return asyncio.run(render())


async def _stream_interviews(database: Database, script_id: str) -> AsyncIterator[Interview]:
    """Yield the interviews on `script_id` that have messages, oldest first."""
    query = sa.select(conversations.c.id).where(is_in_study(script_id))
    query = query.order_by(*conversations.c["started_at", "number"])
    ids = await database.read(lambda db: db.scalars(query).all())
    for start in range(0, len(ids), BATCH_SIZE):
        batch = ids[start : start + BATCH_SIZE]
        for interview in await database.read(partial(_read_interviews, batch)):
            yield interview


def _read_interviews(ids: Sequence[str], db: sa.Connection) -> list[Interview]:
    transcripts = defaultdict(list)
    query = messages.select()
    query = query.where(messages.c.conversation_id.in_(ids), messages.c.tool.is_(None))
    for message in db.execute(query.order_by(messages.c.id)):
        transcripts[message.conversation_id].append(deserialize_message(message._asdict()))
    headers = sa.select(*conversations.c["id", "started_at", "script"])
    rows = {row.id: row for row in db.execute(headers.where(conversations.c.id.in_(ids)))}
    return [
        Interview(id, rows[id].started_at, Script.model_validate(rows[id].script), transcripts[id])
        for id in ids
        if id in transcripts
    ]
