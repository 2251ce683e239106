import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from talkover.audio.frames import IN_RATE

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/embed_in_your_app.py"


@pytest.fixture
def example(tmp_path):
    os.environ |= {"TALKOVER_ENGINES": "scripted", "TALKOVER_DATA_DIR": str(tmp_path / "example")}
    del os.environ["TALKOVER_AUTH"]
    return runpy.run_path(EXAMPLE_PATH)


async def assert_page_gets_reply(browse, synthesize_speech, site):
    question = np.pad(synthesize_speech("Do you sell bicycles?"), 2 * IN_RATE)
    page = await browse(str(site.make_url("/")), microphone=question)
    await page.get_by_role("button").click()
    await expect(page.locator("p")).to_contain_text("This is a scripted reply.")


async def test_a_call_works_when_mounted_in_another_application(
    example, stack, browse, synthesize_speech
):
    site = await stack.enter_async_context(TestServer(example["app"]))
    await assert_page_gets_reply(browse, synthesize_speech, site)


async def test_a_visitor_cannot_read_the_records(example, stack, client):
    url = (await stack.enter_async_context(TestServer(example["app"]))).make_url("/")
    visitor = client(url, (await client(url)("POST", "/call-token"))["token"])
    assert await client(url)("GET", "/voice/api/conversations") == (401, "unauthorized")
    assert await visitor("GET", "/voice/api/conversations") == (403, "forbidden")


async def test_a_call_works_from_a_cross_origin_page(
    example, stack, serve, browse, synthesize_speech
):
    async def get_index_page(request):
        page = example["PAGE"].replace("/voice/", f"{url}/")
        return web.Response(text=page, content_type="text/html")

    app = web.Application()
    app.router.add_get("/", get_index_page)
    app.router.add_post("/call-token", example["create_call_token"])
    site = await stack.enter_async_context(TestServer(app))
    url = await serve(
        auth=True, token_secret=example["TOKEN_SECRET"], allow_origin=[str(site.make_url("/"))]
    )
    await assert_page_gets_reply(browse, synthesize_speech, site)
