"""The repository of characters and their uploaded avatars."""

import asyncio
import hashlib
from collections.abc import Collection
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from talkover.modes.panel.characters import BUILT_IN_AVATARS, Character
from talkover.store.database import Database, insert_if_absent
from talkover.store.scrub import request_scrub
from talkover.store.tables import avatars, characters, conversations

UPLOAD_RETENTION = timedelta(days=1)
"""How long an unused upload is retained. Saving a character clears the avatar's `uploaded_at`."""


class UnknownAvatarError(LookupError):
    """A character's `avatar` is neither a built-in face nor a stored upload."""


class CharacterRepository:
    """Reads and writes the characters and avatars in `database`."""

    def __init__(self, database: Database) -> None:
        self._run, self._read = database.run, database.read

    def list_all(self) -> asyncio.Future[list[Character]]:
        """Return every character, oldest first."""
        query = characters.select().order_by(characters.c.number)
        return self._read(
            lambda db: [Character.model_validate(dict(r)) for r in db.execute(query).mappings()]
        )

    def add(self, character: Character) -> asyncio.Future[None]:
        """Insert `character`, or raise `UnknownAvatarError`."""

        def write(db: sa.Connection) -> None:
            _claim_avatar(db, character.avatar)
            db.execute(characters.insert(), character.model_dump())

        return self._run(write)

    def replace(self, character: Character) -> asyncio.Future[int]:
        """Update `character` and return the row count. Delete its previous avatar if unused."""

        def write(db: sa.Connection) -> int:
            query = sa.select(characters.c.avatar).filter_by(id=character.id).with_for_update()
            if previous_ids := db.scalars(query).all():
                _claim_avatar(db, character.avatar)
                update = characters.update().filter_by(id=character.id)
                db.execute(update.values(character.model_dump()))
                delete_unused_avatars(db, previous_ids)
            return len(previous_ids)

        return self._run(write)

    def delete(self, id: str) -> asyncio.Future[int]:
        """Delete the character `id` and return the row count. Delete its avatar if unused."""

        def write(db: sa.Connection) -> int:
            statement = characters.delete().filter_by(id=id).returning(characters.c.avatar)
            avatar_ids = db.scalars(statement).all()
            delete_unused_avatars(db, avatar_ids)
            request_scrub(db)
            return len(avatar_ids)

        return self._run(write)

    async def add_avatar(self, image: bytes) -> str:
        """Store `image` under its hash. Uploading it again restarts `UPLOAD_RETENTION`."""
        id, now = hashlib.sha256(image).hexdigest()[:32], datetime.now(UTC)

        def write(db: sa.Connection) -> None:
            if not db.execute(avatars.update().filter_by(id=id).values(uploaded_at=now)).rowcount:
                insert_if_absent(db, avatars, {"id": id, "image": image, "uploaded_at": now})

        await self._run(write)
        return id

    def get_avatar(self, id: str) -> asyncio.Future[bytes | None]:
        """Return the WebP image of the avatar `id`, or None."""
        return self._read(lambda db: db.scalar(sa.select(avatars.c.image).filter_by(id=id)))

    async def delete_abandoned_avatars(self) -> int:
        """Delete every unused avatar that is past `UPLOAD_RETENTION`, and return their count."""
        avatar_ids = await self._read(lambda db: _find_unused_avatars(db, sa.select(avatars.c.id)))
        if avatar_ids:
            await self._run(lambda db: delete_unused_avatars(db, avatar_ids))
        return len(avatar_ids)


def delete_unused_avatars(db: sa.Connection, avatar_ids: Collection[str]) -> None:
    """Delete those of `avatar_ids` that no character, conversation or pending upload uses.

    Call it after deleting the rows that referred to them. Other IDs are ignored.
    """
    candidates = sa.select(avatars.c.id).where(avatars.c.id.in_(avatar_ids)).with_for_update()
    if unused_ids := _find_unused_avatars(db, candidates):
        db.execute(avatars.delete().where(avatars.c.id.in_(unused_ids)))
        request_scrub(db)


def _find_unused_avatars(db: sa.Connection, candidates: sa.Select[str]) -> set[str]:
    uploaded_at, cutoff = avatars.c.uploaded_at, datetime.now(UTC) - UPLOAD_RETENTION
    unused_ids = set(db.scalars(candidates.where(uploaded_at.is_(None) | (uploaded_at < cutoff))))
    unused_ids.difference_update(db.scalars(sa.select(characters.c.avatar)))
    return {id for id in unused_ids if not _is_in_any_cast(db, id)}


def _is_in_any_cast(db: sa.Connection, avatar_id: str) -> bool:
    mentions_id = sa.cast(conversations.c["cast"], sa.Text).contains(avatar_id, autoescape=True)
    with db.scalars(sa.select(conversations.c["cast"]).where(mentions_id)) as casts:
        return any(member.get("avatar") == avatar_id for cast in casts for member in cast)


def _claim_avatar(db: sa.Connection, avatar_id: str | None) -> None:
    """Mark an upload as saved. The row lock excludes a concurrent `delete_unused_avatars`."""
    claim = avatars.update().filter_by(id=avatar_id).values(uploaded_at=None)
    if avatar_id not in (None, *BUILT_IN_AVATARS) and not db.execute(claim).rowcount:
        raise UnknownAvatarError(avatar_id)
