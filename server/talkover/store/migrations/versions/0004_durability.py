"""Idempotent writes, crash recovery, recording consent and tombstones."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    """Create `write_cursors` and `tombstones`, and add the recovery and consent columns."""
    for column in (
        sa.Column("end_reason", sa.Text),
        sa.Column("recording_consent", sa.Text),
        sa.Column("recording_location", sa.Text),
        sa.Column("provisional", sa.Boolean, nullable=False, server_default=sa.false(), index=True),
        sa.Column("first_message_id", sa.Integer, nullable=False, server_default="1"),
        sa.Column("captions", sa.JSON(none_as_null=True)),
    ):
        op.add_column("conversations", column)
    op.create_index("ix_conversations_started_at", "conversations", ["started_at"])
    op.add_column("messages", sa.Column("client_id", sa.Text))
    op.add_column("avatars", sa.Column("uploaded_at", sa.DateTime))
    op.create_table(
        "write_cursors",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column(
            "conversation_id",
            sa.String(32),
            sa.ForeignKey("conversations.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("sequence", sa.Integer, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA user_version=2")  # scrub what earlier versions deleted
    op.create_table(
        "tombstones",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("kind", sa.String(32), nullable=False),
    )
