"""Barge-in: how a backchannel, a noise, a command or a sentence affects a reply in progress."""

import asyncio
import time

import uvloop

from benchmarks import harness
from talkover.audio.frames import IN_RATE
from talkover.loadtest.caller import Caller, open_call

RESUME_TIMEOUT_S, LEAD_IN_S = 4, 0.1
RESUMED, ENDED = "resumed", "ended"


async def barge_in(caller: Caller, clip: harness.Clip) -> tuple[str, float | None, list[str]]:
    await harness.wait_until_mid_reply(caller, await harness.request_long_reply(caller), 0.6)
    while caller.get_silence_duration() > 0.1:  # that reply was too short to speak over
        await harness.wait_until_mid_reply(caller, await harness.request_long_reply(caller), 0.6)
    skipped_s = max(0, clip.start_s - LEAD_IN_S)  # or the reply could end before the sound begins
    start_time = await caller.say(clip.samples[int(skipped_s * IN_RATE) :])
    end = time.monotonic()
    while not caller.find_first_sound(end + 0.8) and time.monotonic() < end + RESUME_TIMEOUT_S:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    messages = harness.get_final_messages(caller, start_time)
    turns = [message["text"] for message in messages if message["speaker"] == "user"]
    if any(message["interrupted"] for message in messages):
        outcome = ENDED
    else:
        outcome = RESUMED if not turns and (messages or caller.find_first_sound(end)) else "neither"
    return outcome, caller.measure_silence_time(start_time + clip.start_s - skipped_s), turns


async def measure_groups(url: str, groups: dict[str, tuple[list[harness.Clip], str]]) -> None:
    for name, (clips, expected) in groups.items():
        correct_count, silence_times = 0, []
        async with open_call(url) as caller:
            for clip in clips:
                outcome, silence_s, turns = await barge_in(caller, clip)
                correct_count += outcome == expected
                silence_times += [] if silence_s is None else [silence_s]
                if outcome != expected:
                    print(f"  {clip.path.stem}: {outcome}", turns, flush=True)
        print(
            f"{name}: {correct_count} of {len(clips)} {expected}; "
            f"silence {harness.format_percentiles(silence_times)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="*", help="the groups to run")
    options, flags = parser.parse_known_args()
    commands = [
        c for c in harness.load_clips(options.speech, "commands") if c.metadata["text"] != "yes"
    ]
    groups = {
        "backchannels": (harness.load_clips(options.speech, "backchannels"), RESUMED),
        "noises": (harness.load_clips(options.speech, "noises"), RESUMED),
        "commands": (commands, ENDED),
        "sentences": (harness.load_clips(options.speech, "utterances"), ENDED),
    }
    with harness.start_server(*flags) as (url, _):
        uvloop.run(measure_groups(url, {name: groups[name] for name in options.only or groups}))
