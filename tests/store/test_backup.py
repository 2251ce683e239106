import asyncio
import os
import resource
import shutil
import tracemalloc
import zipfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from talkover.errors import SetupError
from talkover.store import Store, tables
from talkover.store.blob_storage import DirectoryStorage
from talkover.store.database import LOCK_TIMEOUT_S
from tests.store.backup_support import (
    PAGE_BYTES,
    START_TIME,
    StoreFixture,
    make_audio,
    make_live_call_fields,
    make_messages,
)

ANALYSIS = {"status": "done", "timeline": {"duration_ms": 5900}}


@pytest.fixture
async def source(tmp_path):
    return await StoreFixture(tmp_path / "source").create()


@pytest.fixture
async def target(parametrized_store):
    return await StoreFixture(**parametrized_store).create()


@pytest.fixture
async def sqlite_target(tmp_path):
    return await StoreFixture(tmp_path).create()


async def back_up_during_and_after_call(source, directory):
    """The first backup has a torn last page, and a reply that was later cut short."""
    audio = make_audio(3) + make_audio(1, seed=9)[:500]
    source.put_conversation("c", make_messages(2), audio, **make_live_call_fields())
    earlier = await source.back_up(directory / "earlier.zip")
    messages = make_messages(2, text="Mess", end_ms=1300, interrupted=True) + make_messages(6)[2:]
    source.put_conversation(
        "c", messages, make_audio(120), ended_at=datetime.now(UTC), analysis=ANALYSIS
    )
    return earlier, await source.back_up(directory / "later.zip")


def add_grant(store, id, script_id="onboarding", days=1):
    expires_at = datetime.now(UTC) + timedelta(days)
    store.execute(
        tables.grants.insert().values(id=id, script_id=script_id, expires_at=expires_at, content={})
    )


def revoke_grant(store, id):
    store.execute(
        tables.grants.delete().filter_by(id=id),
        tables.tombstones.insert().values(id=id, kind="grant"),
    )


def list_grant_ids(store):
    return [row["id"] for row in store.read_rows(tables.grants)]


async def test_later_backup_completes_mid_call_backup(source, target, tmp_path, capsys):
    earlier, later = await back_up_during_and_after_call(source, tmp_path)
    await target.restore(earlier)
    [row] = target.read_rows(tables.conversations)
    assert (row["end_reason"], row["call_id"]) == ("crashed", None) and row["ended_at"]
    await target.restore(later)
    assert "Conversations updated to a later version: 1" in capsys.readouterr().out
    assert target.read_state() == source.read_state()
    await target.restore(earlier, later)
    assert capsys.readouterr().out == "Conversations added: 0\n" * 2
    assert target.read_state() == source.read_state()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
async def test_amendment_between_mid_call_backups_is_kept(source, sqlite_target, tmp_path, order):
    paths = []
    for text in ("The whole reply", "The whole"):
        source.put_conversation("c", make_messages(2, text=text), **make_live_call_fields())
        paths.append(await source.back_up(tmp_path / f"{text}.zip"))
    await sqlite_target.restore(*(paths[index] for index in order))
    assert sqlite_target.read_conversations()["c"]["messages"][-1]["text"] == "The whole"


@pytest.mark.parametrize("message_count", [2, 3])
async def test_record_closed_after_a_crash_is_kept(source, tmp_path, message_count):
    source.put_conversation("c", make_messages(2), **make_live_call_fields())
    path = await source.back_up(tmp_path / "backup.zip")
    messages, counts = (
        make_messages(message_count, interrupted=True),
        {"turns": 3, "crashed_calls": 1},
    )
    source.put_conversation("c", messages, end_reason="crashed", counts=counts)
    expected = source.read_state()
    await source.restore(path)
    assert source.read_state() == expected


@pytest.mark.parametrize("damage", ["cut", "lost"])
async def test_incomplete_recording_is_completed(source, tmp_path, damage):
    source.put_conversation("c", make_messages(2), audio := make_audio(9))
    path = await source.back_up(tmp_path / "backup.zip")
    source.storage.write("c", 0, audio[: 10_000 if damage == "cut" else 0])
    await source.restore(path)
    assert source.read_audio("c") == audio


async def test_longer_recording_without_its_row_is_kept(source, tmp_path):
    source.put_conversation("c", make_messages(2), make_audio(3))
    path = await source.back_up(tmp_path / "backup.zip")
    source.storage.write("c", 0, make_audio(9))
    source.delete_rows("c")
    await source.restore(path)
    assert source.read_audio("c") == make_audio(9)
    assert source.read_conversations()["c"]["has_location"]


@pytest.mark.parametrize("difference", ["messages", "audio"])
async def test_diverged_conversation_is_kept_and_reported(
    source, target, tmp_path, capsys, difference
):
    _, later = await back_up_during_and_after_call(source, tmp_path)
    if difference == "messages":
        target.put_conversation("c", make_messages(3, text="Said here"), make_audio(3))
    else:
        audio = make_audio(3) + make_audio(2, seed=1)
        target.put_conversation("c", make_messages(2), audio, end_reason="crashed")
    expected = target.read_state()
    await target.restore(later)
    assert "diverged from the backup: 1 (c)" in capsys.readouterr().out
    assert target.read_state() == expected


async def test_live_conversation_is_skipped_and_reported(source, target, tmp_path, capsys):
    _, later = await back_up_during_and_after_call(source, tmp_path)
    target.put_conversation("c", make_messages(1), make_audio(1), **make_live_call_fields())
    expected = target.read_state()
    await target.restore(later)
    assert "a call is live (restore again): 1 (c)" in capsys.readouterr().out
    assert target.read_state() == expected


@pytest.mark.parametrize("consent", ["withdrawn", "declined"])
async def test_restore_keeps_the_stricter_consent(source, sqlite_target, tmp_path, consent):
    source.put_conversation("c", make_messages(2), make_audio(3))
    given = await source.back_up(tmp_path / "given.zip")
    source.storage.delete("c")
    source.put_conversation("c", make_messages(2), recording_consent=consent)
    refused = await source.back_up(tmp_path / "refused.zip")
    await source.restore(given)
    await sqlite_target.restore(given, refused, given)
    for store in (source, sqlite_target):
        assert store.read_conversations()["c"]["recording_consent"] == consent
    assert not source.read_audio("c")


async def test_call_state_is_not_copied(source, sqlite_target, tmp_path):
    source.put_conversation("unconnected", make_messages(1), make_audio(1), provisional=True)
    source.put_conversation("c", [], captions=[{"text": "Partial"}], **make_live_call_fields())
    source.put_conversation("planned", [], ended_at=None, end_reason=None, engines={})
    source.execute(tables.write_cursors.insert().values(id="x", conversation_id="c", sequence=1))
    await sqlite_target.restore(await source.back_up(tmp_path / "backup.zip"))
    rows = sqlite_target.read_rows(tables.conversations)
    assert [(r["id"], r["end_reason"], r["captions"], r["held_until"]) for r in rows] == [
        ("c", "crashed", None, None),
        ("planned", None, None, None),
    ]
    assert not sqlite_target.read_rows(tables.write_cursors)
    assert not sqlite_target.storage.list_ids()


async def test_revoked_invitation_stays_revoked(source, target, tmp_path, capsys):
    for id in ("inv_kept", "inv_revoked_here", "inv_revoked_there"):
        add_grant(source, id)
    add_grant(source, "inv_expired", days=-1)
    add_grant(source, "inv_orphan", script_id="deleted")
    add_grant(source, "ek_key", script_id=None)
    earlier = await source.back_up(tmp_path / "earlier.zip")
    with zipfile.ZipFile(earlier) as archive:
        assert b"ek_key" not in archive.read("talkover.db")
    revoke_grant(source, "inv_revoked_there")
    later = await source.back_up(tmp_path / "later.zip")
    await target.restore(earlier)
    assert "Invitations added, whose links now work: 3" in capsys.readouterr().out
    revoke_grant(target, "inv_revoked_here")
    await target.restore(later, earlier)
    output = capsys.readouterr().out
    assert (
        "Invitations revoked, as in the backup: 1" in output and "Invitations added" not in output
    )
    assert list_grant_ids(target) == ["inv_kept"]


async def test_restore_reports_undeleted_rows(serve, client, tmp_path, capsys):
    api, store = client(await serve()), StoreFixture(tmp_path)
    script = await api("POST", "/api/scripts", {"title": "Tea", "questions": ["Why?"]})
    invitation = await api("POST", f"/api/scripts/{script['id']}/invitations", {})
    conversation = await api("POST", "/api/conversations", {})
    character, *_ = await api("GET", "/api/agents")
    path = await store.back_up(tmp_path / "backup.zip")
    await api("DELETE", f"/api/scripts/{script['id']}")
    await api("DELETE", f"/api/agents/{character['id']}")
    await api("DELETE", f"/api/conversations/{conversation['id']}")
    capsys.readouterr()
    await store.restore(path)
    assert capsys.readouterr().out.splitlines() == [
        "Conversations added: 1",
        f"  of which had been deleted here: 1 ({conversation['id']})",
        f"Characters added: 1 ({character['name']})",
        "Scripts added: 1 (Tea)",
    ]
    assert invitation["token"] not in list_grant_ids(store)
    assert conversation["id"] not in [row["id"] for row in store.read_rows(tables.tombstones)]


async def test_restored_conversations_list_by_start_time(source, target, serve, client, tmp_path):
    for store, id, day in ((source, "old", 0), (source, "new", 2), (target, "middle", 1)):
        store.put_conversation(id, make_messages(2), started_at=START_TIME + timedelta(day))
    await target.restore(await source.back_up(tmp_path / "backup.zip"))
    api = client(await serve())
    for query in ("", "?q=number1"):
        page = await api("GET", f"/api/conversations{query}")
        assert [entry["id"] for entry in page["conversations"]] == ["new", "middle", "old"]


async def test_missing_recordings_fail_the_backup(target, tmp_path, capsys):
    for id, audio in (("a", make_audio(1)), ("b", make_audio(1)), ("unrecorded", b"")):
        target.put_conversation(id, make_messages(1), audio)
    wrong = StoreFixture(**target.options | {"recordings": f"{target.storage.location}-wrong"})
    (output_directory := tmp_path / "output").mkdir()
    with pytest.raises(
        SetupError, match=f"^2 recordings are missing .*{target.storage.location}\\)"
    ):
        await wrong.back_up(output_directory / "backup.zip")
    assert not [*output_directory.iterdir()]
    await wrong.back_up(output_directory / "backup.zip", allow_missing_recordings=True)
    assert "2 recordings are missing" in capsys.readouterr().out


async def test_moved_data_directory_backs_up(source, tmp_path, capsys):
    source.put_conversation("c", make_messages(1), make_audio(1))
    shutil.move(tmp_path / "source", tmp_path / "moved")
    await StoreFixture(tmp_path / "moved").back_up(tmp_path / "first.zip")
    shutil.move(tmp_path / "moved/recordings", tmp_path / "audio")
    await StoreFixture(tmp_path / "moved", None, str(tmp_path / "audio")).back_up(
        tmp_path / "2.zip"
    )
    assert capsys.readouterr().out.count("1 conversations and 1 recordings") == 2


async def test_conversation_deleted_during_backup_is_left_out(source, tmp_path, monkeypatch):
    def delete_then_read(storage, id, start, end, read=DirectoryStorage.read):
        source.delete_rows(id)
        storage.delete(id)
        return read(storage, id, start, end)

    source.put_conversation("c", make_messages(1, text="Zygomorphic"), make_audio(1))
    monkeypatch.setattr(DirectoryStorage, "read", delete_then_read)
    with zipfile.ZipFile(await source.back_up(tmp_path / "backup.zip")) as archive:
        assert archive.namelist() == ["talkover.db"]
        assert b"Zygomorphic" not in archive.read("talkover.db")


@pytest.mark.parametrize("has_anonymous_files", [True, False])
async def test_backup_never_overwrites_or_leaves_a_partial_file(
    source, tmp_path, monkeypatch, has_anonymous_files
):
    if not has_anonymous_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (output_directory := tmp_path / "output").mkdir()
    (output_directory / ".talkover-killed.partial").write_bytes(b"stale")
    path = await source.back_up(output_directory / "backup.zip")
    assert path.stat().st_mode & 0o077 == 0
    path.unlink()
    monkeypatch.setattr(os, "fsync", lambda _: path.write_text("created meanwhile"))
    with pytest.raises(SetupError, match="exists already"):
        await source.back_up(path)
    assert [*output_directory.iterdir()] == [path]
    assert path.read_text() == "created meanwhile"


async def test_recordings_from_before_a_changed_setting_are_used(source, tmp_path, capsys):
    source.put_conversation("old", make_messages(1), make_audio(1))
    changed = await StoreFixture(tmp_path / "source", None, str(tmp_path / "audio")).create()
    changed.put_conversation("new", make_messages(1), make_audio(1))
    path = await changed.back_up(tmp_path / "backup.zip")
    assert "2 conversations and 2 recordings" in capsys.readouterr().out
    source.put_conversation("old", make_messages(2), make_audio(2))
    await changed.restore(path)
    assert changed.storage.list_ids() == {"new"}
    assert source.read_conversations()["old"]["has_location"]


async def test_damaged_backup_changes_nothing(source, sqlite_target, tmp_path):
    for id in "ab":
        source.put_conversation(id, make_messages(1), make_audio(2, seed=id))
    path = await source.back_up(tmp_path / "backup.zip")
    path.write_bytes(path.read_bytes().replace(make_audio(2, seed="b")[-9:], bytes(9)))
    expected = sqlite_target.read_state()
    with pytest.raises(SetupError, match="not a whole talkover backup"):
        await sqlite_target.restore(path)
    assert sqlite_target.read_state() == expected


async def test_full_disk_leaves_no_orphan_recording(source, sqlite_target, tmp_path):
    for id, page_count in (("a", 1), ("b", 1000)):
        source.put_conversation(id, make_messages(1), make_audio(page_count))
    path = await source.back_up(tmp_path / "backup.zip")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (900 * PAGE_BYTES, limits[1]))
    try:
        with pytest.raises(SetupError, match=r"cannot be restored.*too large"):
            await sqlite_target.restore(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [*(tmp_path / "recordings").iterdir()]


async def test_backup_ignores_a_write_lock_and_restore_retries_until_its_release(
    source, target, tmp_path, monkeypatch
):
    async def open_then_lock(store, seeds, open_store=Store.open):
        await open_store(store, seeds)
        locks.enter_context(target.hold_write_lock())
        asyncio.get_running_loop().call_later(LOCK_TIMEOUT_S + 1.5, locks.close)

    source.put_conversation("c", make_messages(2), make_audio(1))
    with source.hold_write_lock():
        path = await source.back_up(tmp_path / "backup.zip")
    monkeypatch.setattr(Store, "open", open_then_lock)
    with ExitStack() as locks:
        await target.restore(path)
    assert target.read_state() == source.read_state()


async def test_recordings_are_streamed(source, target, tmp_path):
    source.put_conversation("c", [], audio := make_audio(1) * 12_000)
    tracemalloc.start()
    try:
        path = await source.back_up(tmp_path / "source.zip")
        await target.restore(path, path)
        await target.back_up(tmp_path / "target.zip")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < len(audio) * 0.75
    assert target.read_audio("c") == audio
