"""The schema. Every change to it needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from typing import override

import sqlalchemy as sa


class UtcDateTime(sa.TypeDecorator[datetime]):
    """An aware `datetime`, stored as naive UTC because SQLite has no time zones."""

    impl = sa.DateTime
    cache_ok = True

    @override
    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    @override
    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Text(sa.TypeDecorator[str]):
    """Text whose NUL characters are replaced, because PostgreSQL rejects them."""

    impl = sa.Text
    cache_ok = True

    @override
    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Id(Text):
    """`Text` with a maximum length."""

    impl = sa.String  # type: ignore[assignment]
    cache_ok = True


metadata = sa.MetaData()

conversations = sa.Table(
    "conversations",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", Id(32), nullable=False, unique=True),
    sa.Column("mode", Id(32), nullable=False),
    sa.Column("topic", Text, nullable=False),
    sa.Column("cast", sa.JSON, nullable=False),
    sa.Column("started_at", UtcDateTime, nullable=False, index=True),
    sa.Column("ended_at", UtcDateTime),
    sa.Column("engines", sa.JSON, nullable=False),
    sa.Column("counts", sa.JSON, nullable=False),
    sa.Column("usage", sa.JSON, nullable=False),
    sa.Column("analysis", sa.JSON(none_as_null=True)),
    sa.Column("indexed", sa.Boolean, nullable=False, index=True),
    sa.Column("script", sa.JSON(none_as_null=True)),
    sa.Column("study", Id(32), index=True),
    sa.Column("owner", Text, index=True),
    sa.Column("call_id", Id(32), index=True),
    sa.Column("held_until", UtcDateTime),  # expiry of the lease of `call_id`
    sa.Column("wanted", sa.Boolean),  # whether `call_id` was requested to release its lease
    sa.Column("analysing_until", UtcDateTime),  # expiry of the analysis lease
    sa.Column("end_reason", Text),
    sa.Column("recording_consent", Text),
    sa.Column("recording_location", Text),
    sa.Column("provisional", sa.Boolean, nullable=False, server_default=sa.false(), index=True),
    sa.Column("first_message_id", sa.Integer, nullable=False, server_default="1"),
    sa.Column("captions", sa.JSON(none_as_null=True)),
)

messages = sa.Table(
    "messages",
    metadata,
    sa.Column(
        "conversation_id",
        Id(32),
        sa.ForeignKey("conversations.id", ondelete="CASCADE"),
        primary_key=True,
    ),
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("speaker", Text, nullable=False),
    sa.Column("text", Text, nullable=False),
    sa.Column("start_ms", sa.Integer, nullable=False),
    sa.Column("end_ms", sa.Integer, nullable=False),
    sa.Column("interrupted", sa.Boolean, nullable=False),
    sa.Column("tool", sa.JSON(none_as_null=True)),
    sa.Column("contest", sa.JSON(none_as_null=True)),  # speaker selection scores
    sa.Column("note", sa.JSON(none_as_null=True)),
    sa.Column("marks", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("client_id", Text),
)

# The sequence number of the last write applied for each call. It makes replays idempotent.
write_cursors = sa.Table(
    "write_cursors",
    metadata,
    sa.Column("id", Id(32), primary_key=True),
    sa.Column(
        "conversation_id",
        Id(32),
        sa.ForeignKey("conversations.id", ondelete="CASCADE"),
        nullable=False,
        index=True,
    ),
    sa.Column("sequence", sa.Integer, nullable=False),
)

# The IDs of deleted conversations (`kind` "conversation") and revoked grants (`kind` "grant").
tombstones = sa.Table(
    "tombstones",
    metadata,
    sa.Column("id", Id(64), primary_key=True),
    sa.Column("kind", Id(32), nullable=False),
)

characters = sa.Table(
    "characters",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", Id(32), nullable=False, unique=True),
    sa.Column("name", Text, nullable=False),
    sa.Column("role", Text, nullable=False),
    sa.Column("persona", Text, nullable=False),
    sa.Column("voice", Text),
    sa.Column("avatar", Text),
)

avatars = sa.Table(
    "avatars",
    metadata,
    sa.Column("id", Id(32), primary_key=True),
    sa.Column("image", sa.LargeBinary, nullable=False),
    sa.Column("uploaded_at", UtcDateTime),
)

scripts = sa.Table(
    "scripts",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", Id(32), nullable=False, unique=True),
    sa.Column("content", sa.JSON, nullable=False),
)

secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("id", Id(32), primary_key=True),
    sa.Column("value", Text, nullable=False),
)

grants = sa.Table(
    "grants",
    metadata,
    sa.Column("id", Id(64), primary_key=True),
    sa.Column("script_id", Id(32), index=True),
    sa.Column("expires_at", UtcDateTime, nullable=False, index=True),
    sa.Column("content", sa.JSON, nullable=False),
)

# A full-text index, with a row for each conversation's `number`. Only PostgreSQL has `words`.
search = sa.table(
    "search", sa.column("rowid", sa.Integer), sa.column("text", Text), sa.column("words")
)
