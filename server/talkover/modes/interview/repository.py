"""The repository of interview scripts."""

import asyncio
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from talkover.analysis import MAX_SMALL_MESSAGES, is_small_transcript
from talkover.errors import RequestError
from talkover.modes.interview.script import Script
from talkover.store.database import Database
from talkover.store.tables import conversations, messages, scripts


@dataclass(frozen=True)
class StudySize:
    """The size of a script's study, which also serves as its version."""

    interview_count: int
    interview_checksum: int
    """Changes when an interview is added or deleted."""
    is_small: bool
    """By `is_small_transcript`, for all of its interviews together."""


class ScriptRepository:
    """Reads and writes the scripts in `database`."""

    def __init__(self, database: Database) -> None:
        self._run, self._read = database.run, database.read

    def list_all(self) -> asyncio.Future[list[tuple[dict[str, Any], int]]]:
        """Return each script's JSON and interview count, newest first."""
        interview_count = sa.select(sa.func.count()).select_from(conversations)
        interview_count = interview_count.where(is_in_study(scripts.c.id))
        query = sa.select(scripts.c.content, interview_count.scalar_subquery())
        return self._read(
            lambda db: [(s, n) for s, n in db.execute(query.order_by(scripts.c.number.desc()))]
        )

    def list_deleted(
        self, id: str | None = None
    ) -> asyncio.Future[list[tuple[dict[str, Any], int]]]:
        """Like `list_all`, for the deleted scripts that have interviews, or only for `id`.

        A script's JSON is the snapshot in its latest interview.
        """
        study = conversations.c.study
        studies = (
            sa.select(
                sa.func.max(conversations.c.number).label("latest"), sa.func.count().label("n")
            )
            .where(is_in_study(study if id is None else id), study.not_in(sa.select(scripts.c.id)))
            .group_by(study)
            .subquery()
        )
        query = (
            sa.select(conversations.c.script, study, studies.c.n)
            .join(studies, conversations.c.number == studies.c.latest)
            .order_by(studies.c.latest.desc())
        )
        return self._read(lambda db: [(s | {"id": id}, n) for s, id, n in db.execute(query)])

    def measure_study(self, id: str) -> asyncio.Future[StudySize]:
        """Return the size of the study of the script `id`."""
        checksum = sa.func.coalesce(sa.func.sum(conversations.c.number), 0)
        totals = sa.select(sa.func.count(), checksum).where(is_in_study(id))
        lengths = sa.select(sa.func.length(messages.c.text)).join_from(conversations, messages)
        lengths = lengths.where(is_in_study(id)).limit(MAX_SMALL_MESSAGES + 1)

        def read(db: sa.Connection) -> StudySize:
            count, checksum = db.execute(totals).one()
            return StudySize(count, checksum, is_small_transcript(db.scalars(lengths).all()))

        return self._read(read)

    async def get(self, id: str) -> Script:
        """Return the script `id`, or raise a 404 `RequestError`."""
        content = await self._read(
            lambda db: db.scalar(sa.select(scripts.c.content).filter_by(id=id))
        )
        if not content:
            raise RequestError(
                404, "not_found", "There is no script with that id. See GET /api/scripts."
            )
        return Script.model_validate(content)

    def add(self, script: Script) -> asyncio.Future[Any]:
        """Insert `script`."""
        return self._run(lambda db: db.execute(scripts.insert(), to_row(script)))

    def replace(self, script: Script) -> asyncio.Future[int]:
        """Update `script`, and return the row count."""
        update = scripts.update().filter_by(id=script.id).values(to_row(script))
        return self._run(lambda db: db.execute(update).rowcount)

    def delete(self, id: str) -> asyncio.Future[int]:
        """Delete the script `id`, and return the row count."""
        return self._run(lambda db: db.execute(scripts.delete().filter_by(id=id)).rowcount)


def is_in_study(script_id: str | sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Return the filter for the interviews on `script_id`, except those that never connected."""
    has_script = conversations.c.script.is_not(None)
    return (conversations.c.study == script_id) & has_script & ~conversations.c.provisional


def to_row(script: Script) -> dict[str, Any]:
    """Return the row of `scripts` for `script`."""
    return {"id": script.id, "content": script.model_dump()}
