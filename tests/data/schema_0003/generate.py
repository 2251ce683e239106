"""Generates the fixtures in this directory. Run it with the talkover of commit 8165ebf.

data_dir.zip  the data directory of a server that was killed with SIGKILL during a call
backup.zip    `talkover backup` of that directory
responses.json  the admin token, the invitation, and that version's responses to GET requests
"""

import asyncio
import hashlib
import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import aiohttp
import numpy as np
from PIL import Image

from talkover.loadtest.caller import calling

OUTPUT_DIRECTORY = Path(__file__).parent
SERVER_PROGRAM = '''
import sys
from talkover import ToolCall, serve
from talkover.engines.scripted import ScriptedLLM

def get_weather(city: str) -> str:
    """Get the weather."""
    return f"Sunny in {city}."

llm = ScriptedLLM([ToolCall("get_weather", {"city": "Zürich"}), "It is sunny."])
options = {"llm": llm, "tools": [get_weather]} if sys.argv[2] == "tools" else {}
serve(engines="scripted", port=0, data_dir=sys.argv[1], **options)
'''


@contextmanager
def run_server(data_dir, variant):
    command = [sys.executable, "-u", "-c", SERVER_PROGRAM, data_dir, variant]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield (
                next(m[0] for line in process.stdout if (m := re.search(r"http://\S+", line))),
                process,
            )
        finally:
            process.kill()


async def request(url, method, path, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.request(
        method, url.rstrip("/") + path, headers=headers, raise_for_status=True, **options
    ) as response:
        if response.content_type == "application/json":
            return await response.json()
        return {"sha256": hashlib.sha256(await response.read()).hexdigest()}


def count_replies(caller):
    updates = caller.of_type("transcript:update")
    return sum(event["final"] and event["speaker"] != "user" for event in updates)


async def send_text(caller, text):
    reply_count = count_replies(caller)
    caller.send("user:text", text=text)
    await caller.until(lambda: count_replies(caller) > reply_count)


async def create_assistant_call(url):
    async with calling(url) as caller:
        await caller.say((0.3 * np.sin(np.arange(8000) * 0.09)).astype("f4"))
        await send_text(caller, "What is the weather in Zürich?")
    await asyncio.sleep(1)


async def populate(url, process):
    Image.new("RGB", (64, 64), "teal").save(photo := io.BytesIO(), "PNG")
    form = aiohttp.FormData()
    form.add_field("file", photo.getvalue(), filename="photo.png")
    upload = await request(url, "POST", "/api/agents/upload-avatar", data=form)
    traits = {"name": "Navigator", "role": "pilot", "persona": "Dry.", "voice": "low"}
    character = await request(url, "POST", "/api/agents", json=traits | upload)
    script = {"title": "Café", "intro": "Hi.", "max_follow_ups": 0, "questions": ["One?", "Two?"]}
    await request(url, "PUT", "/api/scripts/onboarding", json=script)
    invitation = await request(url, "POST", "/api/scripts/onboarding/invitations", json={})
    await request(url, "POST", "/v1/realtime/client_secrets", json={})
    async with calling(
        url, token=invitation["token"], speech=False, record=False, consent=True
    ) as caller:
        await caller.until(lambda: count_replies(caller))
        await send_text(caller, "The espresso is the reason.")
    cast = [character["id"], "debate-1"]
    async with calling(url, mode="panel", topic="Tides", agent_ids=cast, speech=False) as caller:
        await send_text(caller, "Navigator, what moves the tides?")
    await request(url, "POST", "/api/conversations", json={"topic": "Never called"})
    await asyncio.sleep(1)
    for entry in (await request(url, "GET", "/api/conversations"))["conversations"]:
        await request(url, "GET", f"/api/conversations/{entry['id']}/analysis")
    async with calling(url) as caller:
        caller.send("user:text", text="This call is cut off.")
        await asyncio.sleep(2.5)
        process.kill()
    return invitation["token"], caller.conversation_id, "/" + upload["url"]


async def collect_responses(url, invitation, crashed_id, avatar_path):
    paths = ["/api/conversations", "/api/conversations?q=espresso", "/api/agents", avatar_path]
    paths += [f"/api/scripts{s}" for s in ("", "/onboarding/study", "/onboarding/invitations")]
    for entry in (await request(url, "GET", "/api/conversations"))["conversations"]:
        paths.append(path := f"/api/conversations/{entry['id']}")
        if entry["id"] != crashed_id:
            paths.append(f"{path}/analysis")
        if (await request(url, "GET", path))["recorded"]:
            paths.append(f"{path}/recording")
    return {
        "invitation_token": invitation,
        "invitation": await request(url, "GET", "/api/invitation", invitation),
        "crashed_id": crashed_id,
        "responses": {path: await request(url, "GET", path) for path in paths},
    }


def run_command(data_dir, *arguments):
    command = [sys.executable, "-m", "talkover", *arguments, f"--data-dir={data_dir}"]
    return subprocess.check_output(command, text=True).strip()


def main(data_dir):
    admin_token = run_command(data_dir, "new-admin-token")
    with run_server(data_dir, "tools") as (url, _):
        asyncio.run(create_assistant_call(url))
    with run_server(data_dir, "plain") as (url, process):
        database = sqlite3.connect(f"{data_dir}/talkover.db")
        results = asyncio.run(populate(url, process))
    with closing(database):
        with database:  # the API allows at most 366 days
            database.execute("UPDATE grants SET expires_at = '2200-01-01 00:00:00.000000'")
        shutil.make_archive(OUTPUT_DIRECTORY / "data_dir", "zip", data_dir)  # with its WAL
    (OUTPUT_DIRECTORY / "backup.zip").unlink(missing_ok=True)
    run_command(data_dir, "backup", OUTPUT_DIRECTORY / "backup.zip")
    with run_server(data_dir, "plain") as (url, _):
        content = {"admin_token": admin_token} | asyncio.run(collect_responses(url, *results))
    (OUTPUT_DIRECTORY / "responses.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
