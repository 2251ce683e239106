"""Stored credentials: server secrets, and grants (invitations, sessions, tickets) that expire."""

import asyncio
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from talkover.store import tables
from talkover.store.database import Database, insert_if_absent
from talkover.store.tables import conversations, grants, tombstones

SESSION_PREFIX = "session_"


@dataclass(frozen=True)
class Grant:
    """A credential that is valid until `expires_at`. Only an invitation has a `script_id`."""

    id: str
    """The token itself, or for a session its hash."""
    expires_at: datetime
    script_id: str | None = None
    content: Mapping[str, Any] = field(default_factory=dict)


class Grants:
    """The repository of the grants and the server secrets in `database`."""

    def __init__(self, database: Database) -> None:
        self._run, self._read = database.run, database.read

    async def create(self, prefix: str, lifetime: timedelta, **fields: Any) -> Grant:
        """Store and return a grant with `fields` and `lifetime`, whose random ID has `prefix`."""
        return await self.add(prefix + secrets.token_hex(16), lifetime, **fields)

    async def add(self, id: str, lifetime: timedelta, **fields: Any) -> Grant:
        """Store and return a grant with `id` and `fields`, which expires after `lifetime`."""
        grant = Grant(id, datetime.now(UTC) + lifetime, **fields)
        await self._run(lambda db: db.execute(grants.insert(), vars(grant)))
        return grant

    def find_valid(self, **where: str) -> asyncio.Future[list[Grant]]:
        """Return the unexpired grants whose columns equal the values in `where`."""
        query = grants.select().filter_by(**where).where(grants.c.expires_at > datetime.now(UTC))
        return self._read(lambda db: [Grant(**row) for row in db.execute(query).mappings()])

    def get_owner(self, conversation_id: str) -> asyncio.Future[str | None]:
        """Return the `owner` of `conversation_id`, which for a participant is a grant's ID."""
        query = sa.select(conversations.c.owner).filter_by(id=conversation_id)
        return self._read(lambda db: db.scalar(query))

    def revoke(self, **where: str) -> asyncio.Future[int]:
        """Delete the matching grants, and return their count.

        An invitation gets a tombstone, so that a restore cannot bring it back, and its live calls
        are requested to end.
        """

        def write(db: sa.Connection) -> int:
            delete = grants.delete().filter_by(**where).returning(grants.c.id, grants.c.script_id)
            revoked = db.execute(delete).all()
            for id, script_id in revoked:
                if script_id:
                    insert_if_absent(db, tombstones, {"id": id, "kind": "grant"})
                    live = conversations.c.owner == id, conversations.c.call_id.is_not(None)
                    db.execute(
                        conversations.update()
                        .where(*live)
                        .values(wanted=True, end_reason="revoked")
                    )
            return len(revoked)

        return self._run(write)

    def delete_expired(self) -> asyncio.Future[Any]:
        """Delete every expired grant."""
        expired = grants.c.expires_at < datetime.now(UTC)
        return self._run(lambda db: db.execute(grants.delete().where(expired)))

    def get_secrets(self) -> asyncio.Future[dict[str, str]]:
        """Return the value of every server secret by ID."""
        return self._read(
            lambda db: {row.id: row.value for row in db.execute(tables.secrets.select())}
        )

    def save_secret(
        self, id: str, value: str, replace_prefix: str | None = None
    ) -> asyncio.Future[bool]:
        """Store `value` unless `id` exists, and return whether it was stored.

        Of several nodes that start concurrently, one succeeds. Secrets whose ID starts with
        `replace_prefix` are deleted in the same transaction.
        """

        def write(db: sa.Connection) -> bool:
            if replace_prefix:
                db.execute(
                    tables.secrets.delete().where(tables.secrets.c.id.startswith(replace_prefix))
                )
            return insert_if_absent(db, tables.secrets, {"id": id, "value": value})

        return self._run(write)
