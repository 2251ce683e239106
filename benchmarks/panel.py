"""A panel of three: gaps between agents, reply time against the assistant's, speaker selection."""

import asyncio
import time
from collections import Counter
from itertools import cycle, pairwise

import numpy as np
import uvloop

from benchmarks import harness
from talkover.audio.frames import Samples
from talkover.inference import models, piper
from talkover.loadtest.caller import Caller, open_call
from tests.support import create_synthesizer

TURN_COUNT = 10  # of each kind
CAST = {"debate-1": "Nora", "debate-2": "Victor", "debate-3": "Sarah"}
QUESTION_TEMPLATES = [
    "{}, what do you think?",
    "I would like to hear from {}.",
    "Do you agree with that, {}?",
    "Okay {}, give me an example.",
]


async def measure_turn(
    caller: Caller, samples: Samples, end_s: float, await_all_agents: bool
) -> tuple[float, str]:
    """Play `samples`, and return the reply time and the first speaker.

    Unless `await_all_agents`, interrupt after the first message.
    """
    end = await caller.say(samples) + end_s
    await caller.wait_until(lambda: caller.find_first_sound(end))
    if not await_all_agents:
        await caller.wait_until(
            lambda: harness.get_final_messages(caller, caller.find_first_sound(end) + 0.3), 60
        )
        caller.send("user:interrupt")
    await caller.wait_until(
        lambda: caller.get_silence_duration() > 0.7 and _get_status(caller) == "listening", 120
    )
    first = next(
        m
        for m in harness.get_final_messages(caller, caller.find_first_sound(end))
        if m["speaker"] != "user"
    )
    return caller.find_first_sound(end) - end, first["speaker"]


def _get_status(caller: Caller) -> str:
    return caller.get_events("status:update")[-1]["status"]


def measure_gaps(caller: Caller) -> list[float]:
    """Return the silence at the caller around each change from one agent to the next."""
    silences = [(a[1], b[0]) for a, b in pairwise(caller.sounds)]
    handoff_times = [
        a["at"]
        for a, b in pairwise(harness.get_final_messages(caller, 0))
        if "user" not in (a["speaker"], b["speaker"])
    ]
    return [
        max(b - a for a, b in silences if a < handoff_time + 0.1 and b > handoff_time - 0.1)
        for handoff_time in handoff_times
    ]


async def measure_panel(
    url: str, turns: list[harness.Clip], questions: list[tuple[str, Samples]]
) -> None:
    assistant_times = []
    async with open_call(url) as caller:
        await asyncio.sleep(1)
        for clip in turns:
            end = await caller.say(clip.samples) + clip.end_s
            await caller.wait_until(lambda end=end: caller.find_first_sound(end))
            assistant_times.append(caller.find_first_sound(end) - end)
            await asyncio.sleep(1.5)
            caller.send("user:interrupt")
    panel_times, addressed_times, correct_count, start_time = [], [], 0, time.monotonic()
    async with open_call(url, agent_ids=list(CAST), topic="Are banks good for us?") as caller:
        await caller.wait_until(lambda: caller.sounds and caller.get_silence_duration() > 3, 120)
        opening_s = caller.sounds[0][0] - start_time
        for clip, (name, question) in zip(turns, questions, strict=True):
            panel_times.append(
                (await measure_turn(caller, clip.samples, clip.end_s, await_all_agents=True))[0]
            )
            reply_s, speaker = await measure_turn(
                caller, question, len(question) / 16_000 - 0.28, await_all_agents=False
            )
            addressed_times.append(reply_s)
            correct_count += speaker == name
        messages = (await caller.fetch_conversation())["messages"]
    for m in messages:
        print(f"  {m['speaker']}: {m['text']}", (m["contest"] or {}).get("decided_by", ""))
    agent_messages = [m for m in messages if m["speaker"] != "user"]
    print(
        f"opening:    {opening_s:.1f} s\n"
        f"agent gap:  {harness.format_percentiles(measure_gaps(caller))}"
    )
    print(f"overlaps:   {sum(b['start_ms'] < a['end_ms'] for a, b in pairwise(agent_messages))}")
    print(
        f"assistant:  {harness.format_percentiles(assistant_times)}\n"
        f"panel:      {harness.format_percentiles(panel_times)}"
    )
    print(f"named:      {harness.format_percentiles(addressed_times)}")
    print(f"all turns:  {harness.format_percentiles(panel_times + addressed_times)}")
    ratios = np.array(
        [np.median(panel_times), np.median(panel_times + addressed_times)]
    ) / np.median(assistant_times)
    print(f"ratio:      {ratios[0]:.2f} with nobody named, {ratios[1]:.2f} over all turns")
    print(f"by name:    {correct_count} of {len(questions)} (a synthetic voice)")
    print("turns:     ", dict(Counter(m["speaker"] for m in agent_messages)))
    print(
        "decided by:", dict(Counter((m["contest"] or {}).get("decided_by") for m in agent_messages))
    )


if __name__ == "__main__":
    options, flags = harness.create_argument_parser(__doc__).parse_known_args()
    turns = [
        c for c in harness.load_complete_turns(options.speech) if "bye" not in c.metadata["text"]
    ]
    synthesize = create_synthesizer(
        piper.VoiceSynthesizer(str(models.get_voice_path("en_US-john-medium")), threads=1)
    )
    pairs = zip(range(TURN_COUNT), cycle(CAST.values()), cycle(QUESTION_TEMPLATES), strict=False)
    questions = [(name, synthesize(question.format(name))) for _, name, question in pairs]
    with harness.start_server(*flags) as (url, _):
        uvloop.run(measure_panel(url, turns[::2][:TURN_COUNT], questions))
