"""Routes for stored conversations: search, records, recordings, exports and analyses."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal, Self

from aiohttp import web
from pydantic import BaseModel, Field, StringConstraints, model_validator

from talkover.analysis import Analysis
from talkover.chat.items import Message
from talkover.errors import RequestError
from talkover.http import exports
from talkover.http.endpoints import Router
from talkover.http.long_requests import cancel_on_disconnect
from talkover.http.records import ConversationRecord, create_record
from talkover.http.services import Services, get_services
from talkover.modes.registry import Setup
from talkover.store import StoreError
from talkover.store.conversations import Conversation

AUDIO_CHUNK_BYTES = 1 << 20
MAX_TIMESTAMP_MS = 24 * 3_600_000
TEXT_FORMATS = {
    "markdown": (exports.format_markdown, "md", "text/markdown"),
    "json": (exports.format_json, "json", "application/json"),
    "vtt": (exports.format_vtt, "vtt", "text/vtt"),
}

route = Router()


class SearchQuery(BaseModel):
    """Full-text search and pagination parameters."""

    q: str = Field("", max_length=200, description="Words that must all occur")
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(20, ge=1, le=100)


class ConversationSummary(BaseModel):
    """A conversation in a list, without its transcript."""

    id: str
    mode: str
    topic: str
    speakers: list[str]
    started_at: datetime
    ended_at: datetime | None
    duration_ms: int
    message_count: int
    preview: str


class ConversationPage(BaseModel):
    """One page of search results, and the total number of matches."""

    total: int
    conversations: list[ConversationSummary]


class ImportedMessage(BaseModel):
    """A message of an imported transcript."""

    speaker: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40)]
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    start_ms: int = Field(0, ge=0, le=MAX_TIMESTAMP_MS)
    end_ms: int = Field(0, ge=0, le=MAX_TIMESTAMP_MS)
    interrupted: bool = False

    @model_validator(mode="after")
    def _clamp_end_time(self) -> Self:
        self.end_ms = max(self.start_ms, self.end_ms)
        return self


class NewConversation(Setup):
    """The setup of a new conversation, and optionally its transcript."""

    messages: list[ImportedMessage] = Field(
        [], max_length=10_000, description="A transcript to start from"
    )


class ExportQuery(BaseModel):
    """The file format of an export."""

    format: Literal["markdown", "json", "vtt", "audio"] = "markdown"


@route("GET /api/conversations")
async def list_conversations(request: web.Request, query: SearchQuery) -> ConversationPage:
    """List the conversations that match `q`, newest first."""
    total, rows = await get_services(request).store.conversations.find_page(
        query.q, query.offset, query.limit
    )
    summaries = [
        ConversationSummary(
            **row, speakers=[c["name"] for c in row["cast"]], duration_ms=row["end_ms"] or 0
        )
        for row in rows
    ]
    return ConversationPage(total=total, conversations=summaries)


@route("POST /api/conversations", status=201, max_body_bytes=2_000_000)
async def create_conversation(request: web.Request, body: NewConversation) -> ConversationRecord:
    """Create a conversation for a later call, or import a transcript for analysis."""
    messages = [Message(**dict(message), id=id) for id, message in enumerate(body.messages, 1)]
    services = get_services(request)
    conversation = replace(await services.modes.create_conversation(body), messages=messages)
    await services.store.conversations.add(conversation)
    return create_record(services.modes, conversation, is_recorded=False)


@route("GET /api/conversations/{id}")
async def get_conversation(request: web.Request, id: str) -> ConversationRecord:
    """Return the conversation `id`, even during a call."""
    services = get_services(request)
    conversation = await services.get_conversation(id)
    return create_record(services.modes, conversation, await _has_recording(services, conversation))


@route("DELETE /api/conversations/{id}")
async def delete_conversation(request: web.Request, id: str) -> None:
    """Delete the conversation `id` with its audio and analysis, and end its active call."""
    services = get_services(request)
    await services.get_conversation(id)
    async with services.call_manager.take_over(id, "deleted"):
        await services.analysis_runner.cancel(id)
        await services.store.delete(id)
    await services.store.scrub()


@route(
    "GET /api/conversations/{id}/recording",
    response_media_types=["audio/ogg"],
    operation_id="recording",
)
async def get_recording(request: web.Request, id: str) -> web.StreamResponse:
    """Return Ogg Opus, aligned with the transcript: the caller left, the agents right."""
    return await _stream_recording(request, id, {})


@route(
    "GET /api/conversations/{id}/export",
    response_media_types=[*(f[2] for f in TEXT_FORMATS.values()), "audio/ogg"],
    operation_id="export",
)
async def export_conversation(
    request: web.Request, id: str, query: ExportQuery
) -> web.StreamResponse:
    """Return the conversation `id` as a file to download."""
    record = await get_conversation(request, id)
    suffix = "ogg" if query.format == "audio" else TEXT_FORMATS[query.format][1]
    headers = {"Content-Disposition": f'attachment; filename="talkover-{record.id[:8]}.{suffix}"'}
    if query.format == "audio":
        return await _stream_recording(request, id, headers)
    format_record, _, media_type = TEXT_FORMATS[query.format]
    return web.Response(
        text=await asyncio.to_thread(format_record, record),
        content_type=media_type,
        headers=headers,
    )


@route("GET /api/conversations/{id}/analysis")
async def get_analysis(request: web.Request, id: str) -> Analysis:
    """Return the analysis, and start it if needed. Poll until `status` is `done` or `failed`."""
    services = get_services(request)
    analysis = services.analysis_runner.get_analysis(await services.get_conversation(id))
    return await cancel_on_disconnect(request, analysis)


@route("POST /api/conversations/{id}/analysis", status=202)
async def retry_analysis(request: web.Request, id: str) -> Analysis:
    """Analyze the conversation `id` again."""
    services = get_services(request)
    analysis = services.analysis_runner.get_analysis(
        await services.get_conversation(id), force=True
    )
    return await cancel_on_disconnect(request, analysis)


async def _has_recording(services: Services, conversation: Conversation) -> bool:
    with suppress(StoreError):  # the transcript is served even if the blob storage is down
        return (
            await services.store.recordings.get_size(
                conversation.id, conversation.recording_location
            )
            > 0
        )
    return False


async def _stream_recording(
    request: web.Request, id: str, headers: dict[str, str]
) -> web.StreamResponse:
    recordings = get_services(request).store.recordings
    location = (await get_services(request).get_conversation(id)).recording_location
    if not (size := await recordings.get_size(id, location)):
        raise RequestError(404, "not_recorded", "That conversation was not recorded.")
    start, end = 0, 0
    with suppress(ValueError):
        start, end, _ = request.http_range.indices(size)
    if start >= end:
        raise RequestError(416, "bad_range", f"The recording has {size} bytes.")
    response = web.StreamResponse(headers=headers | {"Accept-Ranges": "bytes"})
    response.content_type, response.content_length = "audio/ogg", end - start
    if "Range" in request.headers:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    await response.prepare(request)
    try:
        for offset in range(start, end, AUDIO_CHUNK_BYTES):
            await response.write(
                await recordings.read(id, offset, min(end, offset + AUDIO_CHUNK_BYTES), location)
            )
    except ConnectionError, StoreError:  # a player disconnects when it seeks
        response.force_close()
    return response
