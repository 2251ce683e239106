"""Routes for the web client's pages and the OpenAPI description."""

import asyncio
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from talkover.errors import RequestError
from talkover.http.endpoints import ANYONE, Router
from talkover.http.errors import HEADERS_BY_STATUS

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# The client is inside the package in a wheel, and at the repository root in a checkout.
CLIENT_DIRECTORY = (
    _PACKAGE_DIRECTORY / "client"
    if (_PACKAGE_DIRECTORY / "client").exists()
    else _PACKAGE_DIRECTORY.parents[1] / "client"
)
OPENAPI = web.AppKey("openapi", dict[str, Any])

route = Router()


@route("GET /", allow=ANYONE)
async def get_index_page(request: web.Request) -> web.StreamResponse:
    """Return the web client's entry page."""
    return web.FileResponse(CLIENT_DIRECTORY / "index.html")


@route("GET /docs")
async def get_docs_page(request: web.Request) -> web.StreamResponse:
    """Return the interactive API reference."""
    return web.FileResponse(CLIENT_DIRECTORY / "docs.html")


@route("GET /openapi.json")
async def get_openapi_document(request: web.Request) -> web.StreamResponse:
    """Return the OpenAPI description as JSON."""
    return web.json_response(request.app[OPENAPI])


@web.middleware
async def show_sign_in_form(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Send the index page, which has the sign-in form, as the body of a browser's 401 at /docs."""
    try:
        return await handler(request)
    except RequestError as error:
        is_docs = any(
            e.handle == request.match_info.handler
            for e in route.endpoints
            if e.function is get_docs_page
        )
        if not (
            error.status == 401 and is_docs and "text/html" in request.headers.get("Accept", "")
        ):
            raise
    body = await asyncio.to_thread((CLIENT_DIRECTORY / "index.html").read_bytes)
    return web.Response(
        body=body, status=401, headers=HEADERS_BY_STATUS[401], content_type="text/html"
    )
