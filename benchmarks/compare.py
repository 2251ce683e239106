"""talkover and Pipecat in one run, with the same caller, audio and models. See `make bench`."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import harness
from talkover import languages
from talkover.engines import scripted
from talkover.engines.registry import LOCAL_CONTEXT_SIZE
from talkover.inference import llama, models
from talkover.loadtest import clips, target
from talkover.loadtest.command import split_cores
from talkover.loadtest.plan import Objectives, Plan
from talkover.loadtest.scenarios import Workload
from talkover.loadtest.stages import LoadTest, Stage
from talkover.loadtest.statistics import are_callers_overloaded

ENGLISH = languages.load_language("en")
PARTS = "replies", "cost", "loss", "capacity", "three"
PRINTED_KEYS = (
    *("turns", "reply_p50_ms", "reply_p90_ms", "reply_p95_ms", "silence_p50_ms", "cut_off_pct"),
    *("unanswered_pct", "failed_pct", "late_pct", "setup_p95_ms", "cpu_ms_per_call_s"),
    *("mib_per_call", "callers_late_pct", "stt_ms", "llm_ms", "tts_ms"),
)
COST_PLAN = {"scenario": "barge-in", "calls": 4, "duration": 40}

ServerFactory = Callable[[str, list[int]], AbstractContextManager[target.Target]]
"""Starts a server, given its engines ("local" or "scripted") and the cores to pin it to."""


def build_reply_plan(turn_count: int) -> dict[str, Any]:
    """Return the plan of one caller that speaks `turn_count` turns, each over the last reply."""
    return {"scenario": "barge-in", "turns": turn_count, "duration": 900}


def start_talkover(engines: str, cores: list[int]) -> AbstractContextManager[target.Target]:
    return target.start_talkover([f"--engines={engines}"], cores)


@contextmanager
def start_pipecat(python: str, engines: str, cores: list[int]) -> Iterator[target.Target]:
    config = {"prompt": ENGLISH.prompt, "question": scripted.QUESTION, "answer": scripted.ANSWER}
    if engines == "local":
        machine = models.Machine.detect()
        path = str(models.get_chat_model_path(machine.get_default_chat_model()))
        chat_model = llama.Model(path, 1, machine.get_thread_count(0.6), LOCAL_CONTEXT_SIZE)
        config |= {
            "llm": f"{chat_model.url}/v1",
            "key": chat_model.key,
            "whisper": str(models.get_whisper_path(machine.get_default_whisper_model("en"))),
            "voice": str(models.get_voice_path(ENGLISH.voices[0])),
        }
    program = Path(__file__).parent / "peer" / "serve.py"
    with target.start_server([python, str(program), json.dumps(config)], cores) as server:
        yield server


def run_plans(
    name: str,
    start_server: ServerFactory,
    engines: str,
    turns: Sequence[clips.Clip],
    *plans: dict[str, Any],
) -> list[Stage]:
    """Run `plans` against one new server, and print and return their stages.

    With scripted engines the server is pinned to one core, and the callers to the rest.
    """
    server_cores, caller_cores = split_cores(1 if engines == "scripted" else None)
    stages = []
    with start_server(engines, server_cores) as server:
        for plan in plans:
            is_search = "find_capacity" in plan
            objectives = Objectives(max_reply_added_ms=100) if is_search else Objectives()
            workload = Workload(turns, (), {})
            load_test = LoadTest(server, Plan(**plan), workload, objectives, caller_cores)
            print(f"{name}, {engines} engines, {plan}")
            for stage in load_test.run_stages():
                print_stage(stage)
            if is_search:
                print(f"  capacity: {load_test.capacity}")
            stages += load_test.stages
    return stages


def print_stage(stage: Stage) -> None:
    values = (f"{k}={v:g}" for k in PRINTED_KEYS if (v := stage.summary.get(k)) is not None)
    notes = stage.violations + ["callers overloaded"] * are_callers_overloaded(stage.summary)
    print(f"  {stage.calls} calls:", *values, notes, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, nargs="?", help="recordings; by default, synthetic")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has Pipecat")
    parser.add_argument("--part", choices=PARTS, action="append")
    parser.add_argument("--only", choices=["talkover", "pipecat"], action="append")
    options = parser.parse_args()
    print_version = "import importlib.metadata as m; print('Pipecat', m.version('pipecat-ai'))"
    subprocess.run([options.peer, "-c", print_version], check=True)
    turns = questions = clips.synthesize_clips()[0]
    if options.speech:
        turns = harness.to_loadtest_clips(harness.load_complete_turns(options.speech))
    parts = options.part or PARTS
    for name in options.only or ("talkover", "pipecat"):
        is_talkover = name == "talkover"
        start_server = start_talkover if is_talkover else partial(start_pipecat, options.peer)
        measure = partial(run_plans, name, start_server)
        if "replies" in parts:
            measure("local", turns, build_reply_plan(len(turns)))
        if "cost" in parts:
            measure("scripted", turns, COST_PLAN)
        if "loss" in parts:
            lossless_plan = {"scenario": "barge-in", "calls": 2, "duration": 40}
            measure("scripted", questions, lossless_plan, lossless_plan | {"loss": 5})
        if "capacity" in parts:
            search_plan = {"scenario": "barge-in", "find_capacity": True, "duration": 25}
            measure("scripted", questions, search_plan | {"calls": 40 if is_talkover else 2})
        if "three" in parts and is_talkover:
            measure("local", turns, {"calls": 3, "duration": 120})


if __name__ == "__main__":
    main()
