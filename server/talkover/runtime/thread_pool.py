"""An executor for blocking tools. `ThreadPoolExecutor` joins a stuck thread at interpreter exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, override


class DaemonThreadPool(Executor):
    """Runs jobs in order on up to `max_threads` daemon threads, which exit when idle."""

    def __init__(self, max_threads: int, thread_name: str) -> None:
        self._max_threads = max_threads
        self._thread_name = thread_name
        self._thread_count = 0
        self._pending_jobs: dict[Future[Any], Callable[[], Any]] = {}
        self._lock = threading.Lock()

    @override
    def submit[T, **P](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = Future[T]()
        future.add_done_callback(self._remove_job)  # a cancelled job leaves the queue at once
        with self._lock:
            if self._thread_count < self._max_threads:
                threading.Thread(target=self._run_jobs, name=self._thread_name, daemon=True).start()
                self._thread_count += 1
            self._pending_jobs[future] = partial(fn, *args, **kwargs)
        return future

    def _remove_job(self, future: Future[Any]) -> None:
        with self._lock:
            self._pending_jobs.pop(future, None)

    def _run_jobs(self) -> None:
        while True:
            with self._lock:
                if not self._pending_jobs:
                    self._thread_count -= 1
                    return
                future = next(iter(self._pending_jobs))
                job = self._pending_jobs.pop(future)
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)
