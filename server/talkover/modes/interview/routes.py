"""Routes for interview scripts, and for the studies of their interviews."""

import asyncio
from collections.abc import Mapping
from typing import Literal, cast
from uuid import uuid4

from aiohttp import web
from pydantic import BaseModel, Field

from talkover.analysis.llm_selection import is_interactive_llm
from talkover.errors import RequestError
from talkover.http.endpoints import Router
from talkover.http.long_requests import cancel_on_disconnect, stream_body
from talkover.http.services import Services, get_services
from talkover.modes.interview import postings
from talkover.modes.interview.analysis.study import Study
from talkover.modes.interview.analysis.study_formats import StudyFormat
from talkover.modes.interview.repository import ScriptRepository
from talkover.modes.interview.script import DEFAULT_SCRIPT_ID, Script
from talkover.modes.interview.script_file import read_script
from talkover.modes.interview.study_export import (
    StudyRequest,
    connect_and_render_study,
    render_study,
)

MAX_POSTING_CHARS = 50_000
SCRIPT_BODY_OPTIONS = {
    "max_body_bytes": 400_000,
    "request_media_types": ["application/yaml"],
    "parse_body": read_script,
}

route = Router(tag="scripts")


class ListedScript(Script):
    """A script, with its number of interviews."""

    interviews: int


class ScriptFilter(BaseModel):
    """Selects the existing scripts or the deleted ones."""

    deleted: bool = Field(False, description="List the deleted scripts that still have a study")


class Posting(BaseModel):
    """The text of a job posting."""

    text: str = Field(max_length=MAX_POSTING_CHARS)


class StudyExportQuery(BaseModel):
    """The file format of an exported study."""

    format: Literal["csv", "markdown"] = "csv"


def get_script_repository(request: web.Request) -> ScriptRepository:
    """Return the script repository of the server that handles `request`."""
    return ScriptRepository(get_services(request).store.database)


@route("GET /api/scripts")
async def list_scripts(request: web.Request, query: ScriptFilter) -> list[ListedScript]:
    """List the scripts, newest first."""
    scripts = get_script_repository(request)
    rows = await (scripts.list_deleted() if query.deleted else scripts.list_all())
    return [ListedScript(**content, interviews=count) for content, count in rows]


@route("POST /api/scripts", status=201, **SCRIPT_BODY_OPTIONS)
async def create_script(request: web.Request, body: Script) -> Script:
    """Store a script, sent as JSON or YAML."""
    script = body.model_copy(update={"id": uuid4().hex})
    await get_script_repository(request).add(script)
    return script


@route(
    "POST /api/scripts/from-vacancy",
    status=201,
    max_body_bytes=8 * MAX_POSTING_CHARS,
    operation_id="script_from_vacancy",
)
async def create_script_from_posting(request: web.Request, body: Posting) -> Script:
    """Store a mock interview for a job posting."""
    script = await asyncio.to_thread(postings.generate_script, body.text)
    if is_interactive_llm(llm := get_services(request).analysis_runner.llm):
        script = await postings.reword_questions(script, llm)
    return await create_script(request, script)


@route("GET /api/scripts/{id}")
async def get_script(request: web.Request, id: str) -> Script:
    """Return the script `id`."""
    return await get_script_repository(request).get(id)


@route("PUT /api/scripts/{id}", **SCRIPT_BODY_OPTIONS)
async def update_script(request: web.Request, id: str, body: Script) -> Script:
    """Replace the script `id`. Interviews that have started keep the previous version."""
    script = body.model_copy(update={"id": (await get_script_repository(request).get(id)).id})
    await get_script_repository(request).replace(script)
    return script


@route("DELETE /api/scripts/{id}")
async def delete_script(request: web.Request, id: str) -> None:
    """Delete a script and revoke its invitations. Its interviews and their study stay."""
    if (await get_script_repository(request).get(id)).id == DEFAULT_SCRIPT_ID:
        raise RequestError(
            409, "default_script", "The default script can be edited, but not deleted."
        )
    await get_services(request).store.grants.revoke(script_id=id)
    await get_script_repository(request).delete(id)


@route("GET /api/scripts/{id}/study")
async def get_study(request: web.Request, id: str) -> Study:
    """Return every interview on the script `id`, by question, and their shared themes."""
    response = await _send_study(request, id, "json", {"Content-Type": "application/json"})
    return cast(Study, response)  # already serialized; the return type describes it in OpenAPI


@route("GET /api/scripts/{id}/study/export", response_media_types=["text/csv", "text/markdown"])
async def export_study(
    request: web.Request, id: str, query: StudyExportQuery
) -> web.StreamResponse:
    """Return the study of the script `id` as a file to download."""
    suffix = "csv" if query.format == "csv" else "md"
    headers = {
        "Content-Type": f"text/{query.format}; charset=utf-8",
        "Content-Disposition": f'attachment; filename="study-{id[:8]}.{suffix}"',
    }
    return await _send_study(request, id, query.format, headers)


async def _send_study(
    request: web.Request, id: str, format: StudyFormat, headers: Mapping[str, str]
) -> web.StreamResponse:
    body = await cancel_on_disconnect(request, _render_study(get_services(request), id, format))
    return await stream_body(request, body, headers)


async def _render_study(services: Services, id: str, format: StudyFormat) -> bytes:
    store, settings = services.store, services.settings
    scripts = ScriptRepository(store.database)
    deleted = await scripts.list_deleted(id)
    script = Script.model_validate(deleted[0][0]) if deleted else await scripts.get(id)
    study = StudyRequest(script, bool(deleted), settings.language, format)
    size = await scripts.measure_study(id)
    if size.is_small:
        return await render_study(store.database, study)
    database_location = store.file or str(settings.database_url)
    return await services.analysis_runner.process_pool.run_job(
        connect_and_render_study, database_location, study, version=size
    )
