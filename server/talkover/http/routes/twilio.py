"""Telephone calls through Twilio Media Streams: the voice webhook and the media stream."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import MultiDict
from pydantic import SkipValidation, field_validator
from yarl import URL

from talkover import languages
from talkover.calls.planning import CallRequest
from talkover.errors import RequestError, import_extra
from talkover.http.auth.authentication import Credential
from talkover.http.endpoints import ANYONE, Router
from talkover.http.errors import to_request_error
from talkover.http.services import SERVICES, get_services
from talkover.modes.registry import Setup
from talkover.protocols.twilio import MAX_MESSAGE_BYTES, StreamMessage, TwilioAdapter, add_greeting
from talkover.transports.base import receive_start_message
from talkover.transports.websocket import WebSocketTransport

log = logging.getLogger(__name__)

TICKET_PREFIX, TICKET_LIFETIME = "tw_", timedelta(minutes=10)

route = Router()


class PhoneNumberSetup(Setup):
    """The setup of a phone number's calls, from the query of its webhook URL."""

    record: bool = True

    @field_validator("agent_ids", mode="before", check_fields=False)  # a field of the panel mode
    @classmethod
    def _split_agent_ids(cls, ids: object) -> object:
        return ids.split(",") if isinstance(ids, str) else ids


type UnvalidatedSetup = SkipValidation[PhoneNumberSetup]
"""Described in the API as `PhoneNumberSetup`, and validated only after the signature check."""


@route(
    "POST /api/twilio/voice",
    allow=ANYONE,
    request_media_types=["application/x-www-form-urlencoded"],
    response_media_types=["text/xml"],
)
async def twilio_voice(request: web.Request, query: UnvalidatedSetup) -> web.StreamResponse:
    """Answer a Twilio number's voice webhook with TwiML. Twilio's signature authenticates it."""
    url, body = _get_public_url(request), b""
    with suppress(web.HTTPRequestEntityTooLarge, web.RequestPayloadError, HttpProcessingError):
        body = await request.read()  # an unreadable body fails the signature check
    form = MultiDict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    _check_signature(request, [url], form)
    services = get_services(request)
    query = services.modes.extend_model(PhoneNumberSetup).model_validate(query)
    conversation = await services.modes.create_conversation(query)
    twiml = import_extra("twilio", "twilio.twiml.voice_response").VoiceResponse()
    try:
        services.call_manager.check_capacity()
    except RequestError:
        twiml.reject(reason="busy")
    else:
        language = languages.load_language(services.settings.language)
        notices = [language.recorded] * (query.record and services.settings.record)
        if (consent_notice := services.get_consent_notice(conversation)) is not None:
            notices += [consent_notice, language.consent]
        if notices:
            twiml.say(" ".join(filter(None, notices)), language=language.code)
        ticket = await services.store.grants.create(
            TICKET_PREFIX, TICKET_LIFETIME, content=query.model_dump()
        )
        stream = URL(url).with_query(None).parent / "stream"
        twiml.connect().stream(url=str(stream).replace("http", "ws", 1)).parameter(
            "ticket", ticket.id
        )
    return web.Response(text=str(twiml), content_type="text/xml")


@route("GET /api/twilio/stream", allow=ANYONE, status=101)
async def twilio_stream(request: web.Request) -> web.StreamResponse:
    """Run a call's media stream. It needs Twilio's signature and the webhook's one-time ticket."""
    url = _get_public_url(request).replace("http", "ws", 1)
    _check_signature(request, [url, f"{url}/"], {})
    services, transport = get_services(request), WebSocketTransport(request, MAX_MESSAGE_BYTES)
    try:
        start = await receive_start_message(
            transport, lambda data: StreamMessage.model_validate_json(data).start
        )
        ticket = start.custom_parameters.get("ticket", "")
        grants = (
            await services.store.grants.find_valid(id=ticket)
            if ticket.startswith(TICKET_PREFIX)
            else []
        )
        if not (grants and await services.store.grants.revoke(id=ticket)):
            raise RequestError(401, "bad_token", "The stream's ticket is wrong, used or expired.")
        call_request = services.modes.extend_model(CallRequest).model_validate(grants[0].content)
        plan = await services.plan_call(Credential("caller"), call_request)
        plan = replace(plan, pipeline=add_greeting(plan.pipeline))
        await services.call_manager.connect(TwilioAdapter(transport, start.stream_sid), plan)
    except Exception as error:
        if not transport.is_accepted:
            raise
        cause = (
            "No `start` message arrived in time."
            if isinstance(error, TimeoutError)
            else to_request_error(error, request)
        )
        log.warning("A Twilio stream was refused: %s", cause)
        await transport.close()
    return await transport.wait_until_closed()


def _get_public_url(request: web.Request) -> str:
    """Return the exact URL that Twilio requested, which its signature covers."""
    base = request.app[SERVICES].settings.public_url
    origin = (
        URL(str(base)).origin()
        if base
        else f"{request.headers.get('X-Forwarded-Proto', request.scheme)}://{request.host}"
    )
    return f"{origin}{request.raw_path}"


def _check_signature(request: web.Request, urls: Iterable[str], form: Any) -> None:
    if not (secret := request.app[SERVICES].settings.twilio_auth_token):
        raise RequestError(
            401, "no_twilio", "Set TALKOVER_TWILIO_AUTH_TOKEN to take Twilio's calls."
        )
    validator = import_extra("twilio", "twilio.request_validator").RequestValidator(
        secret.get_secret_value()
    )
    signature = request.headers.get("X-Twilio-Signature", "")
    with suppress(ValueError, TypeError, AttributeError):  # a malformed URL
        if signature and any(validator.validate(url, form, signature) for url in urls):
            return
    raise RequestError(
        401, "bad_signature", "Twilio's signature is wrong. Check the token and --public-url."
    )
