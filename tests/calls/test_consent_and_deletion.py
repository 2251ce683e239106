import asyncio
import io
import json
import random
import shutil
import sys
from datetime import UTC, datetime, timedelta
from subprocess import PIPE
from types import SimpleNamespace

import av
import pytest

from talkover.calls import maintenance
from talkover.chat.items import Message
from talkover.loadtest.caller import Caller, open_call
from talkover.modes.builtin import load_seed_rows
from talkover.settings import Settings
from talkover.store import Store, tables
from talkover.store.conversations import Conversation
from talkover.transports.clock import FrameClock
from talkover.transports.webrtc import transport
from tests.socket_client import SocketClient
from tests.support import wait_until


def find_files_containing(directory, text):
    return [p.name for p in directory.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


async def is_call_recorded(url, **request):
    async with SocketClient(**request).connect(url) as client:
        await client.hang_up()
    return client.events[0]["recording"], client.conversation_id


@pytest.fixture
async def store(stack, storage_settings):
    store = Store(Settings(**storage_settings))
    stack.push_async_callback(store.close)
    await store.open(load_seed_rows())
    return store


async def test_a_recording_choice_persists_until_an_offer_changes_it(api):
    is_recorded, id = await is_call_recorded(api.url, record=False)
    assert not is_recorded
    for request, expected in (({}, False), ({"record": True}, True), ({}, True)):
        assert (await is_call_recorded(api.url, conversation_id=id, **request))[0] is expected


async def test_withdrawn_consent_stops_the_recording_permanently(api):
    async with SocketClient().connect(api.url) as client:
        await asyncio.sleep(0.5)
        await client.send("recording:stop")
        await wait_until(lambda: client.get_events("recording:update"))
        path = f"/api/conversations/{client.conversation_id}"

        async def get_audio():
            return isinstance(audio := await api("GET", f"{path}/recording"), bytes) and audio

        audio = await wait_until(get_audio)
        await asyncio.sleep(1.2)
        await client.hang_up()
    assert not (
        await is_call_recorded(api.url, conversation_id=client.conversation_id, record=True)
    )[0]
    assert await get_audio() == audio


async def test_a_deleted_conversation_is_in_no_file(api, tmp_path):
    async def count_matches():
        return (await api("GET", "/api/conversations?q=quokkaberry"))["total"]

    async with SocketClient().connect(api.url) as client:
        await client.say_and_confirm("quokkaberry")
        # A confirmed message may still be in the journal, which searches do not read.
        assert await wait_until(count_matches) == 1
        assert find_files_containing(tmp_path, "quokkaberry")
        await api("DELETE", f"/api/conversations/{client.conversation_id}")
    assert find_files_containing(tmp_path, "okkaberr") == []


async def test_no_page_keeps_a_stale_copy_of_deleted_text(store, tmp_path):
    rng = random.Random(0)
    ids = {}
    for index in range(60):
        texts = [f"zq{index}x " * rng.randrange(1, 60) for _ in range(20)]
        messages = [Message("user", text, id=id) for id, text in enumerate(texts, 1)]
        await store.conversations.add(conversation := Conversation("assistant", messages=messages))
        ids[f"zq{index}x"] = conversation.id
    for word in rng.sample([*ids], 40):
        await store.delete(ids[word])
        await store.scrub()
        assert find_files_containing(tmp_path, word) == []


async def test_a_scrub_waits_for_free_space_and_for_readers(store, tmp_path, monkeypatch):
    conversation = Conversation("assistant", messages=[Message("user", "quokkaberry", id=1)])
    await store.conversations.add(conversation)
    await store.delete(conversation.id)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        await store.scrub()
    assert (tmp_path / "talkover.db-wal").stat().st_size == 0
    assert find_files_containing(tmp_path, "okkaberr")
    await store.conversations.add(Conversation("assistant"))
    reader = f"import sqlite3; db = sqlite3.connect({str(store.file)!r}); db.execute('BEGIN'); "
    reader += "db.execute('SELECT * FROM messages').fetchall(); print(flush=True); input()"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", reader, stdin=PIPE, stdout=PIPE
    )
    await process.stdout.readline()
    await store.scrub()
    assert store.is_healthy and find_files_containing(tmp_path, "okkaberr")
    await process.communicate(b"\n")
    await store.scrub()
    assert find_files_containing(tmp_path, "okkaberr") == []


async def test_retention_logs_failed_deletions_and_uses_the_stored_audio_location(
    store, serve, tmp_path, caplog
):
    started_at, recordings = datetime.now(UTC) - timedelta(9), store.recordings
    location = recordings.storage.location
    old = [
        Conversation("assistant", started_at=started_at, recording_location=location) for _ in "abc"
    ]
    for conversation in old:
        await store.conversations.add(conversation)
    (undeletable_path := tmp_path / "recordings" / f"{old[0].id}.ogg").mkdir()
    for conversation in old[1:]:
        await recordings.create(conversation.id).append([], 100)
    await serve(keep_days=1, recordings=str(tmp_path / "elsewhere"))

    async def is_deleted():
        return not await store.conversations.get(old[-1].id)

    await wait_until(is_deleted)
    assert [bool(await store.conversations.get(c.id)) for c in old] == [True, False, False]
    assert list((tmp_path / "recordings").iterdir()) == [undeletable_path]
    assert str(undeletable_path) in caplog.text


async def test_offers_that_never_connect_leave_no_conversation(serve, client, monkeypatch):
    monkeypatch.setattr(transport, "CONNECT_TIMEOUT_S", 0.1)
    monkeypatch.setattr(maintenance, "CLEANUP_INTERVAL_S", 0.1)
    monkeypatch.setattr(maintenance, "REDIAL_WINDOW", timedelta(0))
    api = client(await serve())
    caller = Caller(api.http, FrameClock())
    answer = await api("POST", "/api/calls", await caller.create_offer() | {"mode": "interview"})
    await caller.close()
    assert (await api("GET", "/api/conversations"))["total"] == 0

    async def is_deleted():
        return await api("GET", f"/api/conversations/{answer['conversation_id']}") == (
            404,
            "not_found",
        )

    await wait_until(is_deleted)


async def test_a_call_after_a_large_start_offset_records_no_leading_silence(api):
    message = {"speaker": "user", "text": "Hello", "start_ms": 86_000_000}
    imported = await api("POST", "/api/conversations", {"messages": [message]})
    for _ in range(2):
        async with open_call(api.url, conversation_id=imported["id"]):
            await asyncio.sleep(1.3)
    audio = await api("GET", f"/api/conversations/{imported['id']}/recording")
    with av.open(io.BytesIO(audio)) as file:
        times = [frame.time for frame in file.decode(audio=0)]
    assert len(audio) < 20_000
    assert times[0] == pytest.approx(86_000, abs=0.1) and 86_002 < times[-1] < 86_010


async def test_a_request_to_stop_recording_is_not_an_interview_answer(api):
    async with SocketClient(mode="interview", speech=False).connect(api.url) as client:
        for text in ("Please stop recording me.", "The invite email never came."):
            await wait_until(lambda: client.final_texts)
            reply_count = len(client.final_texts) + 1
            await client.say_and_confirm(text)
            await wait_until(lambda count=reply_count: len(client.final_texts) > count)
        await client.hang_up()
    assert client.get_events("recording:update")
    assert (await api("GET", f"/api/conversations/{client.conversation_id}"))["actions"]
    study = await api("GET", "/api/scripts/onboarding/study")
    assert study["participants"][0]["answers"][0]["text"] == "The invite email never came."


async def test_tool_arguments_that_schema_0003_accepted_can_be_read(store, api):
    arguments = {"text": "\ud800", "nested": json.loads("[" * 300 + "]" * 300)}
    await store.conversations.add(old := Conversation("assistant", messages=[Message("tool", "x")]))
    tool = {"name": "book", "arguments": arguments, "result": "Done."}
    await store.database.run(lambda db: db.execute(tables.messages.update().values(tool=tool)))
    (call,) = (await api("GET", f"/api/conversations/{old.id}"))["tool_calls"]
    assert (call["arguments"]["text"], call["result"]) == ("\ufffd", "Done.")
