"""Acoustic echo: how often the agent interrupts itself, and whether barge-in still works."""

import asyncio
import time
from itertools import cycle

import numpy as np
import uvloop

from benchmarks import harness
from talkover.loadtest.caller import Echo, open_call

CALL_COUNT, REPLIES_PER_CALL = 5, 4
LISTEN_S = 5


async def measure_echo(url: str, gain_db: float, sentences: list[harness.Clip]) -> None:
    self_interruption_count = pause_count = barge_in_count = 0
    silence_times = []
    for delay_ms, clip in zip(np.linspace(50, 300, CALL_COUNT), cycle(sentences), strict=False):
        async with open_call(url) as caller:
            caller.echo = Echo(gain_db, int(delay_ms))
            for _ in range(REPLIES_PER_CALL):
                start_time = await harness.request_long_reply(caller)
                await asyncio.sleep(LISTEN_S)
                messages = harness.get_final_messages(caller, start_time)
                self_interruption_count += any(
                    m["interrupted"] or m["speaker"] == "user" for m in messages
                )
                stops = [e for e in caller.get_events("agent:speaking") if not e["speaking"]]
                pause_count += sum(stop["at"] > start_time for stop in stops) > len(messages)
            await harness.wait_until_mid_reply(
                caller, await harness.request_long_reply(caller), 1.0
            )
            start_time = await caller.say(clip.samples)
            await asyncio.sleep(start_time + clip.end_s + 1 - time.monotonic())
            barge_in_count += any(
                message["interrupted"] for message in harness.get_final_messages(caller, start_time)
            )
            silence_times.append(caller.measure_silence_time(start_time + clip.start_s) or 0)
    print(
        f"echo at {gain_db} dB: of {CALL_COUNT * REPLIES_PER_CALL} replies, "
        f"{self_interruption_count} interrupted themselves and {pause_count} paused; "
        f"the caller stopped {barge_in_count} of {CALL_COUNT}, "
        f"silence {harness.format_percentiles(silence_times)}",
        flush=True,
    )


if __name__ == "__main__":
    options, flags = harness.create_argument_parser(__doc__).parse_known_args()
    sentences = harness.load_clips(options.speech, "utterances")
    with harness.start_server(*flags) as (url, _):
        uvloop.run(measure_echo(url, -15, sentences[::2]))
        uvloop.run(measure_echo(url, -6, sentences[1::2]))
