"""A server in a separate process, and the faults that can be injected into it."""

import asyncio
import multiprocessing
import os
import resource
import signal
import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import aiohttp
import psycopg

from talkover.app import Server
from talkover.settings import Settings
from tests.support import find_free_port, wait_until

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


def _serve(settings):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # a file would be subject to the size limit
    Server(Settings(**settings)).run(lambda banner: None)


class ServerProcess:
    def __init__(self, **settings):
        defaults = {"engines": "scripted", "auth": False, "admission": False, "drain_s": 0}
        self.settings = defaults | {"port": find_free_port()} | settings
        self.url = f"http://127.0.0.1:{self.settings['port']}"
        self._process = None

    async def start(self):
        self._process = _CONTEXT.Process(target=_serve, args=[self.settings])
        await asyncio.to_thread(self._process.start)
        await wait_until(self.is_ready, timeout_s=60)

    async def stop(self, signal_number=signal.SIGKILL):
        if self._process and self._process.is_alive():
            os.kill(self._process.pid, signal_number)
            await asyncio.to_thread(self._process.join)

    async def get_status(self, path):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", self.url + path) as response:
                return response.status

    async def is_ready(self):
        return await self.get_status("/readyz") == 200

    async def get_record(self, conversation_id):
        url = f"{self.url}/api/conversations/{conversation_id}"
        async with aiohttp.request("GET", url, raise_for_status=True) as response:
            return await response.json()

    async def wait_for_closed_record(self, conversation_id):
        async def get_closed():
            return (record := await self.get_record(conversation_id))["ended_at"] and record

        return await wait_until(get_closed)

    @asynccontextmanager
    async def lock_database(self):
        if url := self.settings.get("database_url"):
            with psycopg.connect(url) as db:
                await asyncio.to_thread(db.execute, "LOCK conversations IN EXCLUSIVE MODE")
                yield
        else:
            path = self.settings["data_dir"] / "talkover.db"
            with closing(sqlite3.connect(path, timeout=30, check_same_thread=False)) as db:
                await asyncio.to_thread(db.execute, "BEGIN IMMEDIATE")
                yield

    @asynccontextmanager
    async def fill_disk(self):
        """Fail every file write of the server, even into its journal's reserved space."""
        pid, unlimited = self._process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
        await self._execute_on_postgres("""
            CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS
                $$BEGIN RAISE disk_full; END$$;
            CREATE TRIGGER fail BEFORE INSERT ON messages EXECUTE FUNCTION fail()""")
        try:
            yield
        finally:
            await self._execute_on_postgres("DROP FUNCTION fail CASCADE")
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    def stall_server(self):
        return _stop_processes([self._process.pid])

    def stall_database(self):
        if not (url := self.settings.get("database_url")):
            return self.lock_database()
        with psycopg.connect(url) as db:
            backends = db.execute("""SELECT pid FROM pg_stat_activity
                WHERE datname = current_database() AND pid <> pg_backend_pid()""")
            return _stop_processes([pid for (pid,) in backends])

    async def _execute_on_postgres(self, statement):
        if url := self.settings.get("database_url"):
            with psycopg.connect(url, autocommit=True) as db:
                await asyncio.to_thread(db.execute, statement)


@asynccontextmanager
async def _stop_processes(pids):
    def send_signal(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(signal.SIGCONT)
