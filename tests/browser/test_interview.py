from pathlib import Path

import numpy as np
import pytest
from playwright.async_api import expect

from talkover import EngineError
from talkover.audio.frames import IN_RATE
from talkover.engines.scripted import ScriptedTTS
from tests.browser.actions import SPY_ON_MEDIA, get_button, wait_for_microphone_count

POSTING = (Path(__file__).parents[1] / "modes/interview/postings/nurse.txt").read_text("utf-8")
FAKE_SPEECH = """
window.spokenTexts = [];
speechSynthesis.speak = (utterance) => {
  spokenTexts.push(utterance.text);
  setTimeout(utterance.onend);
};
window.SpeechRecognition = class {
  start() { window.recognition = this; this.active = true; }
  abort() { this.active = false; }
};
"""


@pytest.mark.exclusive
async def test_a_job_posting_becomes_a_spoken_interview_with_a_summary(
    serve, browse, synthesize_speech
):
    answer_audio = synthesize_speech(
        "I moved our whole ward to a new charting system, and we reduced errors by half."
    )
    silence = np.zeros(IN_RATE, "f4")
    microphone = np.concatenate(
        [*[silence] * 11, answer_audio, *[silence] * 11, synthesize_speech("I'd like to stop.")]
    )
    page = await browse(await serve(engines="local") + "/#/interviews", microphone=microphone)
    await page.get_by_label("Job posting").fill("Nice weather today.")
    await get_button(page, "Make the questions").click()
    await expect(page.get_by_role("alert")).to_contain_text("job posting")
    await page.get_by_label("Job posting").fill(POSTING)
    await get_button(page, "Make the questions").click()
    await page.get_by_label("Question 1").fill("Which charting systems do you know?")
    await page.get_by_role("group").nth(1).get_by_label("Follow-ups").fill("0")
    await get_button(page, "Save and start").click()
    await expect(page.get_by_text("Nothing is recorded until you agree")).to_be_visible()
    assert (await (await page.request.get(page.url.split("#")[0] + "api/conversations")).json())[
        "total"
    ] == 0
    await get_button(page, "Agree and start").click()
    await expect(page.locator(".avatar[data-state=speaking]")).to_be_visible()
    await expect(page.get_by_text("Question 2 of 8")).to_be_visible()
    await expect(page.get_by_text("That was all.")).to_be_visible()
    await page.get_by_role("link", name="See the summary").click()
    await expect(page.get_by_text("1 of 8 questions were answered.")).to_be_visible()
    await expect(page.get_by_text("named your own part")).to_be_visible()
    await page.locator("q", has_text="system").first.click()
    await page.wait_for_function("() => document.querySelector('audio').currentTime > 9")


async def test_a_trial_simulates_unclear_audio_and_resumes_after_a_reload(serve, browse):
    page = await browse(await serve() + "/#/take/onboarding/trial")
    await get_button(page, "Agree and start").click()
    await expect(page.get_by_text("Question 1 of 5")).to_be_visible()
    await get_button(page, "Simulate unclear audio").click()
    await expect(page.locator("article", has_text="say it again?")).to_be_visible()
    await get_button(page, "Simulate unclear audio").click()
    await expect(page.get_by_text("Question 2 of 5")).to_be_visible()
    await page.reload()
    await expect(page.locator("article").first).to_contain_text("where we were. How did setting")


async def test_browser_speech_is_offered_as_a_fallback_when_an_engine_fails(
    serve, browse, monkeypatch
):
    async def raise_engine_error(self, phrase, voice=None):
        raise EngineError("The voice is down.")
        yield

    monkeypatch.setattr(ScriptedTTS, "speak", raise_engine_error)
    page = await browse(await serve() + "/#/take/onboarding", script=FAKE_SPEECH + SPY_ON_MEDIA)
    await get_button(page, "Agree and start").click()
    await expect(page.get_by_role("alert")).to_contain_text("may send your audio to its vendor")
    assert await page.evaluate("[spokenTexts, window.recognition]") == [[], None]
    await get_button(page, "Use the browser's speech").click()
    await page.wait_for_function("() => spokenTexts.length == 1")
    await page.wait_for_timeout(300)
    await page.evaluate("recognition.onresult({results: [[{transcript: 'skip'}]]})")
    await page.wait_for_function("() => spokenTexts[1]?.includes('How did setting things up go')")

    await page.wait_for_function("() => recognition.active")
    await page.evaluate("recognition.onresult({results: [[{transcript: 'It went well'}]]})")
    await page.get_by_label("Typing").check()
    await expect(page.locator("article.caller").last).to_contain_text("It went well")
    await page.wait_for_function("() => spokenTexts.length == 3 && !recognition.active")
    await wait_for_microphone_count(page, 0)
    await page.get_by_label("Hands-free").check()
    await page.wait_for_function("() => recognition.active")
