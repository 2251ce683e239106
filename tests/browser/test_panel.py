import asyncio
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.async_api import expect

from talkover.audio.frames import IN_RATE
from tests.browser.actions import get_button


@pytest.mark.exclusive
async def test_a_panel_with_a_new_character_is_recorded_analyzed_and_exported(
    serve, browse, synthesize_speech, tmp_path
):
    question = np.pad(
        synthesize_speech("Stop. Never mind that. What is your favourite place?"), 6 * IN_RATE
    )
    page = await browse(await serve(engines="local") + "/#/panel", microphone=question)

    Image.new("RGB", (400, 300), "teal").save(tmp_path / "face.png")
    await get_button(page, "New character").click()
    await page.get_by_label("Name").fill("<i>Zed</i>")
    await page.get_by_label("Persona").fill("An old sailor.")
    await page.get_by_label("Voice", exact=True).select_option(label="John")
    async with page.expect_response(re.compile("/preview$")) as preview:
        await get_button(page, "Hear this voice").click()
    assert (await preview.value).ok
    await page.get_by_label("upload a picture").set_input_files(tmp_path / "face.png")
    await expect(page.get_by_label("Your picture")).to_be_checked()
    await get_button(page, "Save").click()
    await expect(page.get_by_role("checkbox", name="<i>Zed</i>")).to_be_checked()
    await page.get_by_role("checkbox", name="Ivy").check()
    await page.get_by_label("Topic").fill("Travel")
    await get_button(page, "Start the panel").click()

    await expect(page.locator(".recording")).to_be_visible()
    await expect(page.locator(".avatar[data-state=speaking]")).to_have_count(1)
    await expect(page.locator("article.agent h3").first).to_have_text("<i>Zed</i>")
    await expect(page.locator("article.caller", has_text="place")).to_be_visible()
    await expect(page.locator("article.caller:has-text('place') + article.agent")).to_be_visible()
    await get_button(page, "Hang up").click()

    await page.get_by_role("link", name="Replay, analyse or export it").click()
    await page.locator("article.caller").last.click()
    await expect(page.locator("article.caller").last).to_have_attribute("aria-current", "true")
    await page.wait_for_function("() => document.querySelector('audio').played.length > 0")
    await page.get_by_role("link", name="Analysis").click()
    await expect(get_button(page, "Analyse again")).to_be_visible(timeout=80_000)
    await expect(page.get_by_role("alert")).to_have_count(0)
    await expect(page.locator(".lane.caller")).to_contain_text("wpm")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Markdown").click()
    text = await asyncio.to_thread(Path(await (await download.value).path()).read_text)
    assert "**&lt;i&gt;Zed&lt;/i&gt;**" in text and "place" in text

    page.on("dialog", lambda dialog: dialog.accept())
    await get_button(page, "Delete").click()
    await expect(page.get_by_text("Your calls will be kept here.")).to_be_visible()


async def test_the_api_can_be_browsed(serve, browse):
    page = await browse(await serve() + "/docs")
    await page.locator(".opblock-post [data-path='/api/calls']").click()
    required_fields = page.locator(".json-schema-2020-12-property--required", has_text="sdp")
    await expect(required_fields.first).to_be_visible()
