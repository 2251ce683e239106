import asyncio
import os
import re
from contextlib import AsyncExitStack
from unittest.mock import patch

import aiohttp
import pytest
from hypothesis import settings

from talkover.app import Server
from talkover.inference import models, piper
from talkover.settings import Settings
from tests.support import create_synthesizer
from tests.vendors import run_fake_vendors

pytest_plugins = ["tests.services"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


INTEGRATION_FIXTURES = {"postgres", "seaweed", "browse", "network", "start_nginx"}
INTEGRATION_PARAMETER = re.compile(r"postgres|s3|bucket")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need an external server, a browser or a network namespace."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        backends = [
            parameters.get(name, "")
            for name in ("parametrized_store", "database", "kind", "create_store")
        ]
        if INTEGRATION_FIXTURES & set(item.fixturenames) or any(
            isinstance(backend, str) and INTEGRATION_PARAMETER.match(backend)
            for backend in backends
        ):
            item.add_marker("integration")
        if item.get_closest_marker("exclusive"):
            item.add_marker("integration")
        # These share one bridge, and Chromium aborts its requests when an interface appears.
        if {"network", "browse"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("network"))


@pytest.fixture(autouse=True)
def isolate_environment(request, monkeypatch, tmp_path):
    """Only the live tests see the developer's settings and keys."""
    with patch.dict(os.environ):
        if not request.node.get_closest_marker("live"):
            for name in list(
                filter(re.compile(r"TALKOVER_|AWS_|.*_(KEY|BASE_URL)$").match, os.environ)
            ):
                del os.environ[name]
            os.environ |= {"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
            os.environ["TALKOVER_AUTH"] = "false"  # tests/http/test_access.py turns it back on
            monkeypatch.chdir(tmp_path)
        yield


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    before = asyncio.all_tasks()
    yield
    if leaked := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, leaked = await asyncio.wait(leaked, timeout=2)
    assert not leaked


@pytest.fixture
async def stack(no_leaked_tasks):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def vendors(stack):
    return await stack.enter_async_context(run_fake_vendors())


@pytest.fixture
def storage_settings(tmp_path):
    return {"data_dir": tmp_path}


@pytest.fixture
def serve(stack, storage_settings):
    """A factory that starts a server, on scripted engines by default, and returns its URL."""

    async def serve(agent=None, tools=(), **overrides):
        auth = bool(overrides.keys() & {"admin_token", "public_url", "host"})
        overrides = Settings(
            **{"engines": "scripted", "port": 0, "auth": auth} | storage_settings | overrides
        )
        return await stack.enter_async_context(Server(overrides, agent, tools).serving())

    return serve


@pytest.fixture
def client(stack):
    """A factory of API clients, whose requests return JSON, bytes, or `(status, error_code)`."""

    def client(url, token=None):
        async def api(method, path, json=None, **options):
            async with http.request(method, path, json=json, **options) as response:
                is_json = response.content_type == "application/json"
                content = await (response.json() if is_json else response.read())
            return content if response.ok else (response.status, content["error"]["code"])

        http = aiohttp.ClientSession(
            url, headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        stack.push_async_callback(http.close)
        api.url, api.http = url, http
        return api

    return client


@pytest.fixture
async def api(serve, client):
    return client(await serve())


@pytest.fixture(scope="session")
def voice():
    speaker = piper.VoiceSynthesizer(str(models.get_voice_path("en_US-ljspeech-medium")), threads=1)
    speaker.config.noise_scale = speaker.config.noise_w_scale = 0  # the same audio every time
    return speaker


@pytest.fixture(scope="session")
def synthesize_speech(voice):
    """Text to 16 kHz samples, in a synthetic voice."""
    return create_synthesizer(voice)
