"""Authentication routes: sign-in sessions and call tokens."""

import time
from datetime import UTC, datetime
from uuid import uuid4

from aiohttp import web
from pydantic import BaseModel, Field, ValidationError

from talkover.errors import RequestError
from talkover.http.auth.authentication import SESSION_LIFETIME_S
from talkover.http.auth.middleware import (
    create_unauthorized_error,
    get_session_cookies,
    is_cross_origin,
)
from talkover.http.endpoints import ANYONE, Router
from talkover.http.services import SERVICES, get_services
from talkover.modes.registry import Setup

route = Router()


class SignInRequest(BaseModel):
    """The credential that signs the admin in."""

    token: str = Field(min_length=1, description="The admin token")


class TokenRequest(Setup):
    """The restrictions of a new call token."""

    conversation_id: str | None = Field(
        None, max_length=32, description="The only conversation that it may resume"
    )
    subject: str | None = Field(
        None,
        max_length=200,
        pattern=r"^[^\x00]*$",
        description="Your user's ID. Limits apply to each subject",
    )
    expires_in: int = Field(300, ge=1, le=24 * 3600, description="Seconds")


class Token(BaseModel):
    """A call token, and its expiry time."""

    token: str
    expires_at: datetime


def _parse_sign_in(body: bytes) -> SignInRequest:
    """The body is this route's credential, so a malformed one is a 401 and not a 400."""
    try:
        return SignInRequest.model_validate_json(body)
    except ValidationError:
        raise create_unauthorized_error() from None


@route("POST /api/session", allow=ANYONE, parse_body=_parse_sign_in)
async def sign_in(request: web.Request, body: SignInRequest) -> web.StreamResponse:
    """Exchange the admin token for a session cookie."""
    services, origin = request.app[SERVICES], request.headers.get("Origin")
    authenticator, response = services.authenticator, web.Response(status=204)
    if is_cross_origin(request) or origin in ("null", *services.settings.allow_origin):
        raise RequestError(401, "foreign_origin", "Only talkover's own page may sign in.")
    cookie = await authenticator.create_session(body.token.strip(), request.remote, origin)
    secure = request.secure or (origin or "").startswith("https:")
    name = authenticator.get_cookie_name(secure)
    if previous_cookie := request.cookies.get(name):
        await authenticator.delete_session(previous_cookie)
    response.set_cookie(
        name, cookie, max_age=SESSION_LIFETIME_S, secure=secure, httponly=True, samesite="Strict"
    )
    return response


@route("DELETE /api/session")
async def sign_out(request: web.Request) -> web.StreamResponse:
    """End the session of each cookie in the request."""
    authenticator, response = request.app[SERVICES].authenticator, web.Response(status=204)
    for name, cookie in get_session_cookies(request, authenticator).items():
        await authenticator.delete_session(cookie)
        response.del_cookie(name, secure=name == authenticator.get_cookie_name(secure=True))
    return response


@route("POST /api/tokens", status=201)
async def create_token(request: web.Request, body: TokenRequest) -> Token:
    """Create a short-lived token that can only place calls, with the given fields fixed."""
    services, expires_at = get_services(request), time.time() + body.expires_in
    if body.conversation_id:
        await services.get_conversation(body.conversation_id)
    else:
        await services.modes.create_conversation(body)  # only to validate the setup
    setup = body.model_dump(exclude_defaults=True, exclude={"subject", "expires_in"})
    token = services.authenticator.create_call_token(expires_at, body.subject or uuid4().hex, setup)
    return Token(token=token, expires_at=datetime.fromtimestamp(int(expires_at), UTC))
