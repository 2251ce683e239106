import io

import aiohttp
import pytest

from talkover.loadtest.caller import Caller
from talkover.transports.clock import FrameClock


@pytest.fixture
async def http(serve, stack):
    return await stack.enter_async_context(aiohttp.ClientSession(await serve()))


@pytest.fixture
async def offer(http, stack):
    caller = Caller(http, FrameClock())
    stack.push_async_callback(caller.close)
    return await caller.create_offer()


async def get_error(request):
    async with request as response:
        return response.status, (await response.json())["error"]["code"]


@pytest.mark.parametrize("path", ["/", "/client/call.js", "/healthz", "/readyz", "/api/config"])
async def test_public_paths_are_served_with_a_content_security_policy(http, path):
    async with http.get(path) as response:
        assert response.status == 200
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"sdp": 1}', b"[" * 50_000])
async def test_a_malformed_body_is_refused(http, body):
    assert await get_error(http.post("/api/calls", data=body)) == (400, "bad_request")


async def test_an_oversized_body_is_refused(http):
    body = io.BytesIO(b" " * 1_000_000)
    assert await get_error(http.post("/api/calls", data=body)) == (413, "too_large")


async def test_a_bad_offer_is_refused_and_starts_no_call(http, offer):
    sdp = offer["sdp"]
    for change, expected in [
        ({"sdp": "hello"}, (400, "bad_offer")),
        ({"sdp": sdp.replace("opus", "PCMU")}, (400, "bad_offer")),
        ({"sdp": sdp.replace("a=ice-ufrag", "a=x")}, (400, "bad_offer")),
        ({"sdp": sdp.replace("m=audio", "m=video")}, (400, "bad_offer")),
        ({"type": "answer"}, (400, "bad_request")),
        ({"mode": "opera"}, (400, "bad_request")),
        ({"rules": {"no_such_rule": 1}}, (400, "bad_request")),
        ({"conversation_id": "nope"}, (404, "not_found")),
    ]:
        assert await get_error(http.post("/api/calls", json=offer | change)) == expected
    assert (await (await http.get("/healthz")).json())["calls"] == 0


@pytest.mark.parametrize("path", ["/nope", "/api/conversations/nope"])
async def test_a_missing_resource_is_a_json_404(http, path):
    assert await get_error(http.get(path)) == (404, "not_found")
