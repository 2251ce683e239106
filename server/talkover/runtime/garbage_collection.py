"""Schedules full garbage collections, each of which pauses every call for 50 ms or more."""

import asyncio
import gc
import time
from collections.abc import Callable

DISABLED_THRESHOLD = 2**30
MAX_COLLECTION_INTERVAL_S = 240
MAX_UNCOLLECTED_CALLS = 150  # each ended call leaves reference cycles


async def schedule_collections(
    active_call_count: Callable[[], int], ended_call_count: Callable[[], int]
) -> None:
    """Replace automatic full collections, until cancelled.

    One runs when `ended_call_count()` has grown and `active_call_count()` is 0, after
    `MAX_UNCOLLECTED_CALLS` ended calls, or after `MAX_COLLECTION_INTERVAL_S`.
    """
    gc.freeze()  # excludes the imported modules from collections
    gc.set_threshold(*gc.get_threshold()[:2], DISABLED_THRESHOLD)
    collected_at, collected_count = time.monotonic(), ended_call_count()
    while True:
        await asyncio.sleep(1)
        uncollected_count = ended_call_count() - collected_count
        is_overdue = time.monotonic() - collected_at > MAX_COLLECTION_INTERVAL_S
        if (
            is_overdue
            or uncollected_count >= MAX_UNCOLLECTED_CALLS
            or (uncollected_count and not active_call_count())
        ):
            gc.collect()
            collected_at, collected_count = time.monotonic(), ended_call_count()
