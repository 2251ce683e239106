"""Runs `talkover backup` or `restore` in a child process, which pauses at a chosen I/O call."""

import os
import sys
import tempfile
import threading
from collections import Counter

from talkover.cli import main

# SQL statements and commits, S3 requests, and each step of writing a file.
PYTHON_CALLS = {"do_execute", "do_executemany", "do_commit", "_make_api_call"}
C_CALLS = {"BufferedRandom.write", "fsync", "link", "replace"}


def run_command(arguments, environment, fault_point, pipe):
    """At `fault_point`, a call's name and number, send None and wait for a reply.

    Without a `fault_point`, send the count of each call at the end.
    """
    call_counts = Counter()

    def count_call(frame, event, function):
        if event == "call" and frame.f_code.co_name in PYTHON_CALLS:
            name = frame.f_code.co_name
        elif event == "c_call" and function.__qualname__ in C_CALLS:
            name = function.__qualname__
        else:
            return
        call_counts[name] += 1
        if (name, call_counts[name]) == fault_point:
            pipe.send(None)
            pipe.recv()

    os.environ.clear()
    os.environ |= environment
    os.chdir(environment["TMPDIR"])
    tempfile.tempdir = None
    threading.setprofile_all_threads(count_call)
    try:
        main.main(arguments)
    except SystemExit as error:
        if error.code:
            sys.exit(3)  # a reported failure, unlike the status 1 of a traceback
    if fault_point is None:
        pipe.send(call_counts)
