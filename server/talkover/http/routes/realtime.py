"""The routes of OpenAI's Realtime API."""

from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field, TypeAdapter

from talkover.calls.manager import CallPlan
from talkover.calls.planning import CallRequest
from talkover.errors import EngineError, InvalidInputError, RequestError
from talkover.http.auth.authentication import CLIENT_SECRET_PREFIX, Role
from talkover.http.auth.middleware import CREDENTIAL
from talkover.http.endpoints import Router
from talkover.http.errors import to_request_error
from talkover.http.services import get_services
from talkover.protocols.realtime.adapter import RealtimeAdapter
from talkover.protocols.realtime.config import SessionConfig
from talkover.protocols.realtime.items import create_id
from talkover.transports.base import Transport
from talkover.transports.webrtc.transport import WebRTCTransport
from talkover.transports.websocket import WebSocketTransport

MAX_EVENT_BYTES = 21 << 20  # 15 MiB of audio, as base64
MAX_REQUEST_BYTES = 1 << 20
REALTIME_CALLERS: tuple[Role, ...] = "caller", "realtime"

route = Router()


class Expiry(BaseModel):
    """The lifetime of a client secret."""

    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(600, ge=10, le=7200)


class SecretRequest(BaseModel):
    """The session configuration and the lifetime of a new client secret."""

    session: dict[str, Any] = {}
    expires_after: Expiry = Expiry()  # type: ignore[call-arg]
    record: bool | None = Field(
        None, description="True records the key's calls unless they decline; false forbids it"
    )


class ConnectionQuery(BaseModel):
    """The query parameters of a Realtime connection."""

    model: str = Field("talkover", description="Echoed in the session")
    record: bool | None = Field(None, description="Whether to record the audio; by default, no")


class Secret(BaseModel):
    """A client secret, with the session configuration that it starts."""

    value: str
    expires_at: int
    session: dict[str, Any]


@route("GET /v1/realtime", allow=REALTIME_CALLERS, status=101)
async def realtime_socket(request: web.Request, query: ConnectionQuery) -> web.StreamResponse:
    """Run a Realtime session over a WebSocket."""
    plan = await _plan_realtime_call(request, query)
    transport = WebSocketTransport(request, MAX_EVENT_BYTES, ("realtime",))
    adapter = await _create_adapter(request, query, transport, {})
    try:
        await get_services(request).call_manager.connect(adapter, plan)
    except Exception as error:
        if not transport.is_accepted:
            raise
        to_request_error(error, request)  # logs it
    return await transport.wait_until_closed()


@route(
    "POST /v1/realtime/calls",
    allow=REALTIME_CALLERS,
    status=201,
    max_body_bytes=MAX_REQUEST_BYTES,
    request_media_types=["application/sdp", "multipart/form-data"],
    response_media_types=["application/sdp"],
)
async def realtime_call(request: web.Request, query: ConnectionQuery) -> web.StreamResponse:
    """Answer a WebRTC offer for a Realtime session. A form may add a `session` to the offer."""
    plan, (offer, changes) = await _plan_realtime_call(request, query), await _read_offer(request)
    transport = WebRTCTransport(offer, get_services(request).settings, "oai-events")
    adapter = await _create_adapter(request, query, transport, changes)
    call = await get_services(request).call_manager.connect(adapter, plan)
    location = {"Location": f"{request.path}/{call.id}"}
    return web.Response(
        text=transport.answer, status=201, content_type="application/sdp", headers=location
    )


@route("POST /v1/realtime/client_secrets", max_body_bytes=MAX_REQUEST_BYTES)
async def client_secret(request: web.Request, body: SecretRequest) -> Secret:
    """Create a short-lived key for a browser, with its session's configuration."""
    session = SessionConfig(id=create_id("sess")).merge(body.session).model_dump()
    lifetime = timedelta(seconds=body.expires_after.seconds)
    content = body.session | {"record": body.record}
    grant = await get_services(request).store.grants.create(
        CLIENT_SECRET_PREFIX, lifetime, content=content
    )
    return Secret(value=grant.id, expires_at=int(grant.expires_at.timestamp()), session=session)


async def _plan_realtime_call(request: web.Request, query: ConnectionQuery) -> CallPlan:
    if request[CREDENTIAL].setup:
        raise RequestError(
            403, "forbidden", "A token that fixes its calls cannot give instructions."
        )
    if unknown := sorted(request.query.keys() - ConnectionQuery.model_fields.keys()):
        raise RequestError(400, "unsupported", f"The parameter {unknown[0]:.80} is not supported.")
    choices = {request[CREDENTIAL].record, query.record}
    record = True in choices and False not in choices
    return await get_services(request).plan_call(request[CREDENTIAL], CallRequest(record=record))


async def _create_adapter(
    request: web.Request,
    query: ConnectionQuery,
    transport: Transport,
    changes: dict[str, Any],
) -> RealtimeAdapter:
    config = SessionConfig(model=query.model[:200])
    config = config.merge(request[CREDENTIAL].session).merge(changes)
    voice_ids = []
    with suppress(EngineError):  # the call will report it, or fail over
        voice_ids = await get_services(request).voices.list_ids()
    return RealtimeAdapter(transport, config, voice_ids)


async def _read_offer(request: web.Request) -> tuple[str, dict[str, Any]]:
    try:
        if request.content_type != "multipart/form-data":
            return (await request.read()).decode(), {}
        parts = {
            name: part.file.read() if isinstance(part, web.FileField) else part
            for name, part in (await request.post()).items()
        }
        sdp = parts["sdp"] if isinstance(parts["sdp"], str) else bytes(parts["sdp"]).decode()
    except (ValueError, KeyError, AssertionError, RuntimeError, LookupError) as error:
        raise InvalidInputError(
            "Send the offer as application/sdp, or as a form's `sdp`."
        ) from error
    return sdp, TypeAdapter(dict[str, Any]).validate_json(parts.get("session", "{}"))
