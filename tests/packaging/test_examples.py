"""Each example is run as a user would run it."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from talkover import ToolCall
from talkover.loadtest.caller import open_call
from talkover.testing import Rehearsal, ScriptedLLM
from tests.support import run_server_process
from tests.vendors import KEY

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def example_environment(tmp_path):
    os.environ |= {"TALKOVER_PORT": "0", "TALKOVER_DATA_DIR": str(tmp_path)}
    os.environ["TALKOVER_ENGINES"] = "scripted"
    del os.environ["TALKOVER_AUTH"]


async def get_first_reply_text(url, token=""):
    async with open_call(url, token=token) as caller:
        caller.send("user:text", text="Hello")
        await caller.wait_until(lambda: len(caller.sounds) > 40)
        return caller.get_events("transcript:update")[-1]["text"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ([EXAMPLES / "answer_from_a_prompt.py"], "This is"),
        ([EXAMPLES / "run_a_quiz.py"], "What is"),
        (["-m", "talkover", "serve", f"--agent={EXAMPLES}/run_a_quiz.py:agent"], "What is"),
    ],
)
async def test_example_starts_a_server_that_replies(command, expected, tmp_path):
    with run_server_process(command=command) as (url, _):
        token = (tmp_path / "admin-token").read_text().strip()
        assert (await get_first_reply_text(url, token)).startswith(expected)


async def test_tutor_example_uses_its_own_llm(serve, vendors):
    os.environ |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{vendors.url}/v1"}
    example = runpy.run_path(EXAMPLES / "tutor_on_hosted_engines.py")
    assert (await get_first_reply_text(await serve(example["agent"]))).startswith("Paris is")
    assert vendors.requests[-1]["messages"][0]["content"] == "Teach Spanish. Be brief."
    await example["llm"].stop()


def test_booking_example_executes_its_tool():
    example = runpy.run_path(EXAMPLES / "book_a_table.py")
    llm = ScriptedLLM([ToolCall("book_table", {"day": "friday", "seats": 4}), "Done."])
    with Rehearsal(example["agent"], llm=llm) as call:
        call.say("Four seats on Friday.")
        call.listen()
    assert call.tool_calls[0].result == "Booked 4 seats for friday."


def test_rehearsal_example_prints_the_interruption():
    output = subprocess.check_output([sys.executable, EXAMPLES / "rehearse_an_interruption.py"])
    assert b"user: Rome, of course!" in output
