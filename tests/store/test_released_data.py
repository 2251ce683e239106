"""A data directory and a backup of schema 0003 give every field that their own version gave."""

import hashlib
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from talkover.cli import store_commands
from talkover.errors import SetupError
from talkover.settings import Settings

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "data" / "schema_0003"
RELEASED = json.loads((FIXTURE_DIRECTORY / "responses.json").read_text())


@pytest.fixture
def released_data_dir(tmp_path):
    shutil.unpack_archive(FIXTURE_DIRECTORY / "data_dir.zip", tmp_path / "released")
    return tmp_path / "released"


def project_fields(actual, expected):
    """Return `actual` without the fields that `expected` lacks, at any depth."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        projected = {k: project_fields(v, expected[k]) for k, v in actual.items() if k in expected}
        is_crashed = expected.get("id") == RELEASED["crashed_id"] and "ended_at" in projected
        return projected | {"ended_at": None} if is_crashed else projected
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [*map(project_fields, actual, expected, strict=True)]
    return actual


async def assert_released_responses(client, url, admin_token):
    api = client(url, admin_token)
    for path, expected in RELEASED["responses"].items():
        actual = await api("GET", path)
        if isinstance(actual, bytes):
            actual = {"sha256": hashlib.sha256(actual).hexdigest()}
        assert project_fields(actual, expected) == expected, path
    invitation = await client(url, RELEASED["invitation_token"])("GET", "/api/invitation")
    assert project_fields(invitation, RELEASED["invitation"]) == RELEASED["invitation"]


async def test_data_directory_opens_without_data_loss(released_data_dir, serve, client):
    url = await serve(data_dir=released_data_dir, auth=True)
    await assert_released_responses(client, url, RELEASED["admin_token"])
    assert (await client(url, "wrong")("GET", "/api/conversations"))[0] == 401


async def test_backup_restores_without_data_loss(parametrized_store, serve, client, capsys):
    await store_commands.restore(Settings(**parametrized_store), FIXTURE_DIRECTORY / "backup.zip")
    assert "Invitations added, whose links now work: 1 (Café)" in capsys.readouterr().out
    url = await serve(admin_token=(token := "a" * 32))
    await assert_released_responses(client, url, token)
    crashed = await client(url, token)("GET", f"/api/conversations/{RELEASED['crashed_id']}")
    assert crashed["ended_at"]


async def test_unmigrated_directory_backs_up_without_data_loss(
    released_data_dir, serve, client, tmp_path
):
    await store_commands.back_up(Settings(data_dir=released_data_dir), tmp_path / "new.zip")
    await store_commands.restore(Settings(data_dir=tmp_path), tmp_path / "new.zip")
    await assert_released_responses(client, await serve(admin_token="a" * 32), "a" * 32)


async def test_backup_changes_nothing_in_its_own_directory(released_data_dir, capsys):
    await store_commands.restore(
        Settings(data_dir=released_data_dir), FIXTURE_DIRECTORY / "backup.zip"
    )
    assert capsys.readouterr().out == "Conversations added: 0\n"


async def test_client_secret_in_backup_is_not_restored(tmp_path):
    def list_grant_prefixes(path):
        with closing(sqlite3.connect(path)) as db:
            return sorted(id.partition("_")[0] for [id] in db.execute("SELECT id FROM grants"))

    with zipfile.ZipFile(FIXTURE_DIRECTORY / "backup.zip") as archive:
        assert list_grant_prefixes(archive.extract("talkover.db", "extracted")) == ["ek", "inv"]
    await store_commands.restore(Settings(data_dir=tmp_path), FIXTURE_DIRECTORY / "backup.zip")
    assert list_grant_prefixes(tmp_path / "talkover.db") == ["inv"]


@pytest.mark.parametrize("uses_default_directory", [True, False])
async def test_wrong_recordings_setting_fails_on_unmigrated_data(
    released_data_dir, tmp_path, uses_default_directory
):
    if uses_default_directory:
        (tmp_path / "wrong").mkdir()
    else:
        (released_data_dir / "recordings").rename(tmp_path / "audio")
    settings = Settings(data_dir=released_data_dir, recordings=str(tmp_path / "wrong"))
    for _ in range(2):
        with pytest.raises(SetupError, match=r"^(3|Up to 4) recordings are missing from"):
            await store_commands.back_up(settings, tmp_path / "new.zip")
    assert not (tmp_path / "new.zip").exists()
