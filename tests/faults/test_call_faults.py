"""Seeded fault injection into live calls. FAULT_RUNS and FAULT_SEED choose the seeds."""

import asyncio
import os
import random
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import count

import aiohttp
import pytest

from tests.faults.call_harness import ServerProcess
from tests.socket_client import SocketClient
from tests.support import wait_until

FIRST_SEED = int(os.environ.get("FAULT_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("FAULT_RUNS", 2)))
FAULTS_PER_RUN = 3


async def redial_forever(client, url):
    while True:
        with suppress(aiohttp.ClientError, OSError):
            await client.run(url)
        await asyncio.sleep(0.1)


async def type_forever(client, name, rng):
    for index in count():
        if len(client.unconfirmed) < 5:
            await client.say(f"{name} turn {index}")
        if rng.random() < 0.05:
            await client.send("conversation:end")
        await asyncio.sleep(rng.uniform(0.02, 0.3))


async def inject_fault(server, rng):
    faults = server.lock_database, server.fill_disk, server.stall_server, server.stall_database
    fault, is_killed = rng.choice([*faults, nullcontext]), rng.random() < 0.6
    await asyncio.sleep(rng.uniform(0, 0.5))
    async with fault():
        await asyncio.sleep(rng.choice([0.05, 0.3, 0.6, 1, 3.5]) * rng.uniform(0.9, 1.1))
        if is_killed:
            await server.stop()
    if is_killed:
        await server.start()


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_final_turn_is_lost_or_duplicated(seed, database, request, stack, tmp_path):
    rng, settings = random.Random(f"{database} {seed}"), {"data_dir": tmp_path}
    if database == "postgres":
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    server = ServerProcess(**settings)
    stack.push_async_callback(server.stop)
    await server.start()
    clients = [SocketClient(speech=speech) for speech in (False, True)]
    async with asyncio.TaskGroup() as tasks:
        redial_tasks = [tasks.create_task(redial_forever(c, server.url)) for c in clients]
        await wait_until(lambda: all(client.conversation_id for client in clients))
        typing_tasks = [
            tasks.create_task(type_forever(client, f"Caller {index}", random.Random(rng.random())))
            for index, client in enumerate(clients)
        ]
        for _ in range(FAULTS_PER_RUN):
            await inject_fault(server, rng)
        for task in typing_tasks:
            task.cancel()
        await wait_until(lambda: not any(client.unconfirmed for client in clients))
        for task in redial_tasks:
            task.cancel()
    for client in clients:
        record = await server.wait_for_closed_record(client.conversation_id)
        stored = {message["id"]: message["text"] for message in record["messages"]}
        assert client.final_texts
        assert {id: stored.get(id, "") for id in client.final_texts} == client.final_texts
        typed = [m["text"] for m in record["messages"] if m["speaker"] == "user"]
        assert set(Counter(typed).values()) == {1}
        assert sorted(int(text.split()[-1]) for text in typed) == [
            int(text.split()[-1]) for text in typed
        ]
