"""Routes for invitations: links that let a participant take one interview."""

from datetime import datetime, timedelta

from aiohttp import web
from pydantic import BaseModel, Field

from talkover.errors import RequestError
from talkover.http.auth.authentication import INVITATION_PREFIX
from talkover.http.auth.middleware import CREDENTIAL
from talkover.http.endpoints import Router
from talkover.http.services import get_services
from talkover.modes.interview.routes import get_script_repository
from talkover.store.grants import Grant

route = Router(tag="tokens")


class InvitationRequest(BaseModel):
    """The lifetime of a new invitation."""

    days: float = Field(14, gt=0, le=366, description="Until it expires")


class Invitation(BaseModel):
    """An invitation's token, and the link that contains it."""

    token: str
    url: str = Field(description="Relative to the page, unless `public_url` is set")
    expires_at: datetime


class InvitationDetails(BaseModel):
    """The script that an invitation is for."""

    id: str
    title: str
    consent: str
    question_count: int


@route("POST /api/scripts/{id}/invitations", status=201, operation_id="invite")
async def create_invitation(request: web.Request, id: str, body: InvitationRequest) -> Invitation:
    """Create a link with which people can take the interview `id`, and access nothing else."""
    script, lifetime = await get_script_repository(request).get(id), timedelta(days=body.days)
    grants = get_services(request).store.grants
    return _to_invitation(
        request, await grants.create(INVITATION_PREFIX, lifetime, script_id=script.id)
    )


@route("GET /api/scripts/{id}/invitations")
async def list_invitations(request: web.Request, id: str) -> list[Invitation]:
    """List the unexpired invitations to the script `id`."""
    script = await get_script_repository(request).get(id)
    grants = await get_services(request).store.grants.find_valid(script_id=script.id)
    return [_to_invitation(request, grant) for grant in sorted(grants, key=lambda g: g.expires_at)]


@route("DELETE /api/invitations/{token}")
async def revoke_invitation(request: web.Request, token: str) -> None:
    """Revoke the invitation `token`, and end the calls that were placed with it."""
    if not await get_services(request).store.grants.revoke(id=token):
        raise RequestError(404, "not_found", "There is no such invitation.")


@route("GET /api/invitation", allow=["participant"], operation_id="invited_to")
async def get_invitation_details(request: web.Request) -> InvitationDetails:
    """Return what a participant is shown before giving consent."""
    script_id = request[CREDENTIAL].setup.get("script_id", "")
    script = await get_script_repository(request).get(script_id)
    return InvitationDetails(
        id=script.id,
        title=script.title,
        consent=script.consent,
        question_count=len(script.questions),
    )


def _to_invitation(request: web.Request, grant: Grant) -> Invitation:
    public_url = get_services(request).settings.public_url
    page = f"{str(public_url).rstrip('/')}/" if public_url else ""
    return Invitation(token=grant.id, url=f"{page}#/join/{grant.id}", expires_at=grant.expires_at)
