"""The latency that talkover adds to hosted engines, and that a failover adds. Vendors are fakes."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
import uvloop

from benchmarks import harness
from talkover.audio.frames import IN_BYTES_PER_MS
from talkover.loadtest.caller import open_call
from tests.vendors import KEY, WORD_S, run_fake_vendors

DELAYS = {"final_s": 0.2, "first_token_s": 0.3, "first_audio_s": 0.1}
REPLY = "Sure, I can help with that. It takes about a minute. Please stay on the line."
FAILOVER_COUNT = 3


class FakeRecognizer:
    """Returns the expected clip's words, with timestamps spread evenly over its speech."""

    def __init__(self) -> None:
        self.words: list[tuple[str, float]] = []

    def expect_clip(self, clip: harness.Clip) -> str:
        words = (clip.metadata["text"].rstrip(".") + ".").split()
        times = np.linspace(clip.start_s + 0.1, clip.end_s - 0.2, len(words)) + time.monotonic()
        self.words = list(zip(words, times, strict=True))
        return " ".join(words)

    def __call__(self, pcm: bytes) -> list[tuple[str, float, float]]:
        now = time.monotonic()
        start = now - len(pcm) / IN_BYTES_PER_MS / 1000
        return [
            (w, word_time - start, word_time - start + 0.1)
            for w, word_time in self.words
            if start <= word_time < now
        ]


@asynccontextmanager
async def open_server_call(*flags: str):
    server = harness.start_server(*flags)
    url, _ = await asyncio.to_thread(server.__enter__)  # this loop must serve the fakes meanwhile
    try:
        async with open_call(url) as caller:
            await asyncio.sleep(1)
            yield caller
    finally:
        await asyncio.to_thread(server.__exit__, None, None, None)


async def measure_replies(turns: list[harness.Clip], stt: str) -> None:
    recognizer, times = FakeRecognizer(), []
    async with run_fake_vendors(**DELAYS, hear=recognizer, reply="Sure, I can help.") as fake:
        urls = f"--stt-url={fake.url}", f"--llm-url={fake.url}/v1", f"--tts-url={fake.url}"
        async with open_server_call(
            f"--stt={stt}", "--llm=openai", "--tts=cartesia", *urls
        ) as caller:
            for clip in turns:
                recognizer.expect_clip(clip)
                end = await caller.say(clip.samples) + clip.end_s
                await caller.wait_until(lambda end=end: caller.find_first_sound(end))
                times.append(caller.find_first_sound(end) - end)
                await caller.wait_until(lambda: caller.get_silence_duration() > 0.3)
            print("  stages:", harness.format_stage_medians(caller.get_events("turn:metrics")))
    added_s = np.median(times) - sum(DELAYS.values())
    added_fraction = added_s / np.median(times)
    print(
        f"{stt}: {harness.format_percentiles(times)}; "
        f"talkover adds {1000 * added_s:.0f} ms ({added_fraction:.0%})"
    )


async def measure_failover(clip: harness.Clip, role: str | None) -> tuple[float, bool]:
    """Kill the engine of `role`, if any, during a turn.

    Return the time until the reply ended, less its duration, and whether every word was stored.
    """
    recognizer = FakeRecognizer()
    async with AsyncExitStack() as stack:
        # A word comes every 150 ms, so that the kill occurs during the stream.
        behavior = {**DELAYS, "hear": recognizer, "reply": REPLY, "piece_s": 0.15}
        stt, llm, tts, fallback = [
            await stack.enter_async_context(run_fake_vendors(**behavior)) for _ in range(4)
        ]
        os.environ["DEEPGRAM_BASE_URL"] = stt.url
        os.environ |= {"ANTHROPIC_BASE_URL": llm.url, "CARTESIA_BASE_URL": tts.url}
        flags = ["--llm=claude,openai", "--tts=cartesia,openai:spare"]
        flags += [f"--llm-url={fallback.url}/v1", f"--tts-url={fallback.url}/v1"]
        flags += ["--stt=deepgram,openai", f"--stt-url={fallback.url}/v1"]
        caller = await stack.enter_async_context(open_server_call(*flags))
        question = recognizer.expect_clip(clip)
        speech_task = asyncio.create_task(caller.say(clip.samples))
        if role == "stt":
            await asyncio.sleep(clip.end_s + 0.15)  # its final transcript is pending
        else:
            await caller.wait_until(
                lambda end=await speech_task + clip.end_s: caller.find_first_sound(end)
            )
            await asyncio.sleep(0.5)
        if role:
            await {"stt": stt, "llm": llm, "tts": tts}[role].kill()
        end = await speech_task + clip.end_s
        await caller.wait_until(
            lambda: caller.find_first_sound(end) and caller.get_silence_duration() > 2.5
        )
        stored_texts = [
            message["text"] for message in (await caller.fetch_conversation())["messages"]
        ]
        if stored_texts != [question, REPLY]:
            print(f"  {question!r} was stored as {stored_texts}")
        return caller.sounds[-1][1] - end - WORD_S * len(REPLY.split()), stored_texts == [
            question,
            REPLY,
        ]


async def compare_failovers(sentences: list[harness.Clip]) -> None:
    baseline_delays = [(await measure_failover(clip, None))[0] for clip in sentences]
    for role in ("stt", "llm", "tts"):
        delays, are_complete = zip(
            *[await measure_failover(clip, role) for clip in sentences], strict=True
        )
        cost_ms = 1000 * max(np.subtract(delays, baseline_delays))
        print(
            f"{role} killed: at worst {cost_ms:.0f} ms later; "
            f"complete in {sum(are_complete)} of {FAILOVER_COUNT}"
        )


if __name__ == "__main__":
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("part", choices=["deepgram", "deepgram:flux", "failover"])
    options = parser.parse_args()
    speech = options.speech
    vendors = "DEEPGRAM", "OPENAI", "ANTHROPIC", "CARTESIA"
    os.environ |= {f"{vendor}_API_KEY": KEY for vendor in vendors}
    clips_without_pauses = [
        clip for clip in harness.load_clips(speech, "utterances") if not clip.metadata["pauses_s"]
    ]
    if options.part == "failover":
        uvloop.run(compare_failovers(clips_without_pauses[:FAILOVER_COUNT]))
    else:
        uvloop.run(measure_replies(harness.load_complete_turns(speech), options.part))
