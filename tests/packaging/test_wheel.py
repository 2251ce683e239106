import asyncio
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from talkover.loadtest.caller import open_call
from tests.support import run_server_process

ROOT = Path(__file__).parents[2]


@pytest.fixture
def install_directory(tmp_path):
    """A directory with only the wheel installed. Its dependencies are this environment's."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-build-isolation", "--target", tmp_path / "site", ROOT], check=True)
    return tmp_path / "site"


async def test_installed_wheel_serves_the_page_and_answers_a_call(install_directory, tmp_path):
    await asyncio.to_thread(
        (install_directory / "talkover/client/mark.txt").write_text, "installed"
    )
    flags = "--engines=scripted", f"--data-dir={tmp_path}"
    with run_server_process(*flags, env=os.environ | {"PYTHONPATH": str(install_directory)}) as (
        url,
        _,
    ):
        async with aiohttp.ClientSession(url, raise_for_status=True) as http:
            assert await (await http.get("/client/mark.txt")).text() == "installed"
            assert "client/main.js" in await (await http.get("/")).text()
        async with open_call(url) as caller:
            caller.send("user:text", text="Hello")
            await caller.wait_until(lambda: caller.sounds)
