"""Access to SQLite or PostgreSQL. Writes run in order on one thread, reads on a thread pool."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlalchemy.dialects import postgresql, sqlite

from talkover.errors import SetupError, import_extra

log = logging.getLogger(__name__)

MAX_PENDING_JOBS = 10_000
QUEUE_TIMEOUT_S = 10  # a job that has not started by then fails
LOCK_TIMEOUT_S = 3
FAIL_FAST_S = 1  # after a timeout, so that queued jobs do not each wait for their own
READER_COUNT = 4
MIGRATION_LOCK_ID = 0x74616C6B
POSTGRES_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10}


class StoreError(Exception):
    """The database or the blob storage is unavailable. A retry may succeed."""


class BoundedExecutor:
    """A pool of `thread_count` threads whose queue has a size limit and a timeout."""

    def __init__(self, thread_count: int = 1) -> None:
        self._thread_pool = ThreadPoolExecutor(thread_count, thread_name_prefix="store")
        self._pending_count = 0

    def submit[T](self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Run `function` on a thread, and return a future of its result.

        The future fails with `StoreError` on a database or OS error, if `MAX_PENDING_JOBS` are
        queued, or if the job has not started within `QUEUE_TIMEOUT_S`.
        """

        def run_job() -> T:
            try:
                return function()
            except sa.exc.DataError:
                raise  # no retry can succeed
            except sa.exc.DBAPIError as error:
                raise StoreError(_get_cause(error)) from error
            except OSError as error:
                cause = ": ".join(filter(None, [str(error.filename or ""), error.strerror]))
                raise StoreError(cause or str(error)) from error

        def expire() -> None:
            if job.cancel() and not result.done():
                result.set_exception(StoreError(f"it has not responded for {QUEUE_TIMEOUT_S} s"))

        def finish(done: asyncio.Future[T]) -> None:
            self._pending_count -= 1
            timer.cancel()
            error = None if done.cancelled() else done.exception()
            if not result.done():
                result.set_exception(error) if error else result.set_result(done.result())

        loop = asyncio.get_running_loop()
        result: asyncio.Future[T] = loop.create_future()
        if self._pending_count >= MAX_PENDING_JOBS:
            result.set_exception(StoreError(f"{MAX_PENDING_JOBS} jobs are already queued"))
            return result
        self._pending_count += 1
        job, timer = self._thread_pool.submit(run_job), loop.call_later(QUEUE_TIMEOUT_S, expire)
        asyncio.wrap_future(job).add_done_callback(finish)
        result.add_done_callback(lambda _: job.cancel())
        return result

    async def close(self) -> None:
        """Wait for the queued jobs, and stop the threads."""
        await asyncio.to_thread(self._thread_pool.shutdown)


class Database:
    """Runs transactions on `path_or_url`: a SQLite file, or a PostgreSQL URL."""

    def __init__(self, path_or_url: Path | str) -> None:
        self._engine = (
            _create_sqlite_engine(path_or_url)
            if isinstance(path_or_url, Path)
            else _create_postgres_engine(path_or_url)
        )
        self._writer, self._readers = BoundedExecutor(), BoundedExecutor(READER_COUNT)
        self._connect_failure, self._write_failure = _RecentFailure(), _RecentFailure()
        self._write_started_at: float | None = None

    @property
    def name(self) -> str:
        """A file name that identifies the database among those that share a data directory."""
        url = self._engine.url
        return (
            "sqlite"
            if self._engine.name == "sqlite"
            else f"postgresql-{quote(url.database or '', safe='')}"
        )

    @property
    def is_writable(self) -> bool:
        """False if the last write met an outage, or the current one is stalled."""
        started_at = self._write_started_at
        is_stalled = started_at is not None and time.monotonic() - started_at > LOCK_TIMEOUT_S
        return not (is_stalled or self._write_failure.cause)

    @property
    def last_failure_at(self) -> float:
        """The `time.monotonic()` of the last failed write."""
        return self._write_failure.expires_at - FAIL_FAST_S

    def run[T](
        self, function: Callable[[sa.Connection], T], lock_timeout_s: int = LOCK_TIMEOUT_S
    ) -> asyncio.Future[T]:
        """Run `function` in a write transaction, which waits up to `lock_timeout_s` for a lock."""

        def run_write_transaction() -> T:
            self._write_failure.raise_if_recent()
            self._write_started_at = time.monotonic()
            try:
                result = self._run_transaction(function, False, lock_timeout_s)
            except (sa.exc.OperationalError, StoreError) as error:
                if self._write_failure.cause != _get_cause(error):
                    log.error("The database cannot be written: %s", _get_cause(error))
                self._write_failure.record_failure(error)
                raise
            finally:
                self._write_started_at = None
            self._write_failure.cause = ""
            return result

        return self._writer.submit(run_write_transaction)

    def read[T](self, function: Callable[[sa.Connection], T]) -> asyncio.Future[T]:
        """Run `function` on a snapshot. It neither waits for writers nor delays them."""
        return self._readers.submit(lambda: self._run_transaction(function, True, LOCK_TIMEOUT_S))

    def run_autocommit(self, function: Callable[[sa.Connection], None]) -> asyncio.Future[None]:
        """Run `function` on SQLite's writer, outside a transaction, as VACUUM requires."""

        def run() -> None:
            with self._connect() as db:
                function(db)

        return self._writer.submit(run)

    async def close(self) -> None:
        """Wait for the queued transactions, and close the connections."""
        await self._writer.close()
        await self._readers.close()
        await asyncio.to_thread(self._engine.dispose)

    def _run_transaction[T](
        self, function: Callable[[sa.Connection], T], read_only: bool, lock_timeout_s: int
    ) -> T:
        with self._connect() as db:
            if read_only and not is_sqlite(db):
                db.execution_options(isolation_level="REPEATABLE READ")
            with db.begin():
                # Python's driver would leave a migration's DDL outside the transaction.
                if is_sqlite(db):
                    db.exec_driver_sql(f"PRAGMA busy_timeout={1000 * lock_timeout_s}")
                    db.exec_driver_sql("BEGIN" if read_only else "BEGIN IMMEDIATE")
                else:
                    db.exec_driver_sql(f"SET LOCAL lock_timeout = '{lock_timeout_s}s'")
                return function(db)

    def _connect(self) -> sa.Connection:
        self._connect_failure.raise_if_recent()
        try:
            return self._engine.connect()
        except sa.exc.DBAPIError as error:
            self._connect_failure.record_failure(error)
            raise


@dataclass
class _RecentFailure:
    cause: str = ""
    expires_at: float = -math.inf

    def record_failure(self, error: Exception) -> None:
        self.cause, self.expires_at = _get_cause(error), time.monotonic() + FAIL_FAST_S

    def raise_if_recent(self) -> None:
        if time.monotonic() < self.expires_at:
            raise StoreError(self.cause)


def _get_cause(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


def is_sqlite(db: sa.Connection) -> bool:
    """Return whether `db` is connected to SQLite, and not to PostgreSQL."""
    return db.dialect.name == "sqlite"


def insert_if_absent(db: sa.Connection, table: sa.Table, row: Mapping[str, Any]) -> bool:
    """Insert `row` into `table` unless it conflicts, and return whether it was inserted."""
    insert = sqlite.insert(table) if is_sqlite(db) else postgresql.insert(table)
    return bool(
        db.execute(insert.values(row).on_conflict_do_nothing().returning(table.c.id)).first()
    )


def migrate(db: sa.Connection) -> bool:
    """Upgrade `db` to the latest schema, and return whether the database was new.

    A lock serializes nodes that start concurrently.
    """
    if not is_sqlite(db):
        db.exec_driver_sql("SET LOCAL lock_timeout = 0")
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
    is_new = not sa.inspect(db).has_table("alembic_version")
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", "talkover.store:migrations")
    command.upgrade(config, "head")
    return is_new


def _create_sqlite_engine(path: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(path))
    engine = sa.create_engine(url, hide_parameters=True, connect_args={"timeout": LOCK_TIMEOUT_S})
    sa.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _create_postgres_engine(url: str) -> sa.Engine:
    import_extra("postgres", "psycopg")
    try:
        parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
    except ValueError, sa.exc.ArgumentError:
        raise SetupError(
            "--database-url must be like postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    if "@" in (parsed.host or ""):
        raise SetupError("database_url has more than one @. In a password, write it as %40.")
    timeouts = {
        name: value for name, value in POSTGRES_TIMEOUTS.items() if name not in parsed.query
    }
    return sa.create_engine(parsed, hide_parameters=True, pool_pre_ping=True, connect_args=timeouts)


def _configure_sqlite(driver: Any, _: object) -> None:
    driver.isolation_level = None
    driver.executescript("PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON")
