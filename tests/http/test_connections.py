"""Deadlines and the connection limit, against clients that stall."""

import asyncio
import json
import logging
import resource
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from functools import partial

import psutil
import pytest
from yarl import URL

from talkover import app
from talkover.http import connection
from talkover.loadtest.caller import open_call
from tests.calls.support import get_metrics, send_text_and_wait
from tests.support import require_program, run_server_process, wait_until

HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
LARGE_RESPONSE_REQUEST = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"
UPLOAD_HEADERS = (
    b"POST /api/conversations HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
)


@pytest.fixture
def connect(stack):
    async def connect(url, data=b"", **options):
        reader, writer = await asyncio.open_connection(URL(url).host, URL(url).port, **options)
        stack.callback(lambda: writer.transport.abort())  # an unreferenced writer closes itself
        writer.write(data)
        return reader, writer

    return connect


@pytest.fixture
def tls_settings(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    command = [require_program("openssl"), *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return {"tls_cert": certificate, "tls_key_file": key}


async def read_response(reader):
    async with asyncio.timeout(20):
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        return int(head.split()[1]), json.loads(await reader.readexactly(length))


async def wait_until_closed(reader):
    async with asyncio.timeout(10):
        with suppress(ConnectionError):
            await reader.read()


async def trickle_bytes(writer):
    while not writer.is_closing():
        writer.write(b"a")
        await asyncio.sleep(0.02)


@pytest.mark.parametrize("request_count", [0, 1])
async def test_trickled_headers_time_out(serve, connect, monkeypatch, request_count):
    monkeypatch.setattr(connection, "HEADER_TIMEOUT_S", 0.3)
    reader, writer = await connect(await serve(), HEALTH_REQUEST * request_count)
    for _ in range(request_count):
        assert (await read_response(reader))[0] == 200
    writer.write(b"GET /healthz HTTP/1.1\r\nHost: ")
    trickle = asyncio.create_task(trickle_bytes(writer))
    await wait_until_closed(reader)
    trickle.cancel()
    assert reader.at_eof() or reader.exception()


async def test_keep_alive_outlasts_the_header_timeout_and_then_expires(serve, connect, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_TIMEOUT_S", 0.2)
    monkeypatch.setattr(connection, "KEEP_ALIVE_TIMEOUT_S", 2)
    reader, writer = await connect(url := await serve(), HEALTH_REQUEST)
    await read_response(reader)
    await wait_until_closed((await connect(url))[0])  # a silent connection, opened later
    writer.write(HEALTH_REQUEST)
    assert (await read_response(reader))[0] == 200
    await wait_until_closed(reader)


async def test_a_stalled_tls_handshake_times_out(serve, connect, monkeypatch, tls_settings):
    monkeypatch.setattr(connection, "TLS_TIMEOUT_S", 0.3)
    reader, _ = await connect(await serve(**tls_settings), b"\x16\x03\x01")
    await wait_until_closed(reader)
    assert reader.at_eof() or reader.exception()


async def test_a_trickled_body_gets_408(serve, connect, monkeypatch, caplog):
    monkeypatch.setattr(connection, "BODY_TIMEOUT_S", 0.3)
    reader, writer = await connect(await serve(), UPLOAD_HEADERS % 10_000)
    for _ in range(5):
        writer.write(b" ")
        await asyncio.sleep(0.02)
    status, body = await read_response(reader)
    assert (status, body["error"]["code"]) == (408, "request_timeout")
    await wait_until_closed(reader)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_slow_upload_outlasts_the_body_timeout(serve, connect, monkeypatch):
    monkeypatch.setattr(connection, "BODY_TIMEOUT_S", 0.6)
    monkeypatch.setattr(connection, "HEADER_TIMEOUT_S", 0.6)
    chunks = [b" " * 4096] * 30 + [b'{"messages": []}']
    reader, writer = await connect(await serve(), UPLOAD_HEADERS % sum(map(len, chunks)))
    for chunk in chunks:
        writer.write(chunk)
        await asyncio.sleep(0.05)
    assert (await read_response(reader))[0] == 201


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
async def test_a_stalled_reader_is_disconnected_and_a_slow_one_is_not(serve, connect, monkeypatch):
    monkeypatch.setattr(connection, "SEND_TIMEOUT_S", 1)
    url = await serve()
    _, stalled_writer = await connect(url, LARGE_RESPONSE_REQUEST * 300)
    slow_reader, _ = await connect(url, LARGE_RESPONSE_REQUEST * 300)

    def is_stalled_connected():
        port = stalled_writer.get_extra_info("sockname")[1]
        return any(c.raddr and c.raddr.port == port for c in psutil.Process().net_connections())

    for _ in range(300):
        assert (await read_response(slow_reader))[0] == 200
        await asyncio.sleep(0.01)
    await wait_until(lambda: not is_stalled_connected())


async def test_a_websocket_call_outlasts_deadlines_and_evictions(
    serve, client, connect, monkeypatch
):
    for name in ("HEADER_TIMEOUT_S", "KEEP_ALIVE_TIMEOUT_S", "BODY_TIMEOUT_S"):
        monkeypatch.setattr(connection, name, 0.5)
    monkeypatch.setattr(app, "get_connection_limit", lambda max_calls: 4)
    api = client(await serve())
    async with api.http.ws_connect("/v1/realtime") as websocket:
        assert (await websocket.receive_json())["type"] == "session.created"
        for reader, _ in [await connect(api.url) for _ in range(10)]:
            await wait_until_closed(reader)
        await websocket.send_json({"type": "input_audio_buffer.clear"})
        assert (await websocket.receive_json())["type"] == "input_audio_buffer.cleared"
    assert (await get_metrics(api))["talkover_connections_dropped_total", "evicted"] > 0


async def test_tls_handshakes_count_towards_the_limit(serve, connect, monkeypatch, tls_settings):
    monkeypatch.setattr(connection, "TLS_TIMEOUT_S", 600)
    monkeypatch.setattr(app, "get_connection_limit", lambda max_calls: 4)
    url = await serve(**tls_settings)
    readers = [(await connect(url))[0] for _ in range(10)]
    for reader in readers[:6]:
        await wait_until_closed(reader)
    context = ssl.create_default_context(cafile=tls_settings["tls_cert"])
    reader, _ = await connect(url, HEALTH_REQUEST, ssl=context, server_hostname="localhost")
    assert (await read_response(reader))[0] == 200


@pytest.mark.parametrize("data", [b"", UPLOAD_HEADERS % 100], ids=["silent", "stalled_body"])
async def test_more_connections_than_descriptors_affect_neither_health_nor_calls(
    tmp_path, client, stack, data
):
    set_limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 256))
    flags = "--engines=scripted", f"--data-dir={tmp_path}"
    with (
        (tmp_path / "log").open("w") as log,
        run_server_process(*flags, preexec_fn=set_limit, stderr=log) as (url, process),
    ):
        assert psutil.Process(process.pid).rlimit(resource.RLIMIT_NOFILE) == (256, 256)
        async with open_call(url) as earlier:
            for _ in range(400):
                address = URL(url).host, URL(url).port
                stack.enter_context(socket.create_connection(address)).sendall(data)
            api = client(url)
            assert (await api("GET", "/healthz"))["calls"] == 1
            await send_text_and_wait(earlier, "Rhubarb")
            async with open_call(url) as later:
                await send_text_and_wait(later)

            async def is_stored():
                path = f"/api/conversations/{earlier.conversation_id}"
                return "Rhubarb" in json.dumps(await api("GET", path))

            await wait_until(is_stored)
            assert (await api("GET", "/readyz"))["status"] == "ready"
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /api/invitations/s3cret\x00 HTTP/1.1\r\n\r\n",
        b"GET / HTTP/1.1\r\nAuthorization: s3cret\x00\r\n\r\n",
        b"GET /s3cret" + b"a" * 9000 + b" HTTP/1.1\r\n\r\n",
    ],
    ids=["path", "header", "long_line"],
)
async def test_a_malformed_request_is_not_quoted_in_the_log(serve, connect, caplog, request_bytes):
    reader, _ = await connect(await serve(), request_bytes)
    with caplog.at_level(logging.DEBUG, "talkover"):
        assert b" 400 " in await reader.readline()
    assert "malformed" in caplog.text and "s3cret" not in caplog.text
