"""Builds the aiohttp application: the HTTP API, the modes' routes and the web client."""

from typing import Any

from aiohttp import web

from talkover.http import errors
from talkover.http.auth import middleware
from talkover.http.endpoints import ANYONE
from talkover.http.openapi import create_openapi_document
from talkover.http.routes import calls, conversations, pages, realtime, status, tokens, twilio
from talkover.http.services import SERVICES, Services

CORE_ENDPOINTS = [
    endpoint
    for module in (status, calls, conversations, tokens, realtime, twilio)
    for endpoint in module.route.endpoints
]


def create_application(services: Services) -> web.Application:
    """Return the application for `services`, with the routes and fields of its modes."""
    api_endpoints = [
        endpoint.extend_models(services.modes.extend_model)
        for endpoint in (*CORE_ENDPOINTS, *services.modes.endpoints)
    ]
    endpoints = [*api_endpoints, *pages.route.endpoints]
    roles: dict[Any, Any] = {endpoint.handle: endpoint.allow for endpoint in endpoints}
    guard = middleware.AuthMiddleware(services.settings, services.authenticator, roles)
    app = web.Application(
        middlewares=[errors.handle_errors, pages.show_sign_in_form, guard.authorize_request]
    )
    app.on_response_prepare.append(guard.add_headers)
    app[SERVICES], app[pages.OPENAPI] = services, create_openapi_document(api_endpoints)
    app.add_routes(web.route(e.method, e.path, e.handle) for e in endpoints)
    client_routes = app.router.add_static("/client", pages.CLIENT_DIRECTORY)
    roles |= {route.handler: ANYONE for route in client_routes}
    return app
