import asyncio
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from talkover.cli import store_commands
from talkover.errors import SetupError
from talkover.loadtest.caller import open_call
from talkover.modes.builtin import load_seed_rows
from talkover.modes.panel.casts import load_default_characters
from talkover.modes.panel.repository import CharacterRepository
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation
from talkover.store.tables import metadata
from tests.support import wait_until


@pytest.fixture
def create_store(stack, storage_settings):
    def create_store():
        stack.push_async_callback((store := Store(Settings(**storage_settings))).close)
        return store

    return create_store


async def test_concurrent_nodes_create_the_schema_once(parametrized_store, create_store):
    stores = [create_store() for _ in range(4)]
    await asyncio.gather(*(store.open(load_seed_rows()) for store in stores))
    options = {"include_name": lambda name, *_: not (name or "").startswith("search")}
    differences = stores[0].database.read(
        lambda db: compare_metadata(MigrationContext.configure(db, opts=options), metadata)
    )
    assert await differences == []
    assert await CharacterRepository(stores[0].database).list_all() == load_default_characters()


async def test_a_newer_database_is_refused(parametrized_store, create_store):
    await (store := create_store()).open([])
    await store.database.run(
        lambda db: db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    )
    with pytest.raises(SetupError, match="newer talkover"):
        await create_store().open([])


async def test_the_database_file_is_readable_only_by_its_owner(create_store):
    await (store := create_store()).open([])
    assert store.file.stat().st_mode & 0o077 == 0


async def test_migration_from_the_first_schema_keeps_all_data(serve, client, tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/talkover.db", poolclass=sa.NullPool).begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "talkover.store:migrations")
        command.upgrade(config, "0001")
    with closing(sqlite3.connect(tmp_path / "talkover.db")) as db, db:
        db.executescript("""
            INSERT INTO conversations VALUES
                (1, 'old', 'assistant', '', '[]', '2027-01-01 10:00:00', NULL,
                 '{}', '{}', '{}', NULL, 0);
            INSERT INTO messages VALUES ('old', 1, 'user', 'Hello there', 5, 900, 0, NULL, NULL);
        """)
    api = client(await serve())
    assert [m["text"] for m in (await api("GET", "/api/conversations/old"))["messages"]] == [
        "Hello there"
    ]
    assert (await api("GET", "/api/conversations?q=hello"))["total"] == 1


async def test_retention_deletes_old_conversations(parametrized_store, create_store, serve):
    await (store := create_store()).open([])
    old, new = (
        Conversation("assistant", started_at=datetime.now(UTC) - timedelta(days))
        for days in (31, 29)
    )
    for conversation in (old, new):
        await store.conversations.add(conversation)
        await store.recordings.create(conversation.id).append([], 100)
    await serve(keep_days=30)

    async def is_deleted():
        return not await store.conversations.get(old.id)

    await wait_until(is_deleted)
    assert [bool(await store.recordings.get_size(c.id)) for c in (old, new)] == [False, True]
    assert await store.conversations.get(new.id)


async def test_only_one_node_claims_an_analysis(parametrized_store, create_store):
    stores, conversation = [create_store() for _ in range(3)], Conversation("assistant")
    await stores[0].open([])
    await stores[0].conversations.add(conversation)
    assert (
        sum(await asyncio.gather(*(s.leases.claim_analysis(conversation.id) for s in stores))) == 1
    )
    await stores[0].conversations.save_analysis(conversation.id, {})
    assert await stores[1].leases.claim_analysis(conversation.id)


@pytest.mark.parametrize("direction", ["from", "into"])
async def test_a_mid_call_backup_restores_completely_into_a_running_server(
    parametrized_store, direction, serve, client, tmp_path
):
    other = {"data_dir": tmp_path / "other", "database_url": None, "recordings": None}
    source, target = (
        (parametrized_store, other) if direction == "from" else (other, parametrized_store)
    )
    source_api, target_api = client(await serve(**source)), client(await serve(**target))
    await source_api("PUT", "/api/scripts/onboarding", {"title": "Edited", "questions": ["Why?"]})
    invitation = await source_api("POST", "/api/scripts/onboarding/invitations", {})
    async with open_call(source_api.url, mode="interview", speech=False) as caller:
        await caller.wait_until(lambda: caller.get_events("transcript:update"))
        caller.send("user:text", text="Because of the café.")
        await asyncio.sleep(0.5)
    path = f"/api/conversations/{caller.conversation_id}"

    async def has_ended():
        return (await source_api("GET", path))["ended_at"]

    await wait_until(has_ended)
    async with open_call(source_api.url) as live_call:
        live_call.send("user:text", text="Hello")
        await live_call.wait_until(lambda: live_call.sounds)
        await store_commands.back_up(Settings(**source), tmp_path / "backup.zip")
        assert live_call.connected
    existing = await target_api("POST", "/api/conversations", {})
    for _ in range(2):
        await store_commands.restore(Settings(**target), tmp_path / "backup.zip")
    for compared_path in (
        path,
        f"{path}/recording",
        "/api/scripts",
        "/api/agents",
        "/api/conversations?q=cafe",
    ):
        assert await target_api("GET", compared_path) == await source_api("GET", compared_path)
    assert await target_api("GET", f"/api/conversations/{existing['id']}") == existing
    assert (await target_api("GET", f"/api/conversations/{live_call.conversation_id}"))["ended_at"]
    assert (await client(target_api.url, invitation["token"])("GET", "/api/invitation"))[
        "title"
    ] == "Edited"


async def test_backup_rejects_an_existing_path_and_restore_rejects_an_invalid_file(
    create_store, tmp_path
):
    await create_store().open([])
    (path := tmp_path / "notes.zip").write_text("mine")
    with pytest.raises(SetupError, match="exists already"):
        await store_commands.back_up(Settings(data_dir=tmp_path), path)
    with pytest.raises(SetupError, match="not a whole talkover backup"):
        await store_commands.restore(Settings(data_dir=tmp_path), path)
