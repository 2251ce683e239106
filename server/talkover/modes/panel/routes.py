"""Routes for characters, their avatars, and the default casts."""

import asyncio
from collections.abc import Awaitable
from uuid import uuid4

from aiohttp import web
from pydantic import BaseModel, Field

from talkover.errors import InvalidInputError, RequestError
from talkover.http.endpoints import Router
from talkover.http.services import Services, get_services
from talkover.modes.panel.avatars import ImageTooLargeError, create_avatar
from talkover.modes.panel.casts import load_default_casts
from talkover.modes.panel.characters import BUILT_IN_AVATARS, Character, Traits
from talkover.modes.panel.repository import CharacterRepository, UnknownAvatarError

MAX_UPLOAD_BYTES = 20_000_000

route = Router(tag="characters")


class UploadedAvatar(BaseModel):
    """The ID and URL of a stored image."""

    avatar: str = Field(description="For a character's `avatar`")
    url: str = Field(description="Relative to the page")


class ListedCast(BaseModel):
    """A default cast, and a topic for it."""

    title: str
    topic: str
    agent_ids: list[str]


@route("GET /api/agents")
async def list_agents(request: web.Request) -> list[Character]:
    """List every character. One without a voice is assigned an unused one on each panel."""
    return await _get_repository(request).list_all()


@route("POST /api/agents", status=201)
async def create_agent(request: web.Request, body: Traits) -> Character:
    """Create a character."""
    character = await _create_character(get_services(request), body, uuid4().hex)
    await _save_character(_get_repository(request).add(character))
    return character


@route(
    "POST /api/agents/upload-avatar",
    max_body_bytes=MAX_UPLOAD_BYTES,
    request_media_types=["image/*", "multipart/form-data"],
)
async def upload_avatar(request: web.Request) -> UploadedAvatar:
    """Store an image, sent as the body or as a form's file."""
    services = get_services(request)
    try:
        image = await services.analysis_runner.process_pool.run_job(
            create_avatar, await _read_upload(request)
        )
    except ImageTooLargeError as error:
        raise RequestError(413, "too_large", str(error)) from error
    except InvalidInputError as error:
        raise RequestError(400, "not_an_image", str(error)) from error
    id = await _get_repository(request).add_avatar(image)
    return UploadedAvatar(avatar=id, url=f"api/avatars/{id}")


@route("PUT /api/agents/{id}")
async def update_agent(request: web.Request, id: str, body: Traits) -> Character:
    """Replace the character `id`. Past conversations keep the previous version."""
    character = await _create_character(get_services(request), body, id)
    _check_found(await _save_character(_get_repository(request).replace(character)))
    return character


@route("DELETE /api/agents/{id}")
async def delete_agent(request: web.Request, id: str) -> None:
    """Delete the character `id`, and its avatar once unused. Past conversations keep both."""
    _check_found(await _get_repository(request).delete(id))
    await get_services(request).store.scrub()


@route("GET /api/avatars/{id}", response_media_types=["image/webp"], operation_id="avatar")
async def get_avatar(request: web.Request, id: str) -> web.StreamResponse:
    """Return the uploaded image `id`."""
    if image := await _get_repository(request).get_avatar(id):
        return web.Response(body=image, content_type="image/webp")
    raise RequestError(404, "not_found", "There is no picture with that id.")


@route("GET /api/casts")
async def list_casts(request: web.Request) -> list[ListedCast]:
    """List the default casts, without the characters that have been deleted."""
    ids = {character.id for character in await _get_repository(request).list_all()}
    return [
        ListedCast(title=cast.title, topic=cast.topic, agent_ids=agent_ids)
        for cast in load_default_casts()
        if (agent_ids := [character.id for character in cast.characters if character.id in ids])
    ]


def _get_repository(request: web.Request) -> CharacterRepository:
    return CharacterRepository(get_services(request).store.database)


async def _create_character(services: Services, traits: Traits, id: str) -> Character:
    if traits.voice is not None:
        await services.voices.check_voice(traits.voice)
    avatar = traits.avatar or BUILT_IN_AVATARS[sum(traits.name.encode()) % len(BUILT_IN_AVATARS)]
    return Character(**dict(traits) | {"id": id, "avatar": avatar})


async def _save_character[T](write: Awaitable[T]) -> T:
    try:
        return await write
    except UnknownAvatarError as error:
        advice = f"Use one of {', '.join(BUILT_IN_AVATARS)}, or an upload's `avatar`."
        raise RequestError(400, "unknown_avatar", f"There is no such avatar. {advice}") from error


def _check_found(row_count: int) -> None:
    if not row_count:
        raise RequestError(404, "not_found", "There is no character with that id.")


async def _read_upload(request: web.Request) -> bytes:
    if request.content_type != "multipart/form-data":
        return await request.read()
    try:
        files = [
            part for part in (await request.post()).values() if isinstance(part, web.FileField)
        ]
    except (ValueError, AssertionError, RuntimeError) as error:
        raise RequestError(400, "bad_request", "The form is malformed.") from error
    return await asyncio.to_thread(files[0].file.read) if files else b""
