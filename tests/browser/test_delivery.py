"""Message delivery: no typed text or caption is lost on a reconnection or a hang-up."""

import asyncio

import pytest
from playwright.async_api import expect

from talkover import Say
from talkover.audio.frames import IN_RATE
from tests.browser.actions import (
    SPY_ON_MEDIA,
    force_reconnect,
    get_button,
    start_call,
    type_message,
    wait_for_microphone_count,
)

CONFIRMED_MESSAGES = "article.caller[aria-busy=false] p"
# A microphone that plays samples on demand, so that the test can hang up on the last one.
SYNTHETIC_MICROPHONE = """
const context = new AudioContext();
const destination = new MediaStreamAudioDestinationNode(context);
MediaDevices.prototype.getUserMedia = async () => destination.stream;
window.speakThenHangUp = async ([samples, sampleRate]) => {
  await context.resume();
  const buffer = new AudioBuffer({ length: samples.length, sampleRate });
  buffer.copyToChannel(Float32Array.from(samples), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(destination);
  source.start();
  await new Promise((resolve) => (source.onended = resolve));
  document.querySelector(".hang-up").click();
  return destination.stream.getTracks()[0].readyState;
};
"""


async def list_caller_texts(api):
    (conversation,) = (await api("GET", "/api/conversations"))["conversations"]
    record = await api("GET", f"/api/conversations/{conversation['id']}")
    return [message["text"] for message in record["messages"] if message["speaker"] == "user"]


async def test_typed_text_is_stored_once_or_reported(api, browse):
    page = await browse(api.url, script=SPY_ON_MEDIA + "delete Crypto.prototype.randomUUID")
    await start_call(page)
    await type_message(page, "Hello")
    await expect(page.locator("article.agent")).to_contain_text("This is")
    await page.evaluate("droppedTypes = ['user:text']")
    texts = ["Yes", "Yes", *(f"Item {index}" for index in range(10))]
    for text in texts:
        await type_message(page, text)
    await expect(page.get_by_text("sending…")).to_have_count(len(texts))
    await force_reconnect(page)
    await expect(page.locator(CONFIRMED_MESSAGES)).to_have_text(["Hello", *texts])

    # The confirmation is lost, so the text is resent after its timeout.
    await page.evaluate("window.onChannelMessage = channel.onmessage; channel.onmessage = null")
    await type_message(page, "Book it")
    await page.wait_for_function("() => sentEvents.filter((e) => e.text == 'Book it').length > 1")
    await page.evaluate("void (channel.onmessage = onChannelMessage)")
    await expect(page.locator(CONFIRMED_MESSAGES).last).to_have_text("Book it")

    await page.evaluate("droppedTypes = ['user:text']")
    await type_message(page, "Never arrives")
    await get_button(page, "Hang up").click()
    await expect(page.get_by_role("alert")).to_contain_text("Never arrives")
    assert await list_caller_texts(api) == ["Hello", *texts, "Book it"]


async def test_a_reply_in_progress_stays_on_the_page_after_a_reconnection(serve, browse):
    async def agent(turn):
        yield Say("The first sentence is heard. The second")
        await asyncio.Event().wait()

    page = await browse(await serve(agent), script=SPY_ON_MEDIA)
    await start_call(page)
    await type_message(page, "Hello")
    await expect(page.locator("article.agent")).to_contain_text("first sentence")
    await force_reconnect(page)
    await type_message(page, "Again")
    await expect(page.locator("article h3")).to_have_text(["You", "Assistant"] * 2)
    await expect(page.locator("article.agent").first).to_contain_text("first sentence")
    await expect(page.locator("article.agent").first.locator("em")).to_have_text("interrupted")


@pytest.mark.exclusive
async def test_hanging_up_stops_the_microphone_and_waits_for_the_last_caption(
    serve, client, browse, synthesize_speech
):
    api = client(await serve(stt="local"))
    speech = synthesize_speech("I have been training all winter for the marathon in April.")
    page = await browse(api.url, script=SYNTHETIC_MICROPHONE)
    await start_call(page)
    assert await page.evaluate("speakThenHangUp", [speech.tolist(), IN_RATE]) == "ended"
    await expect(page.locator(".status")).to_have_text("Call ended")
    await expect(page.get_by_role("link", name="Replay, analyse or export it")).to_be_visible()
    await expect(page.locator(CONFIRMED_MESSAGES).last).to_contain_text("April")
    assert "April" in (await list_caller_texts(api))[-1]


async def test_typing_releases_the_microphone_and_a_crash_shows_in_the_record(api, browse):
    page = await browse(api.url, script=SPY_ON_MEDIA)
    await start_call(page)
    await page.get_by_label("Typing").check()
    await wait_for_microphone_count(page, 0)
    await type_message(page, "Hello")
    await page.get_by_label("Hands-free").check()
    await wait_for_microphone_count(page, 1)
    await page.get_by_label("Typing").check()
    await page.evaluate("""async () => {  // back to Typing before getUserMedia resolves
      const [handsFree, , typing] = document.getElementsByName("mode");
      handsFree.click();
      await null;
      typing.click();
    }""")
    await page.wait_for_function("() => tracks.length == 3")
    await wait_for_microphone_count(page, 0)
    await get_button(page, "Hang up").click()

    await page.get_by_role("link", name="Replay, analyse or export it").click()
    await expect(page.locator(".record article.caller")).to_contain_text("Hello")
    await expect(page.get_by_text("stopped unexpectedly")).to_be_hidden()
    path = f"/api/conversations/{page.url.rpartition('/')[2]}"
    crashed_record = await api("GET", path) | {"end_reason": "crashed"}
    await page.route(f"**{path}", lambda route: route.fulfill(json=crashed_record))
    await page.reload()
    await expect(page.get_by_text("stopped unexpectedly")).to_be_visible()
