import io
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from PIL import Image

from talkover.modes.panel.characters import Character
from talkover.modes.panel.repository import CharacterRepository
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.tables import avatars

pytestmark = pytest.mark.usefixtures("parametrized_store")

ADA = {"name": "Ada <b>", "role": "pilot", "persona": "Dry.", "voice": "low", "avatar": "sky"}


def encode_two_color_image(size, format, **options):
    image = Image.new("RGB", size, "red")
    image.paste("blue", (0, 0, size[0] // 2, size[1]))
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def encode_image(mode, size, format, **options):
    Image.new(mode, size).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


async def test_a_past_conversation_keeps_its_character_through_edit_and_delete(api):
    created = await api("POST", "/api/agents", ADA)
    assert created == ADA | {"id": created["id"]}
    conversation = await api(
        "POST", "/api/conversations", {"mode": "panel", "agent_ids": [created["id"]]}
    )
    await api("PUT", f"/api/agents/{created['id']}", ADA | {"name": "Eve"})
    assert (await api("GET", "/api/agents"))[-1]["name"] == "Eve"
    await api("DELETE", f"/api/agents/{created['id']}")
    assert await api("DELETE", f"/api/agents/{created['id']}") == (404, "not_found")
    assert (await api("GET", f"/api/conversations/{conversation['id']}"))["agents"] == [created]


async def test_each_default_cast_has_three_voices(api):
    casts = await api("GET", "/api/casts")
    assert len(casts) == 4
    for cast in casts:
        conversation = await api("POST", "/api/conversations", cast)
        assert len({agent["voice"] for agent in conversation["agents"]}) == 3


async def test_bad_input_is_refused_and_changes_nothing(api):
    before, debate = await api("GET", "/api/agents"), [f"debate-{n}" for n in (1, 2, 3)]
    for path, body, code in [
        ("agents", ADA | {"name": " \n"}, "bad_request"),
        ("agents", ADA | {"name": "User"}, "bad_request"),
        ("agents", ADA | {"persona": "a" * 1001}, "bad_request"),
        ("agents", ADA | {"voice": "nope"}, "unknown_voice"),
        ("agents", ADA | {"avatar": "../x"}, "unknown_avatar"),
        ("conversations", {"agent_ids": [*debate, "roleplay-1"]}, "bad_request"),
        ("conversations", {"agent_ids": ["debate-1", "debate-1"]}, "bad_cast"),
        ("conversations", {"agent_ids": ["nope"]}, "unknown_agent"),
        ("conversations", {"mode": "panel"}, "bad_cast"),
    ]:
        assert await api("POST", f"/api/{path}", body) == (400, code)
    assert await api("GET", "/api/agents") == before
    assert (await api("GET", "/api/conversations"))["total"] == 0


async def test_exif_orientation_is_applied_and_metadata_is_removed(api):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker"})
    form = aiohttp.FormData()
    form.add_field(
        "file", encode_two_color_image((4000, 3000), "JPEG", exif=exif), filename="IMG_1.JPG"
    )
    upload = await api("POST", "/api/agents/upload-avatar", data=form)
    assert (await api("POST", "/api/agents", ADA | upload))["avatar"] == upload["avatar"]
    data = await api("GET", "/" + upload["url"])
    image = Image.open(io.BytesIO(data))
    assert image.size == (256, 256)
    assert image.getpixel((200, 20))[2] > 200 > image.getpixel((50, 230))[2]
    assert b"Maker" not in data


@pytest.mark.parametrize(
    ("create_body", "expected"),
    [
        (lambda: b"", (400, "not_an_image")),
        (lambda: b"<svg onload='alert(1)'/>", (400, "not_an_image")),
        (lambda: encode_two_color_image((900, 900), "JPEG")[:2000], (400, "not_an_image")),
        (lambda: encode_two_color_image((9000, 8000), "PNG", compress_level=1), (413, "too_large")),
        (lambda: encode_image("RGBA", (7000, 6000), "PNG", compress_level=1), (413, "too_large")),
        (lambda: encode_image("1", (1, 1_000_000), "PNG"), (413, "too_large")),
        (lambda: encode_image("RGB", (4000, 4000), "WEBP", method=0), (413, "too_large")),
        (lambda: encode_image("CMYK", (5000, 5000), "JPEG", progressive=True), (413, "too_large")),
        (lambda: bytes(21_000_000), (413, "too_large")),
    ],
)
async def test_an_invalid_or_oversized_image_is_rejected(api, create_body, expected):
    assert (
        await api("POST", "/api/agents/upload-avatar", data=io.BytesIO(create_body())) == expected
    )


async def upload_photo(api, width=300):
    return await api(
        "POST", "/api/agents/upload-avatar", data=encode_two_color_image((width, 99), "PNG")
    )


async def is_stored(api, upload):
    return await api("GET", "/" + upload["url"]) != (404, "not_found")


async def test_a_photo_is_deleted_with_the_last_character_that_uses_it(api):
    upload = await upload_photo(api)
    first, second = [await api("POST", "/api/agents", ADA | upload) for _ in range(2)]
    await api("DELETE", f"/api/agents/{first['id']}")
    await api("PUT", f"/api/agents/{second['id']}", second | {"name": "Eve"})
    assert await is_stored(api, upload)
    await api("PUT", f"/api/agents/{second['id']}", ADA)
    assert not await is_stored(api, upload)
    assert await api("POST", "/api/agents", ADA | upload) == (400, "unknown_avatar")


async def test_a_photo_outlives_its_character_only_in_a_conversations_cast(api):
    in_cast, only_mentioned = await upload_photo(api), await upload_photo(api, width=3)
    member = await api("POST", "/api/agents", ADA | in_cast | {"persona": only_mentioned["avatar"]})
    other = await api("POST", "/api/agents", ADA | only_mentioned)
    await api("POST", "/api/conversations", {"agent_ids": [member["id"]]})
    for character in member, other:
        await api("DELETE", f"/api/agents/{character['id']}")
    assert await is_stored(api, in_cast)
    assert not await is_stored(api, only_mentioned)


async def test_a_photo_is_deleted_with_the_last_conversation_that_uses_it(api):
    upload = await upload_photo(api)
    character = await api("POST", "/api/agents", ADA | upload)
    conversation = await api("POST", "/api/conversations", {"agent_ids": [character["id"]]})
    await api("DELETE", f"/api/agents/{character['id']}")
    await api("DELETE", f"/api/conversations/{conversation['id']}")
    assert not await is_stored(api, upload)


async def test_a_photo_uploaded_again_survives_the_deletion_of_its_first_character(api):
    first = await api("POST", "/api/agents", ADA | await upload_photo(api))
    upload = await upload_photo(api)
    await api("DELETE", f"/api/agents/{first['id']}")
    assert (await api("POST", "/api/agents", ADA | upload))["avatar"] == upload["avatar"]


async def test_only_unused_uploads_older_than_a_day_are_abandoned(stack, storage_settings):
    store = Store(Settings(**storage_settings))
    stack.push_async_callback(store.close)
    await store.open([])
    repository = CharacterRepository(store.database)
    images = [b"used", b"recent", b"expired", b"undated"]
    used, _, expired, undated = ids = [await repository.add_avatar(i) for i in images]
    await repository.add(Character(id="a", name="Ada", avatar=used))
    for id, uploaded_at in (expired, datetime.now(UTC) - timedelta(hours=25)), (undated, None):
        update = avatars.update().filter_by(id=id).values(uploaded_at=uploaded_at)
        await store.database.run(lambda db, update=update: db.execute(update))
    assert await repository.delete_abandoned_avatars() == 2
    assert [await repository.get_avatar(id) for id in ids] == [b"used", b"recent", None, None]
