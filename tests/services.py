"""Real PostgreSQL and S3 servers, started for the tests that ask for them."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import boto3
import psycopg
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.support import find_free_port, require_program

S3_KEYS = {"AWS_ACCESS_KEY_ID": "talkover", "AWS_SECRET_ACCESS_KEY": "for-tests-only"}


@contextmanager
def run_daemon(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], **quiet | options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_port(port, host="127.0.0.1"):
    for _ in range(300):
        with suppress(OSError), socket.create_connection((host, port), 1):
            return
        time.sleep(0.1)
    raise TimeoutError(f"Nothing listens on port {port}")


class Postgres:
    def __init__(self, data_directory, host="127.0.0.1"):
        self.host, self.port, self._data_directory = host, find_free_port(), Path(data_directory)
        self._control = require_program("pg_ctl", *Path("/usr/lib/postgresql").glob("*/bin"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(data_directory, self._user)
        self._run("init", "-o", "--auth=trust --username=talkover --no-sync --encoding=UTF8")
        with (self._data_directory / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def start(self):
        self._run("start", "-o", f"-h {self.host} -p {self.port} -k '' -c fsync=off")

    def stop(self):
        self._run("stop", "--mode=immediate", check=False)

    def new_database(self):
        server, name = f"postgresql://talkover@{self.host}:{self.port}", f"test_{uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, *arguments, check=True):
        command = [self._control, "-D", self._data_directory, *arguments]
        subprocess.run(command, user=self._user, cwd="/", stdout=subprocess.DEVNULL, check=check)


@contextmanager
def run_postgres(host="127.0.0.1"):
    with tempfile.TemporaryDirectory() as data_directory:
        server = Postgres(data_directory, host)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    """Gives the URL of its S3 API, which has the bucket `calls`."""
    weed, flags, ports = require_program("weed"), [], {}
    for part in ("master", "volume", "filer", "s3"):
        ports[part] = find_free_port()
        flags += [f"-{part}.port={ports[part]}", f"-{part}.port.grpc={find_free_port()}"]
    data_directory, url = tmp_path_factory.mktemp("seaweed"), f"http://127.0.0.1:{ports['s3']}"
    alone = "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"
    small = "-master.volumeSizeLimitMB=16", "-volume.max=50", "-volume.minFreeSpace=10MiB"
    with run_daemon(
        weed,
        "server",
        "-s3",
        f"-dir={data_directory}",
        *alone,
        *small,
        *flags,
        env=os.environ | S3_KEYS,
        cwd=data_directory,
    ):
        wait_for_port(ports["s3"])
        keys = {name.lower(): value for name, value in S3_KEYS.items()}
        client = boto3.client("s3", "us-east-1", endpoint_url=url, **keys)
        for _ in range(60):
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket="calls")
            with suppress(BotoCoreError, ClientError):
                for index in range(3):  # it can stall after its first write, while volumes join
                    client.put_object(Bucket="calls", Key=f"ready-{index}", Body=b"yes")
                break
            time.sleep(0.5)
        yield url


@pytest.fixture
def shared_store(postgres, seaweed):
    """The settings of a node that keeps nothing itself."""
    os.environ |= S3_KEYS | {"AWS_ENDPOINT_URL": seaweed}
    return {"database_url": postgres.new_database(), "recordings": f"s3://calls/{uuid4().hex}"}


@pytest.fixture(params=["sqlite", "postgres-and-s3"])
def parametrized_store(request, storage_settings):
    """Runs a test on both kinds of store."""
    if request.param != "sqlite":
        storage_settings |= request.getfixturevalue("shared_store")
    return storage_settings
