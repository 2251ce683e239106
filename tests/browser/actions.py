"""Page actions and instrumentation that several browser tests share."""

from playwright.async_api import expect

ADMIN_TOKEN = "a-long-admin-token"
PHONE_VIEWPORT = {"width": 390, "height": 844}
# Exposes microphone tracks, the data channel and the events sent on it. Outgoing events whose
# type is in `droppedTypes` are lost, as on a connection that has just failed.
SPY_ON_MEDIA = """
Object.assign(window, { tracks: [], sentEvents: [], droppedTypes: [] });
const { getUserMedia } = MediaDevices.prototype;
MediaDevices.prototype.getUserMedia = async function (constraints) {
  const stream = await getUserMedia.call(this, constraints);
  tracks.push(...stream.getTracks());
  return stream;
};
const { send } = RTCDataChannel.prototype;
RTCDataChannel.prototype.send = function (data) {
  sentEvents.push(JSON.parse(data));
  if (!droppedTypes.includes(sentEvents.at(-1).type)) send.call(this, data);
};
const { createDataChannel } = RTCPeerConnection.prototype;
RTCPeerConnection.prototype.createDataChannel = function (label) {
  return (window.channel = createDataChannel.call(this, label));
};
"""


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def sign_in(page):
    await page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    await get_button(page, "Sign in").click()


async def start_call(page):
    await get_button(page, "Call").click()
    await expect(page.locator(".status")).to_have_text("Listening")


async def type_message(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def wait_for_question(page, text):
    await expect(page.locator("article.agent[aria-busy=false]").last).to_contain_text(text)


async def open_tab(page, url):
    tab = await page.context.new_page()
    await tab.goto(url)
    return tab


async def capture_offer(page, action):
    """Await `action`, and return the body of the POST /api/calls that it causes."""
    async with page.expect_request("**/api/calls") as request:
        await action
    return (await request.value).post_data_json


async def force_reconnect(page):
    """Fail the data channel, stop dropping events, and return the next offer."""
    offer = await capture_offer(page, page.evaluate("droppedTypes = []; void channel.onclose()"))
    await expect(page.locator(".status")).not_to_have_text("Reconnecting…")
    return offer


async def wait_for_microphone_count(page, expected_count):
    await page.wait_for_function(
        "(count) => tracks.filter((track) => track.readyState == 'live').length == count",
        arg=expected_count,
    )
