"""The main module of a `ProcessPool` worker: pickled jobs on stdin, their results on stdout."""

import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress

NICENESS = 10  # calls get the CPU first, and a job still progresses on a saturated host


def serve_jobs() -> None:
    """Run jobs until stdin closes. Each reply is a `(result, exception)` pair."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    for name in signal.Signals.__members__.keys() & {"SIGTERM", "SIGHUP"}:
        signal.signal(signal.Signals[name], signal.SIG_IGN)  # the server drains, then closes stdin
    is_first_job = True
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        if is_first_job and sys.platform != "win32":
            os.nice(NICENESS)  # after the imports, so that a short job is not delayed by them
        is_first_job = False
        try:
            pickle.dump((function(*arguments), None), replies)
        except Exception as error:
            error.add_note(traceback.format_exc())
            pickle.dump((None, error), replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        serve_jobs()
