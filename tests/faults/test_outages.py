"""What callers and operators see when the store fails or the server crashes."""

import asyncio
import signal
import zipfile

import aiohttp
import pytest

from talkover.cli import store_commands
from talkover.settings import Settings
from tests.faults.call_harness import ServerProcess
from tests.socket_client import SocketClient
from tests.support import wait_until


@pytest.fixture
async def server(stack, tmp_path):
    server = ServerProcess(data_dir=tmp_path)
    stack.push_async_callback(server.stop)
    await server.start()
    return server


def get_user_texts(record):
    return [message["text"] for message in record["messages"] if message["speaker"] == "user"]


async def test_a_locked_database_refuses_calls_serves_reads_and_loses_nothing(server):
    async with SocketClient().connect(server.url) as client, server.lock_database():
        for text in ("One", "Two", "Three"):
            await client.say_and_confirm(text)
        await wait_until(lambda: client.get_events("error"))
        assert await server.get_status("/readyz") == 503
        assert await server.get_status("/api/conversations?q=one") == 200
        assert await server.get_status("/api/agents") == 200
        async with SocketClient().connect(server.url) as refused:
            assert refused.events[0]["code"] == "store_failed"
        await client.hang_up()
    record = await server.wait_for_closed_record(client.conversation_id)
    assert [error["code"] for error in client.get_events("error")] == ["store_failed"]
    assert get_user_texts(record) == ["One", "Two", "Three"]
    assert record["end_reason"] == "caller_ended"
    assert record["counts"]["frames"] > 100
    await wait_until(server.is_ready)


async def test_a_caption_is_not_final_while_nothing_can_be_written(server):
    async with SocketClient().connect(server.url) as client, server.fill_disk():
        await client.say("One")
        await wait_until(lambda: client.get_events("error"))
        await asyncio.sleep(1.5)  # for audio to be queued too
        assert "One" in [event["text"] for event in client.get_events("transcript:update")]
        assert not client.final_texts
        await client.hang_up()
    record = await server.wait_for_closed_record(client.conversation_id)
    assert get_user_texts(record) == ["One"]
    path = f"/api/conversations/{client.conversation_id}/recording"

    async def has_audio():
        return await server.get_status(path) == 200

    await wait_until(has_audio)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
async def test_writes_spilled_in_an_outage_survive_the_process(server, signal_number, tmp_path):
    async with SocketClient().connect(server.url) as client, server.lock_database():
        await client.say_and_confirm("Xylophonist")
        await server.stop(signal_number)
    await server.start()
    record = await server.get_record(client.conversation_id)
    assert get_user_texts(record) == ["Xylophonist"]
    assert record["end_reason"] == {9: "crashed", 15: "server_stopped"}[signal_number]
    journals = tmp_path / "journal"
    await wait_until(
        lambda: all(b"Xylo" not in p.read_bytes() for p in journals.rglob("*.journal"))
    )


async def test_a_backup_after_a_crash_includes_the_journal(server, tmp_path):
    async with SocketClient().connect(server.url) as client, server.lock_database():
        await client.say_and_confirm("Xylophonist")
        await server.stop()
    await store_commands.back_up(Settings(data_dir=tmp_path), tmp_path / "backup.zip")
    with zipfile.ZipFile(tmp_path / "backup.zip") as archive:
        assert b"Xylophonist" in archive.read("talkover.db")


async def test_a_deletion_removes_the_audio_while_the_database_is_locked(server, tmp_path):
    async with SocketClient().connect(server.url) as client:
        await wait_until(lambda: list(tmp_path.glob("recordings/*")))
        await client.hang_up()
    await server.wait_for_closed_record(client.conversation_id)
    url = f"{server.url}/api/conversations/{client.conversation_id}"
    async with server.lock_database(), aiohttp.request("DELETE", url) as response:
        assert response.status == 503
    assert not list(tmp_path.glob("recordings/*"))


async def test_a_crash_keeps_the_played_text_and_closes_the_call(server):
    async with SocketClient().connect(server.url) as client:
        await client.say_and_confirm("One")
        await wait_until(lambda: "wrote" in client.get_events("transcript:update")[-1]["text"])
        await server.stop()
    await server.start()
    record = await server.get_record(client.conversation_id)
    reply = record["messages"][1]
    assert reply["text"].startswith("This is a scripted reply.") and reply["interrupted"]
    assert (record["end_reason"], record["counts"]["crashed_calls"]) == ("crashed", 1)
    assert record["ended_at"] >= record["started_at"]
    async with client.connect(server.url):
        await client.say_and_confirm("Two")
    record = await server.wait_for_closed_record(client.conversation_id)
    assert get_user_texts(record) == ["One", "Two"] and record["messages"][1] == reply
