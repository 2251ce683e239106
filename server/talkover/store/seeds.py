"""Seed data: the rows that a database starts with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from talkover.store.database import insert_if_absent


@dataclass(frozen=True)
class SeedRows:
    """The default `rows` of `table`. The user may edit them, and a restore may replace them."""

    table: sa.Table
    rows: Sequence[dict[str, Any]]
    is_required: bool = False
    """Whether a missing row is inserted at every start, and not only into a new database."""


def insert_seed_rows(db: sa.Connection, seeds: Iterable[SeedRows], is_new_database: bool) -> None:
    """Insert the missing rows of all `seeds` if `is_new_database`, or else of the required ones."""
    for seed in seeds:
        if is_new_database or seed.is_required:
            for row in seed.rows:
                insert_if_absent(db, seed.table, row)
