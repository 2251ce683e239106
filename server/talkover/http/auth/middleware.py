"""Authentication and authorization middleware, with CORS, CSRF checks and security headers.

A route is restricted to the admin unless it names other roles.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler
from yarl import URL

from talkover.errors import RequestError
from talkover.http.auth.authentication import (
    COOKIE_PREFIX,
    Authenticator,
    Credential,
    Role,
    has_talkover_prefix,
)
from talkover.http.auth.rate_limits import RequestLimiter
from talkover.settings import Settings, is_loopback
from talkover.store import StoreError

CREDENTIAL = web.RequestKey("credential", Credential)
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; "
        "base-uri 'none'; form-action 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Vary": "Origin",
    "Cache-Control": "private, no-cache",
}
CORS_HEADERS = {
    "Access-Control-Allow-Headers": "Authorization, Content-Type, X-OpenAI-Agents-SDK",
    "Access-Control-Expose-Headers": "Location, Retry-After",
}

_PROXY_HEADER = re.compile(
    r"(?i)forwarded|via$|.*-forwarded-|.*(real|client|connecting)-ip$|cf-|tailscale-|ngrok-"
)
# A browser cannot set a WebSocket's headers, so it offers the token as a subprotocol.
_BEARER = re.compile(r"(?:(?i:bearer)[ .]|openai-insecure-api-key\.)\s*([^\s,]+)")


class AuthMiddleware:
    """Authenticates, rate limits and authorizes each request.

    `roles_by_handler` has the roles, besides the admin, that may use each route handler.
    """

    def __init__(
        self,
        settings: Settings,
        authenticator: Authenticator,
        roles_by_handler: Mapping[Any, Collection[Role]],
    ) -> None:
        self._settings = settings
        self._authenticator = authenticator
        self._roles_by_handler = roles_by_handler
        self._limiter = RequestLimiter(settings.requests_per_minute)

    @web.middleware
    async def authorize_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Set `request[CREDENTIAL]` and call `handler`, or raise a 401, 403 or 429."""
        is_allowed_origin = request.headers.get("Origin") in self._settings.allow_origin
        if is_allowed_origin and request.method == "OPTIONS":
            return web.Response(status=204)
        roles = self._roles_by_handler.get(request.match_info.handler, ())
        if "anyone" in roles:
            request[CREDENTIAL] = await self._authenticate_on_public_route(request)
            return await handler(request)
        credential = await self._authenticate(request, accepts_cookie=not is_allowed_origin)
        if credential.role == "anyone":
            raise create_unauthorized_error()
        if not is_allowed_origin and self._is_from_foreign_origin(request, credential):
            raise RequestError(
                403,
                "foreign_origin",
                "Another site may not ask this. See --allow-origin, or --public-url for a proxy.",
            )
        if credential.role == "admin" and is_allowed_origin:
            credential = Credential("caller")  # a third-party page must not read records
        if credential.owner:
            self._limiter.count_request(credential.owner)
        if not (credential.role in (*roles, "admin") or request.match_info.http_exception):
            raise RequestError(403, "forbidden", "This credential does not allow that.")
        request[CREDENTIAL] = credential
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        """Add the security headers to `response`, and CORS headers for an allowed origin."""
        response.headers.update(SECURITY_HEADERS)
        if (origin := request.headers.get("Origin", "")) in self._settings.allow_origin:
            response.headers.update(CORS_HEADERS | {"Access-Control-Allow-Origin": origin})

    async def _authenticate_on_public_route(self, request: web.Request) -> Credential:
        """Never fail, and skip the session lookup: the page must load without the database."""
        if "Origin" not in request.headers:
            with suppress(RequestError, StoreError):
                return await self._authenticate(request, accepts_cookie=False)
        return Credential("anyone")

    async def _authenticate(self, request: web.Request, accepts_cookie: bool) -> Credential:
        headers, is_local = request.headers, self._is_local(request)
        bearer = _BEARER.search(headers.get("Authorization", "")) or _BEARER.search(
            headers.get("Sec-WebSocket-Protocol", "")
        )
        # OpenAI's clients require a key. Locally any is accepted, except an invalid talkover token.
        accepts_any_key = is_local and "/v1/" in request.path
        if bearer and (not accepts_any_key or has_talkover_prefix(bearer[1])):
            return await self._authenticator.authenticate(bearer[1], request.remote)
        if is_local:
            return Credential("admin")
        cookies = get_session_cookies(request, self._authenticator) if accepts_cookie else {}
        for cookie in cookies.values():
            if credential := await self._authenticator.find_session(cookie):
                return credential
        return Credential("anyone")

    def _is_local(self, request: web.Request) -> bool:
        """Return whether `auth` is off and `request` came directly over loopback.

        The `Host` check prevents DNS rebinding. A proxy is detected by its headers, or by HTTP/1.0,
        which older versions of nginx use.
        """
        settings = self._settings
        if settings.auth or settings.public_url or request.version < HttpVersion11:
            return False
        hosts = (
            settings.host,
            request.remote,
            _parse_url(f"http://{request.headers.get('Host', '')}").host,
        )
        return all(map(is_loopback, hosts)) and not any(map(_PROXY_HEADER.match, request.headers))

    def _is_from_foreign_origin(self, request: web.Request, credential: Credential) -> bool:
        """CSRF check: return whether another site's page made `request`, which has our cookie.

        A proxy may rewrite `Host`, and browsers omit `Sec-Fetch-Site` over plain HTTP and on
        WebSockets, so the origin that signed in also counts as ours.
        """
        if (origin := request.headers.get("Origin")) is None:
            # An <audio> or <img> sends no Origin, and could trigger paid vendor requests.
            return is_cross_origin(request)
        if request.headers.get("Sec-Fetch-Site") == "same-origin" or origin == credential.origin:
            return False
        own_hosts = (
            request.headers.get("Host", "").lower(),
            _parse_url(str(self._settings.public_url)).host_port_subcomponent,
        )
        return origin.lower().partition("://")[2] not in filter(None, own_hosts)


def is_cross_origin(request: web.Request) -> bool:
    """Return whether the browser reports that a page of another origin made `request`."""
    return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")


def get_session_cookies(request: web.Request, authenticator: Authenticator) -> dict[str, str]:
    """Return this deployment's session cookies by name: the `Secure` one and the plain one."""
    return {
        name: value
        for name, value in request.cookies.items()
        if COOKIE_PREFIX in name and name in map(authenticator.get_cookie_name, (True, False))
    }


def create_unauthorized_error() -> RequestError:
    """Return the 401 error for a request that has no credential."""
    return RequestError(401, "unauthorized", "Sign in, or send `Authorization: Bearer TOKEN`.")


def _parse_url(text: str) -> URL:
    try:
        url = URL(text)
        return url if url.host and url.user is None else URL()
    except ValueError:
        return URL()
