"""Structured logs, secret redaction and OpenTelemetry traces."""

import json
import os
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from talkover.app import Server
from talkover.loadtest.caller import open_call
from talkover.settings import Settings
from tests.calls.support import send_text_and_wait
from tests.support import run_server_process


async def test_each_turn_is_exported_as_a_trace(stack, tmp_path):
    spans = []

    async def collect_spans(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(resource.scope_spans[0].spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect_spans)
    otlp_url = str((await stack.enter_async_context(TestServer(app))).make_url("/v1/traces"))
    server = Server(
        Settings(engines="scripted", auth=False, port=0, data_dir=tmp_path, otlp_url=otlp_url)
    )
    async with server.serving() as url, open_call(url) as caller:
        await send_text_and_wait(caller)
    assert [span.name for span in spans] == ["stt", "llm", "tts", "wait", "turn"]
    assert {span.parent_span_id for span in spans[:-1]} == {spans[-1].span_id}


async def test_logs_are_structured_with_the_call_id_and_no_transcript(tmp_path):
    flags = "--engines=scripted", f"--data-dir={tmp_path}", "--log-format=json", "--log-level=debug"
    with (tmp_path / "log").open("w") as log, run_server_process(*flags, stderr=log) as (url, _):
        async with open_call(url) as caller:
            await send_text_and_wait(caller, "Rhubarb")
    text = (tmp_path / "log").read_text()
    lines = [line for line in map(json.loads, text.splitlines()) if "call_id" in line]
    assert [line["event"] for line in lines] == ["Call started", "Turn", "Call ended"]
    assert {line["call_id"] for line in lines} == {caller.events[0]["call_id"]}
    assert "Rhubarb" not in text and "scripted reply" not in text


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_secrets_are_redacted_in_logs(log_format):
    secret = "0123456789abcdef" * 2
    texts = [
        "configured-admin-token",
        f"GET /api/invitations/inv_{secret}",
        f"ek_{secret}",
        f"http://localhost/#/sign-in/{secret}",
        f"Authorization: Bearer {secret}",
        f"postgresql://user:p@{secret}@localhost/talkover",
        f"host=localhost password={secret} user=talkover",
    ]
    script = """
import json, logging, sys
from talkover import settings
from talkover.telemetry import logs

logs.configure_logging(settings.load_settings({"log_format": sys.argv[1]}))
for text in json.load(sys.stdin):
    logging.error("Saw %s", text, extra={"detail": text}, exc_info=ValueError(text))
"""
    output = subprocess.run(
        [sys.executable, "-c", script, log_format],
        input=json.dumps(texts),
        env=os.environ | {"TALKOVER_ADMIN_TOKEN": texts[0], "TALKOVER_AUTH": "true"},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert output.count("[redacted]") == 3 * len(texts)
    assert secret not in output and texts[0] not in output
