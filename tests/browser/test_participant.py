import pytest
from playwright.async_api import expect

from tests.browser.actions import ADMIN_TOKEN, get_button, open_tab, type_message, wait_for_question

SCRIPT = {"title": "Tea", "intro": "Hi.", "max_follow_ups": 0, "questions": ["One?", "Two?"]}
RESUME_LABEL = "Go on where I left off"
# The offer is answered, but its media never connects.
FAIL_WEBRTC = """RTCPeerConnection.prototype.setRemoteDescription = async () => {
  throw new Error("No route");
};"""


@pytest.fixture
async def invitation_setup(serve, client):
    """The admin's API client, the script's path, and an invitation with its absolute `link`."""
    api = client(await serve(admin_token=ADMIN_TOKEN), ADMIN_TOKEN)
    script_path = f"/api/scripts/{(await api('POST', '/api/scripts', SCRIPT))['id']}"
    invitation = await api("POST", f"{script_path}/invitations", {})
    return api, script_path, invitation | {"link": f"{api.url}/{invitation['url']}"}


async def assert_nothing_to_resume(page):
    await expect(get_button(page, "Agree and start")).to_be_visible()
    await expect(get_button(page, RESUME_LABEL)).to_be_hidden()


async def test_only_its_participant_can_resume_an_interview(invitation_setup, browse):
    api, script_path, invitation = invitation_setup
    page = await browse(invitation["link"])
    await get_button(page, "Agree and start").click()
    await wait_for_question(page, "One?")
    await type_message(page, "First.")
    await expect(page.get_by_text("Question 2 of 2")).to_be_visible()
    await get_button(page, "Stop recording").click()
    await expect(page.locator(".recording")).to_be_hidden()
    await page.reload()
    await get_button(page, "Go on later").click()
    personal_link = await page.get_by_label("Your personal link").input_value()
    await get_button(page, "Close").click()
    await get_button(page, "Hang up").click()
    await expect(get_button(page, RESUME_LABEL)).to_be_enabled()
    await expect(page.get_by_label("Record my voice too")).not_to_be_checked()

    await assert_nothing_to_resume(await open_tab(page, invitation["link"]))
    await page.goto(invitation["link"])
    await assert_nothing_to_resume(page)

    tab = await open_tab(page, personal_link)
    await expect(get_button(tab, RESUME_LABEL)).to_be_visible()
    await expect(tab.get_by_role("button", name="Agree and start")).to_have_count(0)
    assert invitation["token"] not in personal_link
    assert tab.url == f"{api.url}/#/join/resume"
    await tab.reload()
    await get_button(tab, RESUME_LABEL).click()
    await wait_for_question(tab, "Two?")
    await expect(tab.locator(".recording")).to_be_hidden()
    await type_message(tab, "Second.")
    await expect(tab.get_by_text("That was all.")).to_be_visible()
    assert await tab.evaluate("sessionStorage.length + localStorage.length") == 0
    (participant,) = (await api("GET", f"{script_path}/study"))["participants"]
    assert [answer["text"] for answer in participant["answers"]] == ["First.", "Second."]


async def test_a_personal_link_stops_working_when_its_conversation_is_deleted(
    invitation_setup, browse
):
    api, _, invitation = invitation_setup
    page = await browse(invitation["link"])
    await get_button(page, "Agree and start").click()
    await get_button(page, "Go on later").click()
    personal_link = await page.get_by_label("Your personal link").input_value()
    await get_button(page, "Close").click()
    await get_button(page, "Hang up").click()

    tab = await open_tab(page, personal_link)
    await get_button(tab, "Forget my interview on this device").click()
    await expect(tab.get_by_text("Open your personal link again")).to_be_visible()
    await tab.reload()
    await expect(tab.get_by_text("Open your personal link again")).to_be_visible()
    await tab.goto(personal_link)
    await expect(get_button(tab, RESUME_LABEL)).to_be_visible()

    (conversation,) = (await api("GET", "/api/conversations"))["conversations"]
    await api("DELETE", f"/api/conversations/{conversation['id']}")
    await get_button(tab, RESUME_LABEL).click()
    await expect(tab.get_by_text("no longer available")).to_be_visible()
    await expect(tab.get_by_role("button", name="Agree and start")).to_have_count(0)
    assert await tab.evaluate("sessionStorage.length") == 0
    new_tab = await open_tab(page, personal_link)
    await expect(new_tab.get_by_role("alert")).to_contain_text("wrong, expired or revoked")

    await get_button(page, RESUME_LABEL).click()
    await assert_nothing_to_resume(page)


async def test_the_websocket_fallback_uses_the_resume_token_until_it_is_revoked(
    invitation_setup, browse
):
    api, _, invitation = invitation_setup
    page = await browse(invitation["link"], script=FAIL_WEBRTC)
    await get_button(page, "Agree and start").click()
    await expect(page.get_by_text("Over a WebSocket")).to_be_visible()
    await expect(page.locator(".recording")).to_be_visible()
    assert (await api("GET", "/api/conversations"))["total"] == 1
    await api("DELETE", f"/api/invitations/{invitation['token']}")
    await expect(page.get_by_role("alert")).to_contain_text("access was withdrawn")
    await page.wait_for_function("() => sessionStorage.length == 0")
