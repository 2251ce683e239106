"""A `ModelServer` in a child process: priority queue, pipes, and restart with back-off."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, override

import msgpack

from talkover.errors import SetupError
from talkover.inference.protocol import InvalidJobError, JobError, ModelServer, QueueFullError
from talkover.runtime.context import Priority
from talkover.runtime.supervisor import start_task
from talkover.runtime.watchdog import suspend_watchdog

log = logging.getLogger(__name__)

MAX_QUEUED_JOBS = 256
MAX_UNREAD_BYTES = 16 << 20  # per job; about six minutes of synthesized audio
RESULT_OVERHEAD_BYTES = 128  # the Python objects that hold one queued result
RESPONSE_TIMEOUT_S = 120
RESTART_DELAYS_S = (0, 1, 5, 30)
# Each model's own threads are budgeted. numpy must not add a pool per process.
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


@dataclass(eq=False)
class _Job:
    id: int
    request: bytes
    get_priority: Callable[[], Priority]
    results: asyncio.Queue[tuple[str, Any, int]] = field(default_factory=asyncio.Queue)
    """Kind, value and size in bytes. `unread_bytes` is the sum of the sizes."""
    unread_bytes: int = 0
    has_failed: bool = False

    def add_result(self, kind: str, value: Any, byte_count: int) -> None:
        self.unread_bytes += byte_count
        self.results.put_nowait((kind, value, byte_count))

    def fail(self, reason: str) -> None:
        self.has_failed = True
        self.add_result("error", reason, 0)


class WorkerProcess(ModelServer):
    """Runs `module.Model(slots=slot_count, **options)` in a child process, as the model `name`.

    At most `slot_count` jobs run at once. A process that exits or times out is restarted.
    """

    def __init__(self, name: str, module: str, slot_count: int, options: Mapping[str, Any]) -> None:
        self._name = name
        self._module = module
        self._slot_count = slot_count
        self._options = options
        self._job_ids = count()
        self._queued_jobs: list[_Job] = []
        self._running_jobs: dict[int, _Job] = {}
        self._process: asyncio.subprocess.Process | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._is_ready = False

    @property
    @override
    def name(self) -> str:
        return self._name

    @property
    @override
    def is_ready(self) -> bool:
        return self._is_ready

    @property
    @override
    def pids(self) -> Sequence[int]:
        return [self._process.pid] if self._process else []

    @override
    async def start(self, report: Callable[[str], None]) -> None:
        await self._spawn_process()
        self._supervisor = start_task(self._supervise_process(report), "model_worker")

    @override
    async def stop(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
        await self._kill_process()

    @override
    async def submit_job(
        self, method: str, arguments: Sequence[Any], get_priority: Callable[[], Priority]
    ) -> AsyncGenerator[Any]:
        if len(self._queued_jobs) >= MAX_QUEUED_JOBS:
            raise QueueFullError(
                f"{self._name} has {MAX_QUEUED_JOBS} queued jobs. Try again shortly."
            )
        job_id = next(self._job_ids)
        try:
            job = _Job(job_id, msgpack.packb([job_id, method, arguments]), get_priority)
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidJobError(f"{self._name} cannot serialize the request: {error}") from error
        self._queued_jobs.append(job)
        self._dispatch_jobs()
        try:
            while True:
                with suspend_watchdog():  # RESPONSE_TIMEOUT_S applies
                    kind, value, byte_count = await job.results.get()
                job.unread_bytes -= byte_count
                if kind == "end":
                    return
                if kind == "error":
                    raise JobError(f"{self._name} failed: {value}")
                yield value
        finally:
            if job in self._queued_jobs:
                self._queued_jobs.remove(job)
            elif job.id in self._running_jobs:
                self._cancel_job(job)

    def _dispatch_jobs(self) -> None:
        while self._is_ready and self._queued_jobs and len(self._running_jobs) < self._slot_count:
            job = min(self._queued_jobs, key=lambda job: job.get_priority())
            self._queued_jobs.remove(job)
            self._running_jobs[job.id] = job
            self._write_message(job.request)

    def _cancel_job(self, job: _Job) -> None:
        self._write_message(msgpack.packb([job.id, "cancel", []]))

    def _write_message(self, message: bytes) -> None:
        assert self._process and self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write(message)

    async def _spawn_process(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", f"{__package__}.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | WORKER_ENVIRONMENT,
        )
        self._unpacker = msgpack.Unpacker()
        self._write_message(msgpack.packb([self._module, self._slot_count, self._options]))
        _, kind, value = await self._read_message() or (0, "error", "its process exited")
        if kind == "error":
            await self._kill_process()
            raise SetupError(f"{self._name} could not be loaded: {value}")
        self._is_ready = True
        self._dispatch_jobs()

    async def _read_message(self) -> Any:
        """Return the next message, or None if the worker has exited."""
        assert self._process and self._process.stdout
        while (message := next(self._unpacker, None)) is None:
            if not (data := await self._process.stdout.read(1 << 18)):
                break
            self._unpacker.feed(data)
        return message

    async def _route_results(self) -> None:
        """Pass results to their jobs until the worker exits or times out."""
        while True:
            was_busy, start_offset = bool(self._running_jobs), self._unpacker.tell()
            try:
                async with asyncio.timeout(RESPONSE_TIMEOUT_S):
                    message = await self._read_message()
            except TimeoutError:
                if was_busy:
                    return
                continue
            if message is None:
                return
            job_id, kind, value = message
            job = self._running_jobs[job_id]
            if not job.has_failed:
                byte_count = self._unpacker.tell() - start_offset + RESULT_OVERHEAD_BYTES
                job.add_result(kind, value, byte_count)
                if kind == "item" and job.unread_bytes > MAX_UNREAD_BYTES:
                    job.fail(f"its unread output exceeded {MAX_UNREAD_BYTES} bytes.")
                    self._cancel_job(job)
            if kind != "item":
                del self._running_jobs[job_id]
                self._dispatch_jobs()

    async def _supervise_process(self, report: Callable[[str], None]) -> None:
        while True:
            with self._log_exceptions():
                await self._route_results()
            await self._kill_process()
            with self._log_exceptions():
                report(f"{self._name} stopped and is being restarted. This takes a few seconds.")
            self._fail_jobs(
                [*self._running_jobs.values()],
                "its process exited during the job. Please say that again.",
            )
            self._running_jobs.clear()
            for attempt in count():
                await asyncio.sleep(RESTART_DELAYS_S[min(attempt, len(RESTART_DELAYS_S) - 1)])
                with self._log_exceptions():
                    await self._spawn_process()
                    break
                await self._kill_process()
                self._fail_jobs(self._queued_jobs, "it cannot be restarted. See the server's log.")

    @contextmanager
    def _log_exceptions(self) -> Iterator[None]:
        """Log and suppress any exception, so that the supervisor task keeps running."""
        try:
            yield
        except SetupError as error:
            log.error("%s", error)
        except Exception:
            log.exception("Error in the supervisor of %s", self._name)

    def _fail_jobs(self, jobs: list[_Job], reason: str) -> None:
        while jobs:
            jobs.pop().fail(reason)

    async def _kill_process(self) -> None:
        self._is_ready = False
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
            assert self._process.stdout
            await self._process.stdout.read()  # `wait` blocks while the pipe's buffer is full
            await self._process.wait()
