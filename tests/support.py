import asyncio
import inspect
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle

import numpy as np
import pytest
import soxr

from talkover.audio.frames import IN_RATE, IN_SILENCE, to_pcm, to_samples
from talkover.chat.prompt import Say
from talkover.inference.worker import Job

PORTS_PER_WORKER = 500
_WORKER_INDEX = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 21_000 + _WORKER_INDEX * PORTS_PER_WORKER
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + PORTS_PER_WORKER))


def require_program(program, *directories):
    """Return the path of `program`. If it is missing, skip the test, or in CI fail it."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, directories)])
    return shutil.which(program, path=path) or skip_or_fail(f"{program} is not installed")


def skip_or_fail(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def format_flags(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def find_free_port():
    """Return a port from this worker's own range, which is below the ephemeral range."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


async def wait_until(check, timeout_s=20, interval_s=0.05):
    """Return the first truthy result of `check`, which may be async."""
    async with asyncio.timeout(timeout_s):
        while not (result := await found if inspect.isawaitable(found := check()) else found):  # noqa: ASYNC110
            await asyncio.sleep(interval_s)
    return result


def create_synthesizer(voice):
    @cache
    def synthesize_speech(text):
        chunks = []
        voice.speak(Job(chunks.append), text)
        samples = to_samples(b"".join(pcm for pcm, _, _ in chunks))
        return soxr.resample(samples, chunks[0][1], IN_RATE)

    return synthesize_speech


def split_frames(samples):
    pcm, size = to_pcm(samples), len(IN_SILENCE)
    return [pcm[at : at + size].ljust(size, b"\0") for at in range(0, len(pcm), size)]


def create_tone(seconds, rate, hertz=220):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype("f4")


def create_fixed_agent(*replies):
    """An agent that gives its nth reply to the nth user turn."""

    async def agent(turn):
        yield Say(replies[(sum(m.speaker == "user" for m in turn.history) - 1) % len(replies)])

    return agent


@contextmanager
def run_server_process(
    *flags, command=("-m", "talkover", "serve", "--port=0", "--drain-s=0"), **options
):
    """Yield the URL from the server's banner, and its process."""
    command = [sys.executable, *command, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            url = next(url for line in process.stdout if (url := re.search(r"https?://\S+", line)))
            yield url[0], process
        finally:
            process.terminate()
