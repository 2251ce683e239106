"""Route declarations, whose pydantic types both validate requests and generate the OpenAPI."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Self, TypeAliasType, get_args, get_origin, get_type_hints

from aiohttp import web
from pydantic import BaseModel, TypeAdapter

from talkover.errors import RequestError
from talkover.http.auth.authentication import Role

ANYONE: Sequence[Role] = ("anyone",)
CALLERS: Sequence[Role] = ("caller", "participant")
JSON_PARTS = "body", "query", "return"

type ModelExtender = Callable[[type[BaseModel]], type[BaseModel]]


@dataclass(frozen=True, eq=False)
class Endpoint:
    """One route. `function` takes the request, the path parameters, and a `body` or `query`."""

    method: str
    path: str
    function: Callable[..., Awaitable[Any]]
    hints: dict[str, Any]
    """The types of `body`, `query` and `return`, for those that are JSON."""
    tag: str
    operation_id: str
    allow: Sequence[Role] = ()
    """The roles that have access, besides the admin."""
    closes_connection: bool = False
    """Whether the connection is closed afterwards, so that the next call may use another worker."""
    status: int = 200
    max_body_bytes: int = 65_536
    """The maximum size of the body in bytes. A browser's SDP offer has about 3,000."""
    request_media_types: Sequence[str] = ()
    """The request's media types, other than JSON."""
    response_media_types: Sequence[str] = ()
    """The response's media types, other than JSON."""
    parse_body: Callable[[bytes], Any] | None = None
    """Replaces JSON validation of the body. It runs in a thread."""

    def get_adapter(self, part: str) -> TypeAdapter[Any] | None:
        """Return the type adapter for `part`, one of `JSON_PARTS`, or None if it is not JSON."""
        return _create_adapter(self.hints[part]) if part in self.hints else None

    def extend_models(self, extend_model: ModelExtender) -> Self:
        """Return a copy whose request and response models have passed through `extend_model`."""
        hints = {part: _extend_hint(hint, extend_model) for part, hint in self.hints.items()}
        return replace(self, hints=hints)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        """Validate `request`, call `function`, and return its result as a response."""
        arguments: dict[str, Any] = dict(request.match_info)
        request = request.clone(client_max_size=self.max_body_bytes)
        try:
            if body := self.get_adapter("body"):
                data, parse = await request.read(), self.parse_body
                arguments["body"] = (
                    await asyncio.to_thread(parse, data) if parse else body.validate_json(data)
                )
            if query := self.get_adapter("query"):
                arguments["query"] = query.validate_python(dict(request.query))
            result = await self.function(request, **arguments)
        except web.HTTPRequestEntityTooLarge:
            raise RequestError(
                413, "too_large", f"The request is over {self.max_body_bytes:,} bytes."
            ) from None
        except OSError as error:
            if error is not request.content.exception():
                raise
            raise RequestError(
                400, "bad_request", "The connection closed during the body."
            ) from None
        if isinstance(result, web.StreamResponse):
            return result
        if result is None:
            return web.Response(status=204)
        content = _create_adapter(self.hints["return"]).dump_json(result)
        response = web.Response(body=content, status=self.status, content_type="application/json")
        if self.closes_connection:
            response.force_close()
        return response


@dataclass
class Router:
    """A decorator that collects `endpoints`. The OpenAPI `tag` defaults to the module's name."""

    tag: str | None = None
    endpoints: list[Endpoint] = field(default_factory=list)

    def __call__[F: Callable[..., Awaitable[Any]]](
        self, route: str, **options: Any
    ) -> Callable[[F], F]:
        """Declare a handler for `route`, as in "GET /path". `options` are fields of `Endpoint`."""

        def add_endpoint(function: F) -> F:
            hints = {k: v for k, v in get_type_hints(function).items() if k in JSON_PARTS}
            if hints["return"] in (web.StreamResponse, type(None)):
                del hints["return"]
            method, path = route.split()
            defaults: dict[str, Any] = {
                "tag": self.tag or function.__module__.rpartition(".")[2],
                "operation_id": function.__name__,
            }
            self.endpoints.append(Endpoint(method, path, function, hints, **defaults | options))
            return function

        return add_endpoint


@cache
def _create_adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)


def _extend_hint(hint: Any, extend_model: ModelExtender) -> Any:
    if isinstance(hint, TypeAliasType):
        return _extend_hint(hint.__value__, extend_model)
    if get_origin(hint) is Annotated:
        inner_hint, *metadata = get_args(hint)
        return Annotated[_extend_hint(inner_hint, extend_model), *metadata]
    return extend_model(hint) if isinstance(hint, type) and issubclass(hint, BaseModel) else hint
