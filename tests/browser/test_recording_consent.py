from playwright.async_api import expect

from tests.browser.actions import (
    PHONE_VIEWPORT,
    SPY_ON_MEDIA,
    capture_offer,
    force_reconnect,
    get_button,
    open_tab,
    start_call,
)


async def test_the_consent_page_assumes_recording_and_an_opt_out_persists(serve, browse):
    url = await serve()
    page = await browse("about:blank", allow_microphone=False)
    await page.route("**/api/config", lambda route: route.abort())
    await page.goto(f"{url}/#/take/onboarding")
    await expect(page.get_by_text("Trying again")).to_be_visible()
    await expect(page.get_by_text("with a recording of your voice")).to_contain_text(
        "by saying “stop recording”"
    )
    await get_button(page, "Settings").click()
    await expect(page.get_by_label("Record the audio")).to_be_checked()
    await expect(page.get_by_text("records no calls")).to_be_hidden()
    await page.unroute("**/api/config")
    await expect(page.get_by_label("Hang up after")).to_be_visible()
    await get_button(page, "Close").click()

    await get_button(page, "Agree and start").click()
    await expect(get_button(page, "Type instead")).to_be_visible()
    await page.get_by_label("Record my voice too").uncheck()
    assert (await capture_offer(page, get_button(page, "Type instead").click()))["record"] is False
    await expect(page.get_by_text("Question 1 of 5")).to_be_visible()
    await expect(page.locator(".recording")).to_be_hidden()
    assert (await capture_offer(page, page.reload()))["record"] is False


async def test_tabs_share_the_recording_choice_and_keep_each_others_settings(serve, browse):
    url = await serve()
    page = await browse(url, script=SPY_ON_MEDIA)
    tab = await open_tab(page, url)
    await start_call(page)
    await expect(get_button(page, "Stop recording")).to_be_visible()
    assert "record" not in await force_reconnect(page)
    await expect(page.locator(".recording")).to_be_visible()

    await get_button(tab, "Settings").click()
    await tab.get_by_label("Show scores").check()
    await tab.get_by_label("Record the audio").uncheck()
    await expect(page.locator(".recording")).to_be_hidden()
    await get_button(page, "Hang up").click()
    await page.get_by_label("Typing").check()
    assert (await capture_offer(page, start_call(page)))["record"] is False
    await tab.reload()
    await get_button(tab, "Settings").click()
    await expect(tab.get_by_label("Show scores")).to_be_checked()
    await expect(tab.get_by_label("Record the audio")).not_to_be_checked()


async def test_stop_recording_is_resent_after_a_reconnection(serve, browse):
    page = await browse(await serve(), script=SPY_ON_MEDIA, viewport=PHONE_VIEWPORT)
    await start_call(page)
    for mode in ("Push to talk", "Typing", "Hands-free"):
        await page.get_by_label(mode).check()
        await expect(get_button(page, "Stop recording")).to_be_in_viewport(ratio=1)
    await page.get_by_role("link", name="History").click()
    await expect(page.get_by_text("it is being recorded")).to_be_visible()
    await page.evaluate("droppedTypes = ['recording:stop']")
    await get_button(page, "Stop recording").click()
    await page.get_by_role("link", name="Back to it").click()
    await expect(get_button(page, "Stopping…")).to_be_visible()
    await expect(page.locator(".recording")).to_be_visible()

    assert (await force_reconnect(page))["record"] is False
    await expect(page.locator(".recording")).to_be_hidden()
    assert await page.evaluate("sentEvents.filter((e) => e.type == 'recording:stop').length") == 2
