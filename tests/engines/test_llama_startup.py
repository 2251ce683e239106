"""Loading a chat model whose template needs a restart of llama.cpp."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from talkover.inference import models

LOAD_MODEL = """
import os, sys
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
from talkover.inference.llama import Model
for _ in range(2):
    model = Model(sys.argv[1], slots=1, threads=1, context=512)
    print("loaded", flush=True)
"""


@pytest.mark.integration
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_loading_does_not_deadlock_on_a_contended_core():
    path = models.get_chat_model_path(models.Machine(2, 8).get_default_chat_model())
    command = [sys.executable, "-c", LOAD_MODEL, str(path)]

    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(subprocess.check_output, command, timeout=90) for _ in range(3)]

    assert [run.result().split() for run in runs] == [[b"loaded"] * 2] * 3
