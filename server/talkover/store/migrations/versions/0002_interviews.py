"""Interview scripts, and the interview columns of conversations and messages."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Create `scripts`, and add the interview columns."""
    op.create_table(
        "scripts",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.String(32), nullable=False, unique=True),
        sa.Column("content", sa.JSON, nullable=False),
    )
    op.add_column("conversations", sa.Column("script", sa.JSON(none_as_null=True)))
    op.add_column("conversations", sa.Column("study", sa.String(32), index=True))
    op.add_column("messages", sa.Column("note", sa.JSON(none_as_null=True)))
    op.add_column("messages", sa.Column("marks", sa.JSON, nullable=False, server_default="[]"))
