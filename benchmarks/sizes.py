"""The latency of each feature through its public interface, at 1 and 10 times its usual size."""

import asyncio
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop
from playwright.async_api import async_playwright

from benchmarks import harness
from talkover.chat.items import USER, Message
from talkover.loadtest.caller import open_call
from talkover.modes.interview.progress import Decision
from talkover.modes.interview.repository import ScriptRepository
from talkover.modes.interview.script_file import load_default_script
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation

POSTING = (Path(__file__).parents[1] / "tests/modes/interview/postings/nurse.txt").read_text(
    "utf-8"
)


def create_interview(sentences: list[str], study: str, sentences_per_answer: int) -> Conversation:
    script, messages = load_default_script(), []
    for number, question in enumerate(script.questions, 1):
        decision = Decision(action="move_to_next_question", reason="answered", question=number)
        start_ms, answer = (
            number * 60_000,
            " ".join(random.choices(sentences, k=sentences_per_answer)),
        )
        word_times = [(word, start_ms + word * 300) for word in range(0, len(answer.split()), 25)]
        messages += [
            Message(
                "Interviewer",
                question.text,
                start_ms - 3000,
                start_ms,
                id=2 * number,
                state=decision.model_dump(),
            ),
            Message(
                USER, answer, start_ms, start_ms + 50_000, id=2 * number + 1, word_times=word_times
            ),
        ]
    return Conversation("interview", messages=messages, script=script.model_dump(), study=study)


async def populate_store(data_directory: str, sentences: list[str]) -> dict[str, str]:
    store, paths = Store(Settings(data_dir=data_directory)), {}
    await store.open([])
    for size in (30, 300):
        await ScriptRepository(store.database).add(
            load_default_script().model_copy(update={"id": f"s{size}"})
        )
        for _ in range(size):
            await store.conversations.add(create_interview(sentences, f"s{size}", 12))
        paths[f"study of {size}"] = f"/api/scripts/s{size}/study"
        paths[f"study of {size} as CSV"] = f"/api/scripts/s{size}/study/export"
    for minutes, sentences_per_answer in ((5, 15), (50, 150)):
        await store.conversations.add(
            conversation := create_interview(sentences, "", sentences_per_answer)
        )
        paths[f"summary of {minutes} minutes"] = f"/api/conversations/{conversation.id}/analysis"
        paths[f"export of {minutes} minutes"] = f"/api/conversations/{conversation.id}/export"
    await store.close()
    return paths


async def print_median_latency(name: str, request) -> None:
    times = []
    for _ in range(5):
        started_at = time.monotonic()
        await (await request()).read()
        times.append(1000 * (time.monotonic() - started_at))
    print(f"{name:28} {statistics.median(times):6.0f} ms")


async def measure_requests(url: str, paths: dict[str, str]) -> None:
    async with (
        aiohttp.ClientSession(url, raise_for_status=True) as http,
        open_call(url) as concurrent_call,
    ):
        for name, path in paths.items():
            await print_median_latency(name, lambda path=path: http.get(path))
        for copies in (5, 50):
            posting = {"text": POSTING * copies}
            await print_median_latency(
                f"posting of {len(posting['text']):,}",
                lambda p=posting: http.post("/api/scripts/from-vacancy", json=p),
            )
        print("a call meanwhile:", dict(concurrent_call.counts))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for route, selector in (
            ("", ".dial"),
            ("interviews/s30/study", "td"),
            ("interviews/s300/study", "td"),
        ):
            page, started_at = await browser.new_page(), time.monotonic()
            await page.goto(f"{url}/#/{route}")
            await page.wait_for_selector(selector, state="attached")
            print(f"first load of /#/{route:22} {1000 * (time.monotonic() - started_at):.0f} ms")


async def measure_typed_turns(url: str, sentences: list[str], count: int) -> None:
    times = []
    async with open_call(url) as caller:
        for _ in range(count):
            caller.send("user:interrupt")
            await caller.wait_until(lambda: caller.get_silence_duration() > 0.08)
            started_at = time.monotonic()
            caller.send("user:text", text=f"Never mind. {random.choice(sentences)}")
            await caller.wait_until(
                lambda started_at=started_at: caller.find_first_sound(started_at)
            )
            times.append(caller.find_first_sound(started_at) - started_at)
            await asyncio.sleep(0.2)
    print(
        f"typed turns 1-20: {harness.format_percentiles(times[:20])}, "
        f"the last 20 of {count}: {harness.format_percentiles(times[-20:])}"
    )


if __name__ == "__main__":
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("--turns", type=int, default=200)
    options, flags = parser.parse_known_args()
    random.seed(0)
    sentences = [clip.metadata["text"] for clip in harness.load_clips(options.speech, "utterances")]
    with tempfile.TemporaryDirectory() as data_directory:
        paths, started_at = uvloop.run(populate_store(data_directory, sentences)), time.monotonic()
        with harness.start_server(f"--data-dir={data_directory}", *flags) as (url, _):
            print(f"start-up: {time.monotonic() - started_at:.1f} s")
            uvloop.run(measure_requests(url, paths))
            uvloop.run(measure_typed_turns(url, sentences, options.turns))
