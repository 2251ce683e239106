"""Reply and silence times through each protocol, on one server, with scripted engines."""

import os
import time

import aiohttp
import uvloop

from benchmarks import harness
from talkover.loadtest import clips
from talkover.loadtest.caller import open_call
from talkover.loadtest.plan import Plan
from talkover.loadtest.realtime import CALLER_CLASSES
from talkover.loadtest.scenarios import VirtualUser, Workload
from talkover.loadtest.statistics import Statistics
from talkover.transports.clock import FrameClock
from tests.protocols.telephone import AUTH_TOKEN, Telephone


async def compare_protocols(url: str, turns: list[clips.Clip]) -> None:
    for name, caller_class in (CALLER_CLASSES | {"twilio (a fake)": Telephone}).items():
        statistics, plan = Statistics(), Plan(scenario="barge-in", turns=len(turns))
        async with aiohttp.ClientSession(url) as http:
            user = VirtualUser(0, plan, Workload(turns, (), {}), statistics)
            await user.run(
                lambda caller_class=caller_class: caller_class(http, FrameClock()),
                time.monotonic() + 900,
            )
        summary = statistics.summarize()
        print(
            name,
            *(
                f"{n}={summary[n]}"
                for n in ("turns", "reply_p50_ms", "silence_p50_ms", "unanswered_pct")
            ),
            flush=True,
        )


async def run_telephone_interview(url: str, turns: list[clips.Clip]) -> None:
    async with (
        open_call(url, caller_class=Telephone, mode="interview") as phone,
        aiohttp.ClientSession(url) as http,
    ):
        since = 0.0
        for clip in turns:
            await phone.wait_until(
                lambda since=since: (
                    phone.find_first_sound(since) and phone.get_silence_duration() > 1.2
                ),
                60,
            )
            conversations = (await (await http.get("/api/conversations")).json())["conversations"]
            phone.conversation_id = conversations[0]["id"]
            if (record := await phone.fetch_conversation())["actions"][-1][
                "action"
            ] == "end_interview":
                break
            since = await phone.say(clip) + clip.end_s
    print(*(f"{m['speaker']}: {m['text']}" for m in record["messages"]), sep="\n")
    print("last action:", record["actions"][-1]["action"])


if __name__ == "__main__":
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("--interview", action="store_true", help="by telephone, on local engines")
    options = parser.parse_args()
    os.environ["TALKOVER_TWILIO_AUTH_TOKEN"] = AUTH_TOKEN
    recordings = harness.load_complete_turns(options.speech)
    if options.interview:  # a goodbye would end it early
        recordings = [clip for clip in recordings if "bye" not in clip.metadata["text"].lower()]
    turns = harness.to_loadtest_clips(recordings)
    flags = [] if options.interview else ["--engines=scripted"]
    with harness.start_server(*flags) as (url, _):
        uvloop.run(
            run_telephone_interview(url, turns)
            if options.interview
            else compare_protocols(url, turns[:14])
        )
