"""Removes deleted text from SQLite's files: the search index, unused page space and the WAL.

`secure_delete` alone is not enough. It leaves FTS5 terms, WAL frames, and the stale copies of rows
that a B-tree rebalance leaves inside a page.
"""

import shutil

import sqlalchemy as sa

from talkover.store.database import Database, StoreError, is_sqlite

# Stored as `PRAGMA user_version`, in the deleting transaction, so that it survives a crash.
CLEAN, NEEDS_VACUUM, NEEDS_MERGE = 0, 1, 2
MAX_IMMEDIATE_VACUUM_BYTES = 32 << 20
MIN_FREE_BYTES = 1 << 20  # left for live calls
CHECKPOINT_TIMEOUT_MS = 250  # a checkpoint blocks writers while it waits for readers


def request_scrub(db: sa.Connection) -> None:
    """Record that the current transaction deletes personal data."""
    if is_sqlite(db):
        db.exec_driver_sql(f"PRAGMA user_version={NEEDS_MERGE}")


async def scrub_database(database: Database, may_block_writes: bool = False) -> None:
    """Do the work that `request_scrub` asked for.

    VACUUM holds the write lock while it rewrites the file. A database larger than
    `MAX_IMMEDIATE_VACUUM_BYTES` is therefore vacuumed only with `may_block_writes`.
    """

    def run(db: sa.Connection) -> None:
        def get_pragma(name: str) -> int:
            return int(db.exec_driver_sql(f"PRAGMA {name}").scalar_one())

        def truncate_wal() -> None:
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
                raise StoreError("a reader is still using the write-ahead log")

        def rewrite(statement: str, required_bytes: int) -> None:
            if shutil.disk_usage(str(db.engine.url.database)).free < required_bytes:
                raise StoreError(f"rewriting the database needs {required_bytes} free bytes")
            try:
                db.exec_driver_sql(statement)
            finally:
                truncate_wal()  # also releases the space that a failed statement took

        db.exec_driver_sql(f"PRAGMA busy_timeout={CHECKPOINT_TIMEOUT_MS}")
        truncate_wal()
        state, size = get_pragma("user_version"), get_pragma("page_count") * get_pragma("page_size")
        if state == NEEDS_MERGE:
            index_bytes = db.exec_driver_sql(
                "SELECT total(length(block)) FROM search_data"
            ).scalar()
            required_bytes = 2 * int(index_bytes or 0) + MIN_FREE_BYTES
            rewrite("INSERT INTO search(search) VALUES('optimize')", required_bytes)
            db.exec_driver_sql(f"PRAGMA user_version={NEEDS_VACUUM}")
        if state != CLEAN and (may_block_writes or size <= MAX_IMMEDIATE_VACUUM_BYTES):
            rewrite("VACUUM", 2 * size + MIN_FREE_BYTES)  # for a temporary copy and the WAL
            # Another process may have deleted something since, and asked for its own scrub.
            if get_pragma("user_version") == NEEDS_VACUUM:
                db.exec_driver_sql(f"PRAGMA user_version={CLEAN}")

    def is_requested(db: sa.Connection) -> bool:
        return is_sqlite(db) and db.exec_driver_sql("PRAGMA user_version").scalar() != CLEAN

    if await database.read(is_requested):
        await database.run_autocommit(run)
