import re

import numpy as np
import pytest
from playwright.async_api import expect

from talkover.audio.frames import IN_RATE
from tests.browser.actions import get_button, start_call, type_message


@pytest.mark.exclusive
async def test_a_spoken_question_gets_a_spoken_answer_from_the_real_models(
    serve, browse, synthesize_speech
):
    question = np.pad(synthesize_speech("What is the capital of France?"), 3 * IN_RATE)
    page = await browse(await serve(engines="local"), microphone=question)
    await start_call(page)
    await expect(page.locator("article.caller")).to_contain_text(re.compile("france", re.I))
    await page.wait_for_function(
        "() => document.querySelector('.stage').style.getPropertyValue('--agent-level') > 0.3"
    )
    await expect(page.locator("article.agent").last).to_contain_text("Paris")
    await expect(page.locator(".latency").last).to_contain_text(re.compile(r"hear \d+.*think \d+"))
    await get_button(page, "Hang up").click()
    await expect(page.locator(".status")).to_have_text("Call ended")


async def test_a_call_is_keyboard_operable_and_typed_markup_is_escaped(serve, browse):
    page = await browse(await serve())
    await expect(page.locator(".notice")).to_contain_text("Scripted")
    await expect(get_button(page, "Call")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator(".status")).to_have_text("Listening")
    await page.keyboard.press("m")
    await expect(page.locator(".status")).to_have_text("Muted")
    await type_message(page, "<b>bold</b>")
    await expect(page.locator("article.caller p")).to_have_text("<b>bold</b>")
    await expect(page.locator("article.agent")).to_contain_text("This is")
    await page.keyboard.press("Escape")
    await expect(page.locator("article.agent em")).to_have_text("interrupted")


async def test_push_to_talk_interrupts_the_agent(serve, browse):
    page = await browse(await serve())
    await page.get_by_text("Push to talk").click()
    await start_call(page)
    await type_message(page, "Hello")
    await expect(page.locator("article.agent")).to_contain_text("This is")
    await get_button(page, "Hold to talk").hover()
    await page.mouse.down()
    await expect(page.locator("article.agent em")).to_have_text("interrupted")


async def test_a_rule_changed_in_the_settings_applies_to_the_active_call(serve, browse):
    page = await browse(await serve(), viewport={"width": 390, "height": 844})
    await start_call(page)
    await expect(page.get_by_role("timer")).to_have_text("0:01")
    await get_button(page, "Settings").click()
    await page.get_by_label("Hang up after").fill("500")
    await page.keyboard.press("Tab")
    await expect(page.locator(".detail")).to_have_text("It was quiet for a while.")


async def test_a_denied_microphone_shows_instructions_and_offers_typing(serve, browse):
    page = await browse(await serve(), allow_microphone=False)
    await get_button(page, "Call").click()
    await expect(page.get_by_role("alert")).to_contain_text("Allow it from the icon")
    await get_button(page, "Type instead").click()
    await type_message(page, "Hello")
    await expect(page.locator("article.agent")).to_contain_text("This is")


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("delete Navigator.prototype.mediaDevices", "http://localhost or over HTTPS"),
        (
            "delete window.RTCPeerConnection; "
            "WebSocket.prototype.send = function () { this.close() }",
            "firewall",
        ),
    ],
    ids=["insecure origin", "no route for audio"],
)
async def test_a_failed_call_start_shows_instructions(serve, browse, script, expected_message):
    page = await browse(await serve(), script=script)
    await get_button(page, "Call").click()
    await expect(page.get_by_role("alert")).to_contain_text(expected_message)


async def test_blocked_autoplay_shows_a_play_button(serve, browse):
    reject_first_play = """
        const play = HTMLMediaElement.prototype.play;
        HTMLMediaElement.prototype.play = async function () {
          HTMLMediaElement.prototype.play = play;
          window.player = this;
          throw new DOMException("", "NotAllowedError");
        };"""
    page = await browse(await serve(), script=reject_first_play)
    await start_call(page)
    await get_button(page, "Tap to hear").click()
    await expect(get_button(page, "Tap to hear")).to_be_hidden()
    assert await page.evaluate("player.paused") is False


async def test_a_silent_microphone_is_reopened_after_a_visibility_change(serve, browse):
    spy_on_get_user_media = """
        const open = MediaDevices.prototype.getUserMedia;
        window.echoCancellationValues = [];
        MediaDevices.prototype.getUserMedia = function (constraints) {
          echoCancellationValues.push(constraints.audio.echoCancellation);
          return open.call(this, constraints);
        };"""
    page = await browse(await serve(), script=spy_on_get_user_media)
    await start_call(page)
    await expect(page.get_by_role("timer")).to_have_text("0:01")
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.get_by_role("alert")).to_contain_text("being reopened")
    await page.wait_for_function("() => echoCancellationValues.length === 2")
    assert await page.evaluate("echoCancellationValues") == [True, True]
    await expect(page.locator("article")).to_have_count(0)
