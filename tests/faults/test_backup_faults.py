"""Seeded fault injection in `talkover backup` and `talkover restore`.

FAULT_RUNS sets the number of seeds for each database, and FAULT_SEED the first.
"""

import multiprocessing
import os
import resource
import signal
import time
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from random import Random
from uuid import uuid4

import pytest
import sqlalchemy as sa

from tests.faults.backup_worker import run_command
from tests.store.backup_support import (
    StoreFixture,
    make_audio,
    make_live_call_fields,
    make_messages,
)

FIRST_SEED = int(os.environ.get("FAULT_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("FAULT_RUNS", "2")))
FAULTS = "kill", "kill", "full_disk", "stall", "lock"
EXIT_CODES = {"kill": {-signal.SIGKILL}, "full_disk": {0, 3}, "stall": {0}, "lock": {0}}
TIMEOUT_S = 60


@contextmanager
def start_command(command, store, path, fault_point=None):
    context = multiprocessing.get_context("forkserver")
    modules = [run_command.__module__, "talkover.cli.store_commands", "boto3", "psycopg"]
    context.set_forkserver_preload(modules)
    variables = {f"TALKOVER_{name.upper()}": str(v) for name, v in store.options.items() if v}
    environment = {**os.environ, **variables, "TMPDIR": str(path.parent.with_name("temporary"))}
    pipe, child_pipe = context.Pipe()
    arguments = [command, str(path)], environment, fault_point, child_pipe
    with pipe:
        with child_pipe:
            (process := context.Process(target=run_command, args=arguments)).start()
        try:
            assert pipe.poll(TIMEOUT_S)
            yield process, pipe
        finally:
            process.kill()
            process.join()


def count_calls(command, store, path):
    """Run `command` with no fault, and return how often it made each I/O call."""
    with start_command(command, store, path) as (_, pipe):
        return pipe.recv()


def inject_fault(command, store, path, call_counts, random, check_invariants):
    fault, name = random.choice(FAULTS), random.choice(sorted(call_counts))
    fault_point = name, random.randint(1, call_counts[name])
    print(f"{command}: {fault} at {fault_point} of {call_counts[name]}")
    with start_command(command, store, path, fault_point) as (process, pipe):
        pipe.recv()  # raises EOFError if the command ended before the fault point
        if fault == "kill":
            process.kill()
        elif fault == "full_disk":
            limit = random.randrange(200_000)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
            pipe.send(None)
        else:
            os.kill(process.pid, signal.SIGSTOP)
            check_invariants()
            with ExitStack() as stack:
                if fault == "lock":
                    with suppress(sa.exc.OperationalError):  # the command holds the lock itself
                        stack.enter_context(store.hold_write_lock())
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(None)
                time.sleep(random.uniform(0, 0.5))
        process.join(TIMEOUT_S)
        assert process.exitcode in EXIT_CODES[fault]
    check_invariants()
    return process.exitcode


@pytest.fixture(params=["sqlite", "postgres"])
def create_store(request, tmp_path):
    async def create_store(uses_s3):
        options = {}
        if request.param == "postgres":
            options["database_url"] = request.getfixturevalue("postgres").new_database()
            if uses_s3:
                options["recordings"] = f"{shared_store['recordings']}/{uuid4().hex}"
        return await StoreFixture(tmp_path / uuid4().hex, **options).create()

    if request.param == "postgres":
        shared_store = request.getfixturevalue("shared_store")
    return create_store


@pytest.mark.parametrize("seed", SEEDS)
async def test_backup_and_restore_survive_faults(create_store, tmp_path, seed):
    random = Random(seed)
    source, reference, target = [await create_store(uses_s3=seed % 2) for _ in range(3)]
    for name in ("output", "temporary"):
        (tmp_path / name).mkdir()
    earlier, complete, path = (tmp_path / "output" / f"{n}.zip" for n in ("1", "2", "3"))

    # Both targets begin with two conversations from a mid-call backup.
    for id in "ab":
        source.put_conversation(id, make_messages(2), make_audio(3, id), **make_live_call_fields())
    await source.back_up(earlier)
    for store in (reference, target):
        await store.restore(earlier)
    for id in "abcde":
        messages = make_messages(2, text="Cut") + make_messages(random.randint(3, 9))[2:]
        audio = make_audio(random.randint(4, 80), id) if id != "e" else b""
        source.put_conversation(id, messages, audio, ended_at=datetime.now(UTC))
    initial, expected = target.read_conversations(), source.read_state()

    def check_backup_is_absent_or_complete():
        if path.exists():
            with zipfile.ZipFile(path) as actual, zipfile.ZipFile(complete) as expected_archive:
                assert actual.testzip() is None
                assert actual.namelist() == expected_archive.namelist()

    def check_conversations_are_consistent():
        for id, actual in target.read_conversations().items():
            final = expected["conversations"][id]
            previous = initial.get(id, final)  # extended audio may precede its rows' commit
            assert actual in (final, previous, previous | {"audio": final["audio"]})

    call_counts = count_calls("backup", source, complete)
    status = inject_fault(
        "backup", source, path, call_counts, random, check_backup_is_absent_or_complete
    )
    assert path.exists() or status != 0
    if not path.exists():
        await source.back_up(path)
    assert source.read_state() == expected

    call_counts = count_calls("restore", reference, path)
    if inject_fault(
        "restore", target, path, call_counts, random, check_conversations_are_consistent
    ):
        if random.random() < 0.5:  # a restore of any backup deletes orphan audio
            await target.restore(earlier)
            assert target.list_audio_ids() <= target.read_conversations().keys()
        count_calls("restore", target, path)
    assert target.read_state() == reference.read_state() == expected
    assert sorted(path.parent.iterdir()) == [earlier, complete, path]
    assert not [*(tmp_path / "temporary").iterdir(), *tmp_path.rglob("*.partial")]
