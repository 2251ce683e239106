"""Authentication, authorization and rate limiting, for each kind of credential."""

import asyncio
import base64
import re
import ssl
import subprocess
import time
from datetime import timedelta

import aiohttp
import jwt
import msgpack
import pytest

from talkover.app import Server
from talkover.http.auth import authentication
from talkover.loadtest.caller import Caller, CallRefusedError, open_call
from talkover.settings import Settings
from talkover.store import Store
from talkover.transports.clock import FrameClock
from tests.services import run_daemon, wait_for_port
from tests.support import find_free_port, require_program, run_server_process, wait_until

ADMIN_TOKEN, TOKEN_SECRET = "a-long-admin-token", "s" * 32
PUBLIC_ROUTES = {"GET /", "GET /client", "GET /healthz", "GET /readyz"}
CALL_ROUTES = {"GET /api/config", "POST /api/calls", "GET /api/calls/socket"}
REALTIME_ROUTES = {"GET /v1/realtime", "POST /v1/realtime/calls"}
ALLOWED_ROUTES = {
    "anyone": PUBLIC_ROUTES,
    "participant": PUBLIC_ROUTES | CALL_ROUTES | {"GET /api/invitation"},
    "participant's resume token": PUBLIC_ROUTES | CALL_ROUTES | {"GET /api/invitation"},
    "caller": PUBLIC_ROUTES
    | CALL_ROUTES
    | REALTIME_ROUTES
    | {"GET /api/voices", "GET /api/voices/{id}/preview"},
    "caller with setup": PUBLIC_ROUTES
    | CALL_ROUTES
    | {"GET /api/voices", "GET /api/voices/{id}/preview"},
    "client secret": PUBLIC_ROUTES | REALTIME_ROUTES,
}
NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server { listen 127.0.0.1:%d; location / { proxy_pass %s; proxy_http_version %s; } }
}
"""


@pytest.fixture
async def admin(serve, client):
    return client(
        await serve(admin_token=ADMIN_TOKEN, token_secret=TOKEN_SECRET, calls_per_credential=2),
        ADMIN_TOKEN,
    )


async def create_invitation(admin):
    return (await admin("POST", "/api/scripts/onboarding/invitations", {}))["token"]


def sign_token(**claims):
    claims = {"aud": "talkover", "exp": time.time() + 60} | claims
    return jwt.encode(claims, jwt.Key.load(TOKEN_SECRET, "HS256"))


async def open_socket(api):
    return await api.http.ws_connect("/api/calls/socket")


async def start_call(socket, **fields):
    """Return the first event: `conversation:started` or `error`."""
    start = {"type": "call:start", "speech": False, "consent": True} | fields
    await socket.send_bytes(msgpack.packb(start))
    while (event := msgpack.unpackb(await socket.receive_bytes()))["type"] == "audio":
        pass
    return event


@pytest.fixture
def dial(admin, client):
    """Return a function that starts a call with a token, and hangs up after the first event."""

    async def dial(token, **fields):
        async with await open_socket(client(admin.url, token)) as socket:
            return await start_call(socket, **fields)

    return dial


@pytest.fixture
def start_nginx(stack, tmp_path):
    def start_nginx(url, http_version="1.1"):
        port = find_free_port()
        (tmp_path / "nginx.conf").write_text(NGINX_CONFIG % (port, url, http_version))
        stack.enter_context(
            run_daemon(require_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "log")
        )
        wait_for_port(port)
        return f"http://127.0.0.1:{port}"

    return start_nginx


async def get_statuses(server, http, **options):
    """Request every route in the router, and return each status by "METHOD PATH"."""
    statuses = {}
    for route in server.app.router.routes():
        template = route.resource.canonical
        path = re.sub(r"{\w+}", "x", template) + "/call.js" * (template == "/client")
        async with http.request(route.method, path, **options) as response:
            statuses[f"{route.method.replace('HEAD', 'GET')} {template}"] = response.status
    return statuses


@pytest.mark.parametrize("role", ALLOWED_ROUTES)
async def test_every_route_is_denied_unless_allowed(role, stack, client, tmp_path):
    server = Server(
        Settings(engines="scripted", port=0, data_dir=tmp_path, admin_token=ADMIN_TOKEN)
    )
    admin = client(await stack.enter_async_context(server.serving()), ADMIN_TOKEN)
    invitation = await create_invitation(admin)
    async with await open_socket(client(admin.url, invitation)) as socket:
        resume_token = (await start_call(socket))["resume_token"]
    tokens = {
        "participant": invitation,
        "participant's resume token": resume_token,
        "caller": (await admin("POST", "/api/tokens", {}))["token"],
        "caller with setup": (await admin("POST", "/api/tokens", {"mode": "assistant"}))["token"],
        "client secret": (await admin("POST", "/v1/realtime/client_secrets", {}))["value"],
    }
    statuses = await get_statuses(server, client(admin.url, tokens.get(role)).http)
    reached = {route for route, status in statuses.items() if status not in (401, 403)}
    assert reached == ALLOWED_ROUTES[role]


@pytest.mark.parametrize("http_version", ["1.0", "1.1"])
async def test_behind_nginx_every_route_but_the_page_and_health_checks_is_401(
    http_version, stack, client, start_nginx, tmp_path
):
    site = "https://shop.example"
    server = Server(Settings(engines="scripted", port=0, data_dir=tmp_path, allow_origin=site))
    url = start_nginx(await stack.enter_async_context(server.serving()), http_version)
    for options in (
        {},
        {"data": b"{"},
        {"headers": {"Origin": site}},
        {"headers": {"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}},
        {"headers": {"Origin": url, "Sec-Fetch-Site": "same-origin", "Accept": "text/html"}},
    ):
        statuses = await get_statuses(server, client(url).http, **options)
        assert statuses == {route: 200 if route in PUBLIC_ROUTES else 401 for route in statuses}


@pytest.mark.parametrize("fetch_metadata", [{"Sec-Fetch-Site": "same-origin"}, {}])
async def test_a_signed_in_browser_works_behind_nginx(admin, start_nginx, fetch_metadata):
    url = start_nginx(admin.url)
    own_page = {"Origin": url} | fetch_metadata
    async with aiohttp.ClientSession(url, cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        await http.post("/api/session", json={"token": ADMIN_TOKEN}, headers=own_page)
        for headers, expected in (
            (own_page, 201),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ):
            response = await http.post("/api/conversations", json={}, headers=headers)
            assert response.status == expected


async def test_an_unauthenticated_browser_at_docs_gets_the_sign_in_page(admin, client):
    response = await client(admin.url).http.get("/docs", headers={"Accept": "text/html"})
    assert (response.status, await response.read()) == (401, await admin("GET", "/"))
    assert b"docs.js" in await admin("GET", "/docs")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "other.example"}, 401),
        ({"Host": "localhost.other.example"}, 401),
        ({"Host": "other.example@localhost"}, 401),
        ({"X-Forwarded-For": "192.0.2.1"}, 401),
        ({"x-forwarded-proto": "https"}, 401),
        ({"Via": "1.1 proxy"}, 401),
        ({"CF-Connecting-IP": "192.0.2.1"}, 401),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_without_auth_only_a_direct_request_on_loopback_is_the_admin(api, headers, status):
    assert (await api.http.get("/api/conversations", headers=headers)).status == status


async def test_a_proxy_that_adds_no_header_is_detected_by_its_http_version(api):
    async with aiohttp.ClientSession(api.url, version=aiohttp.HttpVersion10) as http:
        assert (await http.get("/api/conversations")).status == 401


async def test_without_auth_an_allowed_site_gets_cors_and_no_records(serve, client):
    api, site = (
        client(await serve(allow_origin="https://shop.example")),
        {"Origin": "https://shop.example"},
    )
    assert (await api.http.options("/api/calls", headers=site)).headers[
        "Access-Control-Allow-Origin"
    ] == site["Origin"]
    assert (await api("GET", "/api/config", headers=site))["role"] == "caller"
    assert await api("GET", "/api/conversations", headers=site) == (403, "forbidden")


@pytest.mark.parametrize(
    ("claims", "key", "is_valid"),
    [
        ({"exp": 60}, TOKEN_SECRET, True),
        ({"exp": -60}, TOKEN_SECRET, False),
        ({"exp": 10**7}, TOKEN_SECRET, False),
        ({}, TOKEN_SECRET, False),
        ({"exp": 60, "aud": "talkover-participant"}, TOKEN_SECRET, False),
        ({"exp": 60}, "x" * 32, False),
        ({"exp": 60}, None, False),
        ({"exp": 60, "sub": "a\0"}, TOKEN_SECRET, False),
        ({"exp": float("inf")}, TOKEN_SECRET, False),
        ({"exp": float("nan")}, TOKEN_SECRET, False),
    ],
)
async def test_a_site_may_sign_its_own_short_lived_tokens(admin, client, claims, key, is_valid):
    claims = (
        {"aud": "talkover"}
        | claims
        | {name: time.time() + claims[name] for name in claims.keys() & {"exp"}}
    )
    token = jwt.encode(claims, key and jwt.Key.load(key, "HS256"), "HS256" if key else "none")
    assert (await client(admin.url, token)("GET", "/api/config") != (401, "bad_token")) == is_valid


async def test_a_call_token_enforces_its_setup_ownership_and_call_limit(admin):
    token_request = {"script_id": "onboarding", "subject": "ada"}
    token, other = [
        (await admin("POST", "/api/tokens", body))["token"] for body in (token_request, {})
    ]
    async with (
        open_call(admin.url, token=token, mode="assistant") as first_caller,
        open_call(admin.url, token=token),
    ):
        await first_caller.wait_until(lambda: first_caller.events)
        started = first_caller.events[0]
        assert started["mode"] == "interview"
        for key, options, status in (
            (token, {}, 429),
            (other, {"conversation_id": first_caller.conversation_id}, 404),
        ):
            with pytest.raises(CallRefusedError) as error:
                async with open_call(admin.url, token=key, **options):
                    pass
            assert error.value.status == status
        async with open_call(admin.url, token=started["resume_token"]) as resumed:
            assert resumed.conversation_id == first_caller.conversation_id


async def test_an_invitation_needs_consent_and_ends_when_revoked_or_expired(admin, client):
    async def get_interview_count():  # 0 until the queued write marks the call as connected
        return (await admin("GET", "/api/scripts"))[0]["interviews"]

    token = await create_invitation(admin)
    with pytest.raises(CallRefusedError, match="consent"):
        async with open_call(admin.url, token=token):
            pass
    async with open_call(
        admin.url, token=token, consent=True, mode="assistant", trial=True
    ) as caller:
        assert await wait_until(get_interview_count) == 1
        await admin("DELETE", f"/api/invitations/{token}")
        await caller.wait_until(lambda: caller.get_events("conversation:ended"))
    expired = await admin("POST", "/api/scripts/onboarding/invitations", {"days": 1e-9})
    for invalid_token in (token, expired["token"]):
        assert await client(admin.url, invalid_token)("GET", "/api/invitation") == (
            401,
            "bad_token",
        )


async def test_a_participant_resumes_only_their_own_conversation(admin, client, dial, stack):
    invitation = await create_invitation(admin)
    stack.push_async_callback((caller := Caller(None, FrameClock())).close)
    offer = await caller.create_offer() | {"consent": True}
    first = await client(admin.url, invitation)("POST", "/api/calls", offer)
    second = await dial(invitation)
    for token in (invitation, second["resume_token"]):
        assert (await dial(token, conversation_id=first["conversation_id"]))["code"] == "not_found"
    for own in (first, second):
        assert (await dial(own["resume_token"]))["conversation_id"] == own["conversation_id"]
    await admin("DELETE", f"/api/invitations/{invitation}")
    participant = client(admin.url, first["resume_token"])
    assert await participant("GET", "/api/invitation") == (401, "bad_token")


async def test_a_resume_token_does_not_reveal_the_invitation(admin, client, dial):
    invitation = await create_invitation(admin)
    started = await dial(invitation)
    token = started["resume_token"]
    claims = base64.urlsafe_b64decode(token.split(".")[1] + "==").decode()
    assert started["conversation_id"] in claims
    participant = client(admin.url, token)
    responses = [await participant("GET", path) for path in ("/api/config", "/api/invitation")]
    assert responses[0]["role"] == "participant"
    assert invitation.removeprefix("inv_") not in str([claims, responses, await dial(token)])


async def test_a_resume_token_counts_toward_the_invitations_call_limit(admin, client, dial, stack):
    participant = client(admin.url, invitation := await create_invitation(admin))
    first = await dial(invitation)

    async def has_ended():
        return (await admin("GET", f"/api/conversations/{first['conversation_id']}"))["ended_at"]

    await wait_until(has_ended)
    for _ in range(2):
        socket = await stack.enter_async_context(await open_socket(participant))
        assert (await start_call(socket))["type"] == "conversation:started"
    assert (await dial(first["resume_token"]))["code"] == "too_many_calls"


async def test_a_resume_token_of_a_deleted_conversation_is_invalid(admin, client, dial):
    started = await dial(await create_invitation(admin))
    await admin("DELETE", f"/api/conversations/{started['conversation_id']}")
    participant = client(admin.url, started["resume_token"])
    assert await participant("GET", "/api/config") == (401, "bad_token")


async def test_a_token_without_a_subject_resumes_only_by_resume_token(dial):
    token = sign_token()
    started = await dial(token)
    assert (await dial(token, conversation_id=started["conversation_id"]))["code"] == "not_found"
    assert (await dial(started["resume_token"]))["conversation_id"] == started["conversation_id"]


async def test_a_subject_cannot_claim_an_invitations_conversation(admin, dial):
    invitation = await create_invitation(admin)
    conversation_id = (await dial(invitation))["conversation_id"]
    error = await dial(sign_token(sub=invitation), conversation_id=conversation_id)
    assert error["code"] == "not_found"


async def test_a_fixed_setup_also_limits_which_own_conversations_are_resumed(dial):
    interview_token = sign_token(sub="user-1", setup={"script_id": "onboarding"})
    chat = (await dial(sign_token(sub="user-1")))["conversation_id"]
    interview = (await dial(interview_token))["conversation_id"]
    assert (await dial(interview_token, conversation_id=chat))["code"] == "forbidden"
    assert (await dial(interview_token, conversation_id=interview))["mode"] == "interview"


async def test_a_resume_token_is_not_renewed_and_reaches_no_other_conversation(dial):
    first, second = [await dial(sign_token(sub="user-1")) for _ in range(2)]
    token = first["resume_token"]
    assert (await dial(token))["resume_token"] == token
    assert (await dial(token, conversation_id=second["conversation_id"]))["code"] == "not_found"


@pytest.mark.parametrize("path", ["/api/invitations/{token}", "/api/scripts/{script_id}"])
async def test_revoking_ends_live_calls_and_refuses_open_sockets(admin, client, path):
    script_id = (await admin("POST", "/api/scripts", {"title": "T", "questions": ["Why?"]}))["id"]
    token = (await admin("POST", f"/api/scripts/{script_id}/invitations", {}))["token"]
    participant = client(admin.url, token)
    async with await open_socket(participant) as live, await open_socket(participant) as idle:
        await start_call(live)
        await admin("DELETE", path.format(token=token, script_id=script_id))
        assert (await start_call(idle))["code"] == "bad_token"
        events = [msgpack.unpackb(message.data) async for message in live]
    assert [e["reason"] for e in events if e["type"] == "conversation:ended"] == ["revoked"]


async def test_a_token_that_expires_before_call_start_is_refused(admin, client):
    expires_at = int(time.time()) + 2
    async with await open_socket(client(admin.url, sign_token(exp=expires_at))) as socket:
        await asyncio.sleep(expires_at - time.time() + 0.05)
        assert (await start_call(socket))["code"] == "bad_token"


async def test_a_twilio_ticket_is_not_a_bearer_token(admin, client, stack, tmp_path):
    stack.push_async_callback((store := Store(Settings(data_dir=tmp_path))).close)
    ticket = await store.grants.create("tw_", timedelta(minutes=1))
    assert await client(admin.url, ticket.id)("GET", "/api/config") == (401, "bad_token")


async def test_everyone_on_an_invitation_shares_its_request_limit(serve, client):
    admin = client(await serve(admin_token=ADMIN_TOKEN, requests_per_minute=5), ADMIN_TOKEN)
    participant = client(admin.url, await create_invitation(admin))
    async with await open_socket(participant) as socket:
        resumed = client(admin.url, (await start_call(socket))["resume_token"])
    statuses = [(await resumed.http.get("/api/config")).status for _ in range(5)]
    assert statuses == [200] * 4 + [429]
    assert await participant("GET", "/api/config") == (429, "too_fast")
    assert (await admin("GET", "/api/config"))["role"] == "admin"


@pytest.mark.parametrize("route", ["GET /api/config", "GET /healthz", "POST /api/session"])
async def test_after_30_wrong_tokens_a_chosen_admin_token_is_refused(admin, client, route):
    wrong_token_client = client(admin.url, "wrong" if route.startswith("GET") else None)
    invitation = await create_invitation(admin)
    signed_in = await client(admin.url).http.post("/api/session", json={"token": ADMIN_TOKEN})
    await asyncio.gather(
        *(wrong_token_client(*route.split(), {"token": "wrong"}) for _ in range(30))
    )

    assert await admin("GET", "/api/config") == (429, "too_fast")
    assert await admin("POST", "/api/session", {"token": ADMIN_TOKEN}) == (429, "too_fast")
    assert (await admin("GET", "/healthz"))["calls"] is None
    assert (await client(admin.url)("GET", "/api/config", cookies=signed_in.cookies))["signed_in"]
    for token, role in ((invitation, "participant"), (sign_token(), "caller")):
        assert (await client(admin.url, token)("GET", "/api/config"))["role"] == role


async def test_parallel_guesses_are_all_counted(admin, client):
    api = client(admin.url)
    guesses = (api("POST", "/api/session", {"token": f"guess-{n}"}) for n in range(80))
    assert (await asyncio.gather(*guesses)).count((401, "bad_token")) == 30


async def test_wrong_tokens_delay_a_generated_token_but_do_not_lock_it_out(
    serve, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(authentication, "THROTTLE_DELAY_S", 0.5)
    wrong_token_client = client(await serve(auth=True), "wrong")
    admin = client(wrong_token_client.url, (tmp_path / "admin-token").read_text().strip())
    for _ in range(30):
        await wrong_token_client("GET", "/api/config")
    request = asyncio.create_task(admin("GET", "/api/config"))
    assert not (await asyncio.wait([request], timeout=0.2))[0]
    assert (await request)["role"] == "admin"


async def test_a_call_ends_at_max_call_minutes(serve):
    async with open_call(await serve(max_call_minutes=0.01)) as caller:
        await caller.wait_until(lambda: caller.get_events("conversation:ended"))
        assert caller.get_events("conversation:ended")[0]["reason"] == "too_long"


@pytest.fixture
def https_url(tmp_path):
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require_program("openssl"), *f"{options} {subject}".split()],
        check=True,
        capture_output=True,
    )
    flags = (
        "--engines=scripted",
        f"--data-dir={tmp_path}",
        "--tls-cert=cert.pem",
        "--tls-key-file=key.pem",
    )
    with run_server_process(*flags) as (url, _):
        yield url


async def test_the_server_terminates_tls(https_url, client):
    ssl_context = ssl.create_default_context(cafile="cert.pem")
    assert https_url.startswith("https:")
    assert (await client(https_url)("GET", "/readyz", ssl=ssl_context))["status"] == "ready"
