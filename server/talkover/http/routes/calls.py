"""The routes that start a call on the native protocol, with its configuration and voices."""

import base64
import hmac
import time
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from talkover.calls.planning import CallRequest
from talkover.calls.voices import ListedVoice
from talkover.http.auth.authentication import Role
from talkover.http.auth.middleware import CREDENTIAL
from talkover.http.endpoints import CALLERS, Router
from talkover.http.errors import to_request_error
from talkover.http.services import SERVICES, get_services
from talkover.protocols.native import MAX_MESSAGE_BYTES, NativeAdapter, decode_message
from talkover.session.events import ErrorReported
from talkover.settings import Settings
from talkover.transports.base import receive_start_message
from talkover.transports.webrtc.transport import WebRTCTransport
from talkover.transports.websocket import WebSocketTransport

route = Router()


class Config(BaseModel):
    """The server settings that a client needs before it calls."""

    role: Role
    signed_in: bool = Field(description="Whether a session cookie authenticated the request")
    engines: dict[str, str]
    language: str
    record: bool = Field(description="Whether calls may be recorded")
    public_url: str | None
    ice_servers: list[dict[str, Any]]
    rules: dict[str, dict[str, Any]] = Field(description="Each rule's JSON schema")


class Offer(CallRequest):
    """A call request with a WebRTC offer."""

    sdp: str
    type: Literal["offer"]


class Start(CallRequest):
    """The first message on a call WebSocket."""

    type: Literal["call:start"]


class Answer(BaseModel):
    """The WebRTC answer, and the IDs of the new call."""

    sdp: str
    type: Literal["answer"] = "answer"
    call_id: str
    conversation_id: str
    resume_token: str | None = Field(description="Resumes this conversation, and no other")


@route("GET /api/config", allow=CALLERS)
async def config(request: web.Request) -> Config:
    """Return the settings that a client needs before it calls."""
    settings = request.app[SERVICES].settings
    fields = settings.rules.model_json_schema()["properties"]
    return Config(
        role=request[CREDENTIAL].role,
        signed_in=request[CREDENTIAL].is_cookie,
        engines=dict(request.app[SERVICES].engines),
        language=settings.language,
        record=settings.record,
        public_url=str(settings.public_url) if settings.public_url else None,
        ice_servers=_get_ice_servers(settings),
        rules={name: fields[name] | {"default": value} for name, value in settings.rules},
    )


@route("POST /api/calls", allow=CALLERS, closes_connection=True)
async def start_call(request: web.Request, body: Offer) -> Answer:
    """Answer a WebRTC offer."""
    services = get_services(request)
    plan = await services.plan_call(request[CREDENTIAL], body)
    transport = WebRTCTransport(body.sdp, services.settings)
    session = await services.call_manager.connect(NativeAdapter(transport), plan)
    return Answer(
        sdp=transport.answer,
        call_id=session.id,
        conversation_id=plan.conversation.id,
        resume_token=plan.resume_token,
    )


@route("GET /api/calls/socket", allow=CALLERS, status=101)
async def socket_call(request: web.Request) -> web.StreamResponse:
    """Run a call over a WebSocket, for networks that block WebRTC."""
    services = get_services(request)
    transport = WebSocketTransport(request, 2 * MAX_MESSAGE_BYTES, ("talkover",))
    adapter = NativeAdapter(transport, is_binary=True)
    try:
        start = await receive_start_message(
            transport,
            lambda data: services.modes.extend_model(Start).model_validate(decode_message(data)),
        )
        plan = await services.plan_call(request[CREDENTIAL], start)
        await services.call_manager.connect(adapter, plan, close_on_failure=False)
    except Exception as error:
        if not transport.is_accepted:
            raise
        if not isinstance(error, TimeoutError):
            refusal = to_request_error(error, request)
            adapter.send_event(ErrorReported(refusal.code, str(refusal)))
        await transport.close()
    return await transport.wait_until_closed()


@route("GET /api/voices", allow=["caller"])
async def voices(request: web.Request) -> list[ListedVoice]:
    """List the voices of the first TTS engine."""
    return await get_services(request).voices.list_voices()


@route("GET /api/voices/{id}/preview", allow=["caller"], response_media_types=["audio/wav"])
async def preview(request: web.Request, id: str) -> web.StreamResponse:
    """Return a sample sentence in the voice `id`."""
    return web.Response(
        body=await get_services(request).voices.get_preview(id), content_type="audio/wav"
    )


def _get_ice_servers(settings: Settings) -> list[dict[str, Any]]:
    """Return the STUN and TURN servers, with credentials for coturn's `use-auth-secret`."""
    servers: list[dict[str, Any]] = [{"urls": settings.stun_url}] if settings.stun_url else []
    if settings.turn_url and settings.turn_secret:
        username = f"{int(time.time() + 60 * settings.max_call_minutes + 60)}:talkover"
        signature = hmac.digest(
            settings.turn_secret.get_secret_value().encode(), username.encode(), "sha1"
        )
        servers.append(
            {
                "urls": settings.turn_url,
                "username": username,
                "credential": base64.b64encode(signature).decode(),
            }
        )
    return servers
