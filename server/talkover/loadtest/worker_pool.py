"""The pool of worker processes that run one stage's callers."""

import asyncio
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import aiohttp

from talkover.errors import SetupError
from talkover.loadtest.plan import Plan
from talkover.loadtest.realtime import CALLER_CLASSES
from talkover.loadtest.scenarios import VirtualUser, Workload
from talkover.loadtest.statistics import Statistics
from talkover.runtime import event_loop, garbage_collection
from talkover.runtime.supervisor import start_task
from talkover.transports.clock import FrameClock

DIAL_INTERVAL_S = 0.1
MAX_RAMP_UP_S = 60
EXIT_TIMEOUT_S = 5


@dataclass(frozen=True)
class PoolConfig:
    """What the workers of one stage need. `call_count` is the total over all of them."""

    url: str
    plan: Plan
    workload: Workload
    call_count: int
    cores: Sequence[int]
    headers: Mapping[str, str] = field(repr=False)

    @property
    def ramp_up_s(self) -> float:
        """The period over which the first calls are spread."""
        return min(self.call_count * DIAL_INTERVAL_S, MAX_RAMP_UP_S)


@contextmanager
def start_workers(
    config: PoolConfig, worker_count: int
) -> Iterator[tuple[list[Connection], float]]:
    """Start `worker_count` processes, and yield their pipes and their common start time.

    Each pipe delivers a `Statistics` every second, and closes when its worker is done. Raise
    SetupError on exit if a worker failed.
    """
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    with ExitStack() as stack:
        for worker_index in range(worker_count):
            user_indexes = range(worker_index, config.call_count, worker_count)
            parent_end, child_end = context.Pipe()
            process = context.Process(
                target=_run_worker, args=(config, user_indexes, child_end), daemon=True
            )
            process.start()
            processes.append(process)
            child_end.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(stack.enter_context(parent_end))
        for pipe in pipes:
            pipe.recv()
        start_time = time.monotonic()
        for pipe in pipes:
            pipe.send(start_time)
        yield pipes, start_time
        for process in processes:
            process.join(EXIT_TIMEOUT_S)
        if any(process.exitcode for process in processes):
            raise SetupError("A caller process failed, so the results would be incomplete.")


def _run_worker(config: PoolConfig, user_indexes: Sequence[int], pipe: Connection) -> None:
    """Report readiness on `pipe`, receive the start time, and run the virtual users."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if config.cores:
        os.sched_setaffinity(0, config.cores)
    for clip in (*config.workload.turns, *config.workload.disturbances):
        _ = clip.packets  # encode before the measurement starts
    pipe.send(None)
    event_loop.run(_run_users(config, user_indexes, pipe, pipe.recv()))


async def _run_users(
    config: PoolConfig, user_indexes: Sequence[int], pipe: Connection, start_time: float
) -> None:
    statistics, clock = Statistics(), FrameClock()
    deadline = start_time + config.ramp_up_s + config.plan.duration
    users = {i: VirtualUser(i, config.plan, config.workload, statistics) for i in user_indexes}

    async def run_user(index: int) -> None:
        dial_time = start_time + config.ramp_up_s * index / config.call_count
        await asyncio.sleep(dial_time - time.monotonic())
        await users[index].run(lambda: CALLER_CLASSES[config.plan.protocol](http, clock), deadline)

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        config.url, headers=config.headers, connector=connector
    ) as http:
        users_future = asyncio.gather(*map(run_user, users))
        collection_task = start_task(
            garbage_collection.schedule_collections(
                lambda: 1, lambda: sum(user.dial_count for user in users.values())
            ),
            "garbage_collection",
        )
        while not users_future.done():
            interval_start, cpu_s = time.monotonic(), time.process_time()
            if not (await asyncio.wait([users_future], timeout=1))[0]:
                utilization = (time.process_time() - cpu_s) / (time.monotonic() - interval_start)
                statistics.samples["callers_cpu_pct"].append(100 * utilization)
            for user in users.values():
                user.collect_statistics()
            pipe.send(statistics.drain())
        collection_task.cancel()
        await users_future
