"""List and search over HTTP with 10,000 conversations, and an hour's export and analysis."""

import asyncio
import random
import time

import aiohttp
import numpy as np
import uvloop

from benchmarks import harness

CONVERSATION_COUNT, TURN_COUNT, ONE_HOUR_TURN_COUNT = 10_000, 30, 600
QUERIES = ["", "?offset=9980", "?q=the", "?q=t", "?q=the+account+is", "?q=a&offset=9000", "?q=zzz"]


def create_conversation_body(sentences: list[str], turn_count: int) -> dict:
    speakers = "user", "Assistant"
    lines = enumerate(random.choices(sentences, k=turn_count))
    return {
        "messages": [
            {"speaker": speakers[n % 2], "text": t, "start_ms": n * 6000, "end_ms": n * 6000 + 5000}
            for n, t in lines
        ]
    }


async def measure_latency_ms(http: aiohttp.ClientSession, path: str) -> float:
    started_at = time.monotonic()
    await (await http.get(path)).read()
    return 1000 * (time.monotonic() - started_at)


async def run_benchmark(url: str, sentences: list[str]) -> None:
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        for turn_count in [TURN_COUNT] * CONVERSATION_COUNT + [ONE_HOUR_TURN_COUNT]:
            response = await http.post(
                "/api/conversations", json=create_conversation_body(sentences, turn_count)
            )
            path = f"/api/conversations/{(await response.json())['id']}"
        for request_path in [
            *(f"/api/conversations{query}" for query in QUERIES),
            f"{path}/export",
        ]:
            times = [await measure_latency_ms(http, request_path) for _ in range(20)]
            print(
                f"{request_path[-40:]:42} p50 {np.median(times):.0f} ms, worst {max(times):.0f} ms"
            )
        started_at = time.monotonic()
        while (analysis := await (await http.get(f"{path}/analysis")).json())["progress"] < 1:
            assert analysis["status"] != "failed", analysis["error"]
            await asyncio.sleep(1)
        print(f"an hour's analysis: {time.monotonic() - started_at:.0f} s\n{analysis['summary']}")


if __name__ == "__main__":
    options, flags = harness.create_argument_parser(__doc__).parse_known_args()
    random.seed(0)
    clips = harness.load_clips(options.speech, "utterances") + harness.load_clips(
        options.speech, "turns"
    )
    with harness.start_server(*flags) as (url, _):
        uvloop.run(run_benchmark(url, [clip.metadata["text"] for clip in clips]))
