"""Authentication: maps a bearer token or a session cookie to a role and its restrictions."""

import asyncio
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

import jwt
from pydantic import BaseModel, Field, ValidationError

from talkover.errors import RequestError
from talkover.http.auth.admin_tokens import TOKEN_BYTES, AdminTokens, hash_token
from talkover.http.auth.rate_limits import FailureLimiter
from talkover.settings import Settings
from talkover.store.grants import SESSION_PREFIX, Grants

Role = Literal["anyone", "participant", "caller", "realtime", "admin"]
INVITATION_PREFIX, CLIENT_SECRET_PREFIX = "inv_", "ek_"
CALL_AUDIENCE = "talkover"
CALLER_RESUME_AUDIENCE, PARTICIPANT_RESUME_AUDIENCE = "talkover-resume", "talkover-participant"
MAX_TOKEN_LIFETIME_S = 25 * 3600
RESUME_GRACE_S = 600  # added to `max_call_minutes`
SESSION_LIFETIME_S = 14 * 24 * 3600
COOKIE_PREFIX = "talkover_session_"
THROTTLE_DELAY_S = 2

_HIGH_ENTROPY_TOKEN = re.compile(f"[0-9a-f]{{{2 * TOKEN_BYTES},}}")


@dataclass(frozen=True)
class Credential:
    """The result of authentication: a `role`, and the restrictions on its calls."""

    role: Role
    owner: str | None = None
    """The key under which its conversations, call limit and rate limit are counted."""
    setup: Mapping[str, Any] = field(default_factory=dict)
    """Call request fields that override the caller's."""
    session: Mapping[str, Any] = field(default_factory=dict)
    """The session configuration of a Realtime client secret."""
    record: bool | None = None
    """The operator's recording choice for a Realtime client secret."""
    token: str = field(default="", repr=False)
    """The bearer token or the cookie's value, for `Authenticator.revalidate`."""
    expires_at: float | None = None
    is_shared: bool = False
    """Whether different people can have the same `owner`. They resume by resume token only."""
    is_resume_token: bool = False
    is_cookie: bool = False
    origin: str | None = None
    """For a cookie, the `Origin` header of the request that signed in."""


class _Claims(BaseModel):
    exp: float
    sub: str = Field("", max_length=300, pattern=r"^[^\x00]*$")
    jti: str = ""
    setup: dict[str, Any] = {}


class Authenticator:
    """Issues and verifies tokens and session cookies, with the keys stored in `grants`."""

    def __init__(self, settings: Settings, grants: Grants) -> None:
        self._settings = settings
        self._grants = grants
        self._admin_tokens = AdminTokens(settings, grants)
        self._failures = FailureLimiter()
        self._admin_hashes: set[str] = set()
        self._server_key = ""
        """Generated and never shared, unlike `token_secret`."""
        self._call_key = ""

    async def open(self) -> None:
        """Create the signing key and the admin token if they are missing, and load them."""
        await self._grants.save_secret("signing", secrets.token_hex(32))
        await self._admin_tokens.load_or_generate()
        await self.reload()

    def format_sign_in_help(self, url: str) -> str:
        """Return the start-up banner's instruction for the server at `url`, which may be empty."""
        return self._admin_tokens.format_sign_in_help(url)

    async def reload(self) -> None:
        """Load the signing key and the admin token hashes, which another node may have changed."""
        stored, shared_secret = await self._grants.get_secrets(), self._settings.token_secret
        self._admin_hashes = self._admin_tokens.get_valid_hashes(stored)
        self._server_key = stored["signing"]
        self._call_key = shared_secret.get_secret_value() if shared_secret else self._server_key

    async def authenticate(self, token: str, address: str | None) -> Credential:
        """Return the credential for a bearer `token` sent from `address`, or raise 401 or 429."""
        self._check_open()
        if credential := await self._find_restricted_credential(token):
            return credential
        await self._check_admin_token(token, address)
        return Credential("admin", token=token)

    async def revalidate(self, credential: Credential) -> None:
        """Raise a 401 if `credential` has expired or been revoked since it was authenticated."""
        if not (token := credential.token):
            return
        if credential.is_cookie:
            is_valid = await self.find_session(token) is not None
        elif credential.role == "admin":
            is_valid = hash_token(token) in self._admin_hashes
        else:
            is_valid = await self._find_restricted_credential(token) is not None
        if not is_valid:
            raise _create_bad_token_error()

    def create_call_token(self, expires_at: float, owner: str, setup: Mapping[str, Any]) -> str:
        """Return a caller's JWT with subject `owner`, valid until the Unix time `expires_at`.

        `setup` has the call request fields that the token fixes.
        """
        return _encode_jwt(self._call_key, CALL_AUDIENCE, expires_at, owner, setup)

    def create_resume_token(self, credential: Credential, conversation_id: str) -> str | None:
        """Return a call resumption token for `conversation_id`, or None if the role has none.

        If `credential` is a resume token, it is returned unchanged, so its lifetime is never
        extended.
        """
        if credential.is_resume_token:
            return credential.token
        if credential.role == "participant" and credential.expires_at:
            key, audience = self._server_key, PARTICIPANT_RESUME_AUDIENCE
            subject = ""  # the holder can decode a JWT, and `owner` is the invitation token
            expires_at = credential.expires_at + 1  # `exp` is rounded down
        elif credential.role == "caller" and credential.owner:
            key, audience, subject = self._call_key, CALLER_RESUME_AUDIENCE, credential.owner
            expires_at = time.time() + 60 * self._settings.max_call_minutes + RESUME_GRACE_S
        else:
            return None
        setup = {**credential.setup, "conversation_id": conversation_id}
        return _encode_jwt(key, audience, expires_at, subject, setup)

    def get_cookie_name(self, secure: bool) -> str:
        """Return a name that is unique to this deployment and scheme.

        Browsers share cookies between ports, and do not let HTTP overwrite a `Secure` cookie.
        """
        self._check_open()
        return f"{'__Host-' if secure else ''}{COOKIE_PREFIX}{self._sign('cookie')[:12]}"

    async def create_session(self, token: str, address: str | None, origin: str | None) -> str:
        """Check the admin `token`, and return the value of a new session cookie."""
        self._check_open()
        await self.reload()  # another node may have just added the token
        await self._check_admin_token(token, address)
        cookie = secrets.token_hex(32)
        content = {"admin_token": self._sign(hash_token(token)), "origin": origin}
        await self._grants.add(
            _get_session_id(cookie), timedelta(seconds=SESSION_LIFETIME_S), content=content
        )
        return cookie

    async def find_session(self, cookie: str) -> Credential | None:
        """Return the credential for the session `cookie`, or None if it is invalid.

        A session is valid only while the admin token that created it is.
        """
        for grant in await self._grants.find_valid(id=_get_session_id(cookie)):
            await self.reload()
            if grant.content["admin_token"] in map(self._sign, self._admin_hashes):
                origin = grant.content["origin"]
                return Credential("admin", token=cookie, is_cookie=True, origin=origin)
        return None

    async def delete_session(self, cookie: str) -> None:
        """Invalidate the session `cookie` on every node."""
        await self._grants.revoke(id=_get_session_id(cookie))

    def _check_open(self) -> None:
        if not self._server_key:
            raise RequestError(503, "not_ready", "The server is starting. Try again in a moment.")

    def _sign(self, text: str) -> str:
        return hmac.new(self._server_key.encode(), text.encode(), "sha256").hexdigest()

    async def _check_admin_token(self, token: str, address: str | None) -> None:
        """Compare `token` with the admin tokens, the only credentials that a person may choose.

        From a throttled address a guessable token is not compared at all. A high-entropy one is
        only delayed, so that an attacker behind the same proxy cannot lock the admin out.
        """
        if not self._failures.is_throttled(address):
            # No await between the check and the count, or parallel guesses would all pass.
            if hash_token(token) in self._admin_hashes:
                return
            self._failures.count_failure(address)
            raise _create_bad_token_error()
        if _HIGH_ENTROPY_TOKEN.fullmatch(token):
            await asyncio.sleep(THROTTLE_DELAY_S)
            if hash_token(token) in self._admin_hashes:
                return
        raise RequestError(
            429, "too_fast", "Too many wrong tokens were sent. Try again in a minute."
        )

    async def _find_restricted_credential(self, token: str) -> Credential | None:
        if not token.isascii():
            return None
        if token.startswith(INVITATION_PREFIX):
            return await self._find_participant(token, invitation_id=token)
        if token.startswith(CLIENT_SECRET_PREFIX):
            for grant in await self._grants.find_valid(id=token):
                session = dict(grant.content)
                record = session.pop("record", None)
                return Credential("realtime", hash_token(token), {}, session, record, token)
        if claims := _decode_jwt(token, self._server_key, PARTICIPANT_RESUME_AUDIENCE):
            conversation_id = claims.setup["conversation_id"]
            if not (invitation_id := await self._grants.get_owner(conversation_id)):
                return None  # the conversation has been deleted
            return await self._find_participant(token, invitation_id, conversation_id)
        if claims := _decode_jwt(token, self._call_key, CALLER_RESUME_AUDIENCE):
            return Credential("caller", claims.sub, claims.setup, token=token, is_resume_token=True)
        claims = _decode_jwt(token, self._call_key, CALL_AUDIENCE)
        if not claims or claims.exp > time.time() + MAX_TOKEN_LIFETIME_S:
            return None
        anonymous_owner = f"anonymous:{hash_token(token.rpartition('.')[0])}"
        owner = f"token:{claims.sub}" if claims.sub else anonymous_owner
        # Without `sub` or `jti`, tokens that are signed for different people can be identical.
        is_shared = not (claims.sub or claims.jti)
        return Credential("caller", owner, claims.setup, token=token, is_shared=is_shared)

    async def _find_participant(
        self, token: str, invitation_id: str, conversation_id: str | None = None
    ) -> Credential | None:
        for grant in await self._grants.find_valid(id=invitation_id):
            setup = {"mode": "interview", "script_id": grant.script_id, "trial": False}
            return Credential(
                "participant",
                grant.id,
                setup | ({"conversation_id": conversation_id} if conversation_id else {}),
                token=token,
                expires_at=grant.expires_at.timestamp(),
                is_shared=True,
                is_resume_token=conversation_id is not None,
            )
        return None


def has_talkover_prefix(token: str) -> bool:
    """Return whether `token` starts like an invitation, a client secret or a JWT."""
    return token.startswith((INVITATION_PREFIX, CLIENT_SECRET_PREFIX, "eyJ"))


def _create_bad_token_error() -> RequestError:
    return RequestError(401, "bad_token", "That token or link is wrong, expired or revoked.")


def _get_session_id(cookie: str) -> str:
    return SESSION_PREFIX + hash_token(cookie)[:56]


def _encode_jwt(
    key: str, audience: str, expires_at: float, subject: str, setup: Mapping[str, Any]
) -> str:
    claims = {"aud": audience, "exp": int(expires_at), "sub": subject, "setup": dict(setup)}
    return jwt.encode(claims, jwt.Key.load(key, "HS256"))


def _decode_jwt(token: str, key: str, audience: str) -> _Claims | None:
    try:
        claims = jwt.decode(token, jwt.Key.load(key, "HS256"), ["HS256"], audience=audience)
        return _Claims.model_validate(claims)
    except jwt.PyJWTError, ValidationError, UnicodeError:
        return None
