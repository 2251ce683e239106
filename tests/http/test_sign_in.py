"""The generated admin token, the start-up banner, and session cookies."""

import asyncio
import hashlib
import os
import pty
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import aiohttp
import pytest

from talkover.http.auth.admin_tokens import AdminTokens
from talkover.settings import Settings
from talkover.store import Store

ADMIN_TOKEN = "a-long-admin-token"
HTTPS_PAGE_HEADERS = {"Origin": "https://voice.example", "Sec-Fetch-Site": "same-origin"}


def read_token(data_directory):
    return (data_directory / "admin-token").read_text().strip()


async def sign_in(api, token, headers=None):
    """Return the Cookie header of the new session."""
    response = await api.http.post("/api/session", json={"token": token}, headers=headers)
    assert response.status == 204
    return {"Cookie": response.headers["Set-Cookie"].partition(";")[0]}


async def get_status(api, headers=None):
    async with api.http.get("/api/config", headers=headers) as response:
        return response.status


def capture_banner(data_directory, *flags, is_terminal):
    """Start a server, and return its stdout and stderr up to the end of the banner."""
    read_fd, write_fd = pty.openpty() if is_terminal else os.pipe()
    command = [sys.executable, "-m", "talkover", "serve", "--engines=scripted", "--port=0"]
    command += [f"--data-dir={data_directory}", "--auth", *flags]
    with (
        os.fdopen(read_fd) as stream,
        subprocess.Popen(command, stdout=write_fd, stderr=write_fd) as process,
    ):
        os.close(write_fd)
        output = ""
        try:
            while not re.search(r"Ready\..*\n\n", output, re.DOTALL):
                line = stream.readline()
                assert line, output
                output += line
        finally:
            process.terminate()
    return output


def test_the_token_is_printed_only_to_a_terminal_and_on_every_start(tmp_path):
    output = capture_banner(tmp_path, "--workers=2", is_terminal=False)
    token = read_token(tmp_path)
    assert token not in output and str(tmp_path / "admin-token") in output
    assert (tmp_path / "admin-token").stat().st_mode & 0o777 == 0o600
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.glob("talkover.db*"))
    output = capture_banner(tmp_path, "--host=0.0.0.0", is_terminal=True)
    assert re.search(rf"http://127\.0\.0\.1:\d+/#/sign-in/{token}\n", output)


def test_a_configured_token_is_never_printed_or_written(tmp_path):
    os.environ["TALKOVER_ADMIN_TOKEN"] = ADMIN_TOKEN
    assert ADMIN_TOKEN not in capture_banner(tmp_path, is_terminal=True)
    assert not (tmp_path / "admin-token").exists()


@pytest.mark.parametrize(
    ("url", "public_url", "expected"),
    [
        ("http://[::]:80", None, "http://[::1]/#/sign-in/"),
        ("http://0.0.0.0:80", "https://a.example/voice/", "https://a.example/voice/#/sign-in/"),
        ("", "https://a.example", "https://a.example/#/sign-in/"),
        ("", None, "#/sign-in/"),
    ],
)
async def test_the_sign_in_link_uses_the_public_url_or_loopback(
    stack, tmp_path, monkeypatch, url, public_url, expected
):
    settings = Settings(data_dir=tmp_path, public_url=public_url)
    stack.push_async_callback((store := Store(settings)).close)
    await store.open([])
    await (tokens := AdminTokens(settings, store.grants)).load_or_generate()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert tokens.format_sign_in_help(url).split()[-1] == expected + read_token(tmp_path)


async def test_servers_that_start_together_share_one_token(serve, client, tmp_path):
    for url in await asyncio.gather(*(serve(auth=True) for _ in range(3))):
        assert await get_status(client(url)) == 401
        assert await get_status(client(url, read_token(tmp_path))) == 200


async def test_a_token_stored_only_as_a_hash_still_works_beside_a_new_one(serve, client, tmp_path):
    await serve(admin_token=ADMIN_TOKEN)
    with closing(sqlite3.connect(tmp_path / "talkover.db")) as db, db:
        db.execute("INSERT INTO secrets VALUES ('admin', ?)", [hashlib.sha256(b"old").hexdigest()])
    url = await serve(auth=True)
    for token in ("old", read_token(tmp_path)):
        assert await get_status(client(url, token)) == 200


async def test_each_node_adds_a_token_and_rotation_replaces_them_all(
    serve, client, stack, postgres, tmp_path
):
    shared = {"auth": True, "database_url": postgres.new_database()}
    directories = tmp_path / "a", tmp_path / "b"
    api, _ = [client(await serve(data_dir=directory, **shared)) for directory in directories]
    old_tokens = [read_token(directory) for directory in directories]
    cookies = [await sign_in(api, token) for token in old_tokens]
    assert [await get_status(api, cookie) for cookie in cookies] == [200, 200]

    settings = Settings(data_dir=directories[0], **shared)
    stack.push_async_callback((store := Store(settings)).close)
    new_token = await AdminTokens(settings, store.grants).rotate()
    assert read_token(directories[0]) == new_token
    assert [await get_status(api, cookie) for cookie in cookies] == [401, 401]
    statuses = [await get_status(client(api.url, token)) for token in (*old_tokens, new_token)]
    assert statuses == [401, 401, 200]


async def test_the_cookie_is_accepted_only_from_the_same_origin(serve, client):
    api = client(await serve(admin_token=ADMIN_TOKEN, allow_origin="https://shop.example"))
    assert await api("POST", "/api/session", {"token": "guess"}) == (401, "bad_token")
    cross_site = {"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}
    response = await api.http.post("/api/session", json={"token": ADMIN_TOKEN}, headers=cross_site)
    assert response.status == 401
    header = (await api.http.post("/api/session", json={"token": ADMIN_TOKEN})).headers[
        "Set-Cookie"
    ]
    assert "HttpOnly" in header and "SameSite=Strict" in header and ADMIN_TOKEN not in header
    cookie = await sign_in(api, ADMIN_TOKEN)
    for origin, expected in (
        (api.url, 200),
        ("http://other.example", 403),
        ("https://shop.example", 401),
    ):
        assert await get_status(api, cookie | {"Origin": origin}) == expected


@pytest.mark.parametrize("page", [{}, HTTPS_PAGE_HEADERS])
async def test_signing_out_ends_that_session_on_every_worker(serve, client, page):
    first, second = [client(await serve(admin_token=ADMIN_TOKEN)) for _ in range(2)]
    cookie, other_browser = (
        await sign_in(first, ADMIN_TOKEN, page),
        await sign_in(first, ADMIN_TOKEN, page),
    )
    assert (await second("GET", "/api/config", headers=cookie))["signed_in"]
    assert not (await client(first.url, ADMIN_TOKEN)("GET", "/api/config"))["signed_in"]
    response = await first.http.delete("/api/session", headers=cookie | page)
    assert ("Secure" in response.headers["Set-Cookie"]) == bool(page)
    assert await get_status(second, cookie) == 401
    assert await get_status(second, other_browser) == 200


async def test_signing_out_over_https_also_ends_the_http_session(serve, client):
    api = client(await serve(admin_token=ADMIN_TOKEN))
    cookies = await sign_in(api, ADMIN_TOKEN), await sign_in(api, ADMIN_TOKEN, HTTPS_PAGE_HEADERS)
    both = {"Cookie": "; ".join(cookie["Cookie"] for cookie in cookies)}
    await api("DELETE", "/api/session", headers=both | HTTPS_PAGE_HEADERS)
    assert [await get_status(api, cookie) for cookie in cookies] == [401, 401]


async def test_two_servers_on_one_host_keep_separate_sessions(serve, tmp_path):
    urls = [await serve(admin_token=ADMIN_TOKEN, data_dir=tmp_path / name) for name in "ab"]
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as http:
        for url in urls:
            await http.post(f"{url}/api/session", json={"token": ADMIN_TOKEN})
        assert [(await http.get(f"{url}/api/config")).status for url in urls] == [200, 200]
        await http.delete(f"{urls[0]}/api/session")
        assert [(await http.get(f"{url}/api/config")).status for url in urls] == [401, 200]


async def test_a_stored_session_is_not_a_credential(serve, client, tmp_path):
    api = client(await serve(admin_token=ADMIN_TOKEN))
    name, _, value = (await sign_in(api, ADMIN_TOKEN))["Cookie"].partition("=")
    with closing(sqlite3.connect(tmp_path / "talkover.db")) as db:
        [(session_id,)] = db.execute("SELECT id FROM grants")
    assert value not in session_id
    assert await get_status(api, {"Cookie": f"{name}={session_id}"}) == 401
    for token in (session_id, value):
        assert await get_status(client(api.url, token)) == 401


async def test_a_session_works_while_the_database_is_locked(serve, client, tmp_path):
    api = client(await serve(admin_token=ADMIN_TOKEN))
    cookie = await sign_in(api, ADMIN_TOKEN)
    with closing(sqlite3.connect(tmp_path / "talkover.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        assert await asyncio.wait_for(get_status(api, cookie), 20) == 200
