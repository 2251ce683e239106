"""State that nodes share: credentials and conversation leases."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    """Create `secrets` and `grants`, and add the owner and lease columns."""
    op.create_table(
        "secrets",
        sa.Column("id", sa.String(32), primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "grants",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("script_id", sa.String(32), index=True),
        sa.Column("expires_at", sa.DateTime, nullable=False, index=True),
        sa.Column("content", sa.JSON, nullable=False),
    )
    op.add_column("conversations", sa.Column("owner", sa.Text, index=True))
    op.add_column("conversations", sa.Column("call_id", sa.String(32), index=True))
    op.add_column("conversations", sa.Column("held_until", sa.DateTime))
    op.add_column("conversations", sa.Column("wanted", sa.Boolean))
    op.add_column("conversations", sa.Column("analysing_until", sa.DateTime))
