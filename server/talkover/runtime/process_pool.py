"""CPU-bound jobs in low-priority processes, where they compete with no call for the GIL.

`ProcessPoolExecutor` does not fit: it cannot cancel one running job, and it imports the
`__main__` module of the program that embeds the server.
"""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from talkover.errors import RequestError

MAX_WORKERS = 2
MAX_PENDING_JOBS = 100
MAX_PENDING_BYTES = 100_000_000
IDLE_TIMEOUT_S = 60


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "talkover.runtime.job_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=None if sys.platform == "win32" else 0,  # Ctrl-C is for the server
        )
        self._io_thread = ThreadPoolExecutor(1, thread_name_prefix="worker-io")

    def run_job(self, payload: bytes) -> asyncio.Future[tuple[Any, Exception | None]]:
        return asyncio.wrap_future(self._io_thread.submit(self._exchange, payload))

    def kill(self) -> None:
        self.process.kill()
        self._io_thread.submit(self._reap)
        self._io_thread.shutdown(wait=False)

    def _exchange(self, payload: bytes) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(payload)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def _reap(self) -> None:
        with suppress(BrokenPipeError), self.process:  # closes the pipes, and waits
            pass


@dataclass
class _Job:
    task: asyncio.Task[Any]
    waiter_count: int = 0


class ProcessPool:
    """Workers start on demand, and exit after `IDLE_TIMEOUT_S` to return their memory."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_WORKERS)
        self._idle_workers: dict[_Worker, asyncio.TimerHandle] = {}
        self._jobs: dict[tuple[bytes, Hashable], _Job] = {}

    async def run_job[T](
        self, function: Callable[..., T], *arguments: Any, version: Hashable = None
    ) -> T:
        """Return `function(*arguments)`, all of which must be picklable.

        Concurrent callers with equal `function`, `arguments` and `version` share one job. It
        is cancelled, and its process killed, when the last of them is cancelled.
        """
        payload = pickle.dumps((function, arguments))
        key = payload, version
        if key not in self._jobs:
            pending_bytes = len(payload) + sum(len(pending) for pending, _ in self._jobs)
            if len(self._jobs) >= MAX_PENDING_JOBS or pending_bytes > MAX_PENDING_BYTES:
                raise RequestError(503, "busy", "The job queue is full. Try again shortly.")
            self._jobs[key] = _Job(asyncio.create_task(self._execute(payload)))
        job = self._jobs[key]
        job.waiter_count += 1
        try:
            result: T = await asyncio.shield(job.task)
            return result
        finally:
            job.waiter_count -= 1
            if not job.waiter_count:
                self._jobs.pop(key).task.cancel()

    async def close(self) -> None:
        """Cancel every job, and stop every worker process."""
        tasks = [job.task for job in self._jobs.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for worker in [*self._idle_workers]:
            self._stop_idle_worker(worker)

    async def _execute(self, payload: bytes) -> Any:
        async with self._slots:
            worker = self._acquire_worker()
            try:
                result, job_error = await worker.run_job(payload)
            except BaseException as error:
                worker.kill()
                if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                    message = "The worker process exited before it finished. Try again."
                    raise RequestError(503, "worker_failed", message) from error
                raise
            self._idle_workers[worker] = asyncio.get_running_loop().call_later(
                IDLE_TIMEOUT_S, self._stop_idle_worker, worker
            )
        if job_error:
            raise job_error
        return result

    def _acquire_worker(self) -> _Worker:
        for worker in [*reversed(self._idle_workers)]:
            if worker.process.poll() is None:
                self._idle_workers.pop(worker).cancel()
                return worker
            self._stop_idle_worker(worker)
        return _Worker()

    def _stop_idle_worker(self, worker: _Worker) -> None:
        self._idle_workers.pop(worker).cancel()
        worker.kill()
