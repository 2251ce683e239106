"""A model for worker process tests."""

import os
import time


class Model:
    def __init__(self, slots):
        pass

    def emit_items(self, job, item, item_count):
        for _ in range(item_count):
            job.emit(item)

    def wait_for_cancellation(self, job):
        job.emit("started")
        while not job.cancelled:
            time.sleep(0.005)

    def corrupt_protocol(self, job):
        """Report a result for a job ID that the server never issued, then fill the pipe."""
        job.emit.func(-1, "item", None)
        job.emit(os.urandom(1 << 20))
