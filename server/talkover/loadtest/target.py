"""The server under test, and its use of CPU and memory."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from talkover.errors import SetupError

START_TIMEOUT_S = 1800  # it may have models to download


class ResourceUsage(NamedTuple):
    """A server's cumulative CPU time and resident memory at `timestamp`."""

    timestamp: float
    cpu_s: float
    mib: float


@dataclass(frozen=True)
class Target:
    """A server at `url`. `pid` is set if it was started here, and `headers` authenticate to it."""

    url: str
    pid: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def fetch_text(self, path: str) -> str:
        """Return the response body for a GET of `path`."""
        request = urllib.request.Request(self.url + path, headers=dict(self.headers))
        with urllib.request.urlopen(request, timeout=5) as response:
            return str(response.read().decode())

    def fetch_json(self, path: str) -> Any:
        """Return the JSON at `path`, or None if there is none: the server need not be talkover."""
        with suppress(OSError, ValueError):
            return json.loads(self.fetch_text(path))

    def is_unauthorized(self) -> bool:
        """Whether `headers` get a 401. A call token gets a 403 here, and can still place calls."""
        try:
            self.fetch_text("/api/conversations?limit=1")
        except (OSError, ValueError) as error:
            return isinstance(error, urllib.error.HTTPError) and error.code == 401
        return False

    def get_usage(self) -> ResourceUsage | None:
        """Return the usage of the server and its child processes, or None if it is unavailable.

        Without a `pid`, it is read from /metrics.
        """
        with suppress(OSError, ValueError, KeyError, psutil.Error):
            if self.pid:
                processes = [server := psutil.Process(self.pid), *server.children(recursive=True)]
                cpu_s = sum(sum(process.cpu_times()[:2]) for process in processes)
                memory_bytes = float(sum(process.memory_info().rss for process in processes))
            else:
                families = text_string_to_metric_families(self.fetch_text("/metrics"))
                values = {sample.name: sample.value for f in families for sample in f.samples}
                cpu_s, memory_bytes = (
                    values["talkover_cpu_seconds_total"],
                    values["talkover_memory_bytes"],
                )
            return ResourceUsage(time.monotonic(), cpu_s, memory_bytes / 2**20)
        return None


def build_auth_headers(token: str | None) -> dict[str, str]:
    """Return the HTTP headers for the bearer `token`, or none without one."""
    return {"Authorization": f"Bearer {token}"} if token else {}


@contextmanager
def start_talkover(flags: Sequence[str], cores: Sequence[int] = ()) -> Iterator[Target]:
    """Yield a talkover server on loopback, started with `flags` and pinned to `cores`.

    Its data is deleted on exit, unless a flag names a store for it.
    """
    token = secrets.token_hex(24)
    with tempfile.TemporaryDirectory() as data_directory:
        command = build_serve_command(sys.executable, data_directory, ["--for-loadtest", *flags])
        with start_server(command, cores, token) as target:
            yield target


def build_serve_command(python: str, data_directory: str, flags: Sequence[str]) -> list[str]:
    """Return the command for `start_server` that runs the talkover of `python` with `flags`."""
    defaults = "--log-level=warning", "--drain-s=0", f"--data-dir={data_directory}"
    return [python, "-m", "talkover", "serve", *defaults, *flags, "--host=127.0.0.1", "--port"]


@contextmanager
def start_server(
    command: Sequence[str],
    cores: Sequence[int] = (),
    admin_token: str | None = None,
    *,
    environment: Mapping[str, str] = os.environ,
    working_directory: str | None = None,
) -> Iterator[Target]:
    """Run `command` on `cores`, and yield the server when it is ready.

    The command gets a free port as its last argument, and must serve /readyz there. `environment`
    and `working_directory` default to this process's.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    set_affinity = (lambda: os.sched_setaffinity(0, cores)) if cores else None
    environment = {**environment, "TALKOVER_ADMIN_TOKEN": admin_token or ""}
    with subprocess.Popen(
        [*command, str(port)],
        stdout=subprocess.DEVNULL,
        preexec_fn=set_affinity,
        env=environment,
        cwd=working_directory,
    ) as process:
        try:
            target, deadline = (
                Target(f"http://127.0.0.1:{port}", process.pid, build_auth_headers(admin_token)),
                time.monotonic() + START_TIMEOUT_S,
            )
            while not _is_ready(target):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SetupError("The server to be tested did not start.")
                time.sleep(0.1)
            yield target
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _is_ready(target: Target) -> bool:
    with suppress(OSError):
        target.fetch_text("/readyz")
        return True
    return False
