"""The child process of `WorkerProcess`: loads one model, and runs jobs from stdin on a few threads.

A job is `[id, method, arguments]`. Each result goes back as `[id, "item", value]`, and the job
closes with `"end"` or `"error"`.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import msgpack

NICENESS = 10  # the media clock has priority


@dataclass
class Job:
    """A running job. The model passes each result to `emit`, and returns early once `cancelled`."""

    emit: Callable[[object], None]
    cancelled: bool = False


def main() -> None:
    """Load the model that the first message names, and run jobs until stdin closes."""
    # Terminals and systemd signal the whole process group, but the server needs its models while
    # it drains. The worker exits when stdin closes.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.nice(NICENESS)
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native libraries print must stay out of the protocol
    messages = msgpack.Unpacker(os.fdopen(0, "rb", buffering=0), read_size=1 << 16)
    output_lock = threading.Lock()
    jobs: dict[int, Job] = {}

    def send_message(*message: object) -> None:
        with output_lock:
            output.write(msgpack.packb(message))
            output.flush()

    def run_job(job_id: int, method: str, arguments: list[Any]) -> None:
        try:
            getattr(model, method)(jobs[job_id], *arguments)
            send_message(job_id, "end", None)
        except Exception as error:
            traceback.print_exc()
            send_message(job_id, "error", str(error))
        del jobs[job_id]

    module, slots, options = next(messages)
    try:
        model = import_module(module).Model(slots=slots, **options)
    except Exception as error:
        send_message(None, "error", str(error))
        sys.exit(1)
    send_message(None, "end", None)

    thread_pool = ThreadPoolExecutor(slots)
    for job_id, method, arguments in messages:
        if method != "cancel":
            jobs[job_id] = Job(partial(send_message, job_id, "item"))
            thread_pool.submit(run_job, job_id, method, arguments)
        elif job := jobs.get(job_id):
            job.cancelled = True
    os._exit(0)  # the server has exited, so the running jobs have no reader


if __name__ == "__main__":
    main()
