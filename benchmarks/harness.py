"""The benchmark harness: recorded clips, a server to call, and formatting of results."""

import argparse
import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from talkover.audio.frames import Samples
from talkover.loadtest import clips as loadtest_clips
from talkover.loadtest import target
from talkover.loadtest.caller import Caller
from talkover.loadtest.clips import read_audio

_TOPICS = cycle(["volcanoes", "the Roman empire", "honey bees", "the moon", "jazz", "glaciers"])


@dataclass
class Clip:
    """A recording and its entry in the manifest."""

    path: Path
    metadata: dict[str, Any]

    @cached_property
    def samples(self) -> Samples:
        return read_audio(self.path)

    @property
    def start_s(self) -> float:
        return self.metadata.get("speech_start_s") or 0.0

    @property
    def end_s(self) -> float:
        return self.metadata.get("speech_end_s") or self.metadata["duration_s"]


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that takes the directory of recordings."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("speech", type=Path, help="a directory of recordings with a manifest.jsonl")
    return parser


def load_clips(directory: Path, kind: str) -> list[Clip]:
    """Return the recordings of `kind` in the manifest of `directory`, decoded."""
    lines = (directory / "manifest.jsonl").read_text("utf-8-sig").splitlines()
    entries = [json.loads(line) for line in lines if line.strip()]
    recordings = [
        Clip(directory / entry["file"], entry) for entry in entries if entry["kind"] == kind
    ]
    for clip in recordings:
        _ = clip.samples  # decode now, not while timing
    return recordings


def load_complete_turns(directory: Path) -> list[Clip]:
    """Return the turns in `directory` that are labeled complete and last over 1.2 s."""
    turns = load_clips(directory, "turns")
    return [c for c in turns if c.metadata["label"] == "complete" and c.end_s > 1.2]


def to_loadtest_clips(recordings: list[Clip]) -> list[loadtest_clips.Clip]:
    return [loadtest_clips.Clip(clip.samples, clip.start_s, clip.end_s) for clip in recordings]


@contextmanager
def start_server(*flags: str) -> Iterator[tuple[str, int | None]]:
    """Run `talkover serve --no-auth` with `flags` on a free loopback port.

    Yield its URL and PID.
    """
    with target.start_talkover(["--no-auth", *flags]) as started_server:
        yield started_server.url, started_server.pid


async def wait_until_mid_reply(caller: Caller, start_time: float, seconds: float) -> None:
    """Wait until `seconds` after `start_time`, then until the agent is in mid-word or done."""
    await caller.wait_until(lambda: time.monotonic() > start_time + seconds)
    await caller.wait_until(lambda: not 0.005 < caller.get_silence_duration() < 1.5)


async def request_long_reply(caller: Caller) -> float:
    """Send a text request for a long reply, and return the time of its first sound."""
    caller.send("user:text", text=f"Never mind. Describe {next(_TOPICS)} in detail.")
    await asyncio.sleep(0.2)
    request_time = time.monotonic()
    await caller.wait_until(lambda: caller.find_first_sound(request_time))
    return caller.find_first_sound(request_time)


def get_final_messages(caller: Caller, since: float) -> list[dict[str, Any]]:
    """Return the latest version of each message that was completed after `since`."""
    events = (e for e in caller.get_events("transcript:update") if e["final"] and e["at"] > since)
    return [event for event in {event["id"]: event for event in events}.values() if event["text"]]


def format_percentiles(seconds: Sequence[float]) -> str:
    """Format the median and the 90th percentile of `seconds`."""
    p50, p90 = np.percentile(seconds, [50, 90]) * 1000
    return f"p50 {p50:.0f} ms, p90 {p90:.0f} ms (n={len(seconds)})"


def format_stage_medians(metrics: list[dict]) -> str:
    names = ("stt", "llm", "tts", "wait") if metrics else ()
    return " ".join(f"{s} {np.median([m[s + '_ms'] for m in metrics]):4.0f}" for s in names)
