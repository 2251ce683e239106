"""Maps exceptions to HTTP error responses, all with the body `{error: {code, message}}`."""

import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from talkover.errors import EngineError, InvalidInputError, RequestError, format_validation_error
from talkover.store import StoreError

log = logging.getLogger(__name__)

HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "30"},
    503: {"Retry-After": "2"},
}


class ErrorDetail(BaseModel):
    """A stable `code` for programs, and a `message` for people."""

    code: str
    message: str


class ErrorResponse(BaseModel):
    """The body of every error response."""

    error: ErrorDetail


def to_request_error(error: Exception, request: web.Request) -> RequestError:
    """Return the `RequestError` to send for `error`. Store and unexpected errors are logged."""
    match error:
        case RequestError():
            return error
        case ValidationError():
            return RequestError(400, "bad_request", format_validation_error(error))
        case InvalidInputError():
            return RequestError(400, "bad_request", str(error))
        case EngineError():
            return RequestError(502, "engine_failed", str(error))
        case StoreError():  # its cause may name hosts and paths
            log.error("The store cannot be used: %s", error)
            return RequestError(
                503, "store_failed", "The store cannot be used. The server's log has the cause."
            )
        case HttpProcessingError():
            return RequestError(400, "bad_request", "The request's body is malformed.")
        case web.HTTPError():
            code = error.reason.lower().replace(" ", "_")
            return RequestError(
                error.status, code, f"{error.reason}: {request.method} {request.rel_url.raw_path}"
            )
    # Not the path, which may contain a token.
    log.error("%s %s failed", request.method, request.match_info.route.resource, exc_info=error)
    return RequestError(500, "internal_error", "The server failed. Its log has the cause.")


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Call `handler` with `request`, and turn any exception into a JSON error response."""
    try:
        return await handler(request)
    except Exception as error:
        request_error = to_request_error(error, request)
        allow_header = {
            k: v for k, v in (getattr(error, "headers", None) or {}).items() if k == "Allow"
        }
    body = ErrorResponse(
        error=ErrorDetail(code=request_error.code, message=str(request_error))
    ).model_dump()
    headers = allow_header | HEADERS_BY_STATUS.get(request_error.status, {})
    return web.json_response(body, status=request_error.status, headers=headers)
