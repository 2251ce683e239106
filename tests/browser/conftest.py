import shutil
import wave

import numpy as np
import pytest
from playwright.async_api import async_playwright, expect

from talkover.audio.frames import IN_RATE, to_pcm
from tests.support import skip_or_fail

BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM_FLAGS = [
    "--use-fake-device-for-media-stream",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-features=WebRtcHideLocalIpsWithMdns",
]

expect.set_options(timeout=30_000)


@pytest.fixture
def browse(stack, tmp_path):
    """A factory that opens `url` in Chromium, and plays the `microphone` samples once as input."""
    executable = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
    if not executable:
        skip_or_fail("Chromium is not on PATH")
    page_errors = []

    async def browse(
        url,
        microphone=None,
        allow_microphone=True,
        script="",
        flags=(),
        host=None,
        **context_options,
    ):
        with wave.open(str(tmp_path / "microphone.wav"), "wb") as file:
            file.setparams((1, 2, IN_RATE, 0, "NONE", ""))
            file.writeframes(to_pcm(np.zeros(IN_RATE) if microphone is None else microphone))
        flags = [
            *CHROMIUM_FLAGS,
            *flags,
            f"--use-file-for-fake-audio-capture={tmp_path}/microphone.wav%noloop",
            "--use-fake-ui-for-media-stream" + ("" if allow_microphone else "=deny"),
        ]
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(
            executable_path=host.create_launcher(executable) if host else executable, args=flags
        )
        stack.push_async_callback(browser.close)
        browser_context = await browser.new_context(**context_options)
        browser_context.on("weberror", lambda error: page_errors.append(error.error))
        page = await browser_context.new_page()
        await page.add_init_script(script)
        await page.goto(url)
        return page

    yield browse
    assert not page_errors
