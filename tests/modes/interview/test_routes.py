import asyncio
import csv
import io
import json

import aiohttp
import pytest

from talkover.app import Server
from talkover.chat.prompt import Say
from talkover.engines.protocols import LLM
from talkover.loadtest.caller import open_call
from talkover.settings import Settings
from tests.support import format_flags, run_server_process

pytestmark = pytest.mark.usefixtures("parametrized_store")

SCRIPT = {
    "title": "Tea",
    "intro": "Hi.",
    "max_follow_ups": 0,
    "questions": ["One?", "Two?", "Three?", "Four?"],
}


def get_agent_captions(caller):
    return [
        e for e in caller.get_events("transcript:update") if e["final"] and e["speaker"] != "user"
    ]


async def send_answers(caller, *texts):
    await caller.wait_until(lambda: get_agent_captions(caller))
    for text in texts:
        count = len(get_agent_captions(caller))
        caller.send("user:text", text=text)
        await caller.wait_until(lambda count=count: len(get_agent_captions(caller)) > count)


async def test_scripts_are_created_updated_and_deleted_except_the_default(api):
    created = await api("POST", "/api/scripts", data=b"title: Tea\nquestions: [Describe it.]")
    path = f"/api/scripts/{created['id']}"
    assert (await api("PUT", path, created | {"title": "Coffee"})) == await api("GET", path)
    assert [s["title"] for s in await api("GET", "/api/scripts")] == [
        "Coffee",
        "Onboarding feedback",
    ]
    assert await api("PUT", path, {"title": "No questions"}) == (400, "bad_request")
    await api("DELETE", path)
    assert await api("GET", path) == (404, "not_found")
    assert await api("DELETE", "/api/scripts/onboarding") == (409, "default_script")
    started = await api("POST", "/api/conversations", {"mode": "interview"})
    assert started["script"]["id"] == "onboarding"


async def test_a_second_call_supersedes_the_first_and_resumes_at_the_same_question(api):
    id = (await api("POST", "/api/scripts", SCRIPT))["id"]
    async with open_call(api.url, script_id=id, speech=False) as first_call:
        await send_answers(first_call, "First.", "Second.")
        async with open_call(
            api.url, conversation_id=first_call.conversation_id, speech=False
        ) as second_call:
            await send_answers(second_call, "Third.")
            assert first_call.get_events("conversation:ended")[0]["reason"] == "superseded"
            record = await second_call.fetch_conversation()
    assert [caption["text"] for caption in get_agent_captions(second_call)] == [
        "Let's pick up where we were. Three?",
        "Thanks, that helps. Four?",
    ]
    assert [action["question"] for action in record["actions"]] == [1, 2, 3, 3, 4]


async def test_an_interview_resumes_after_a_server_crash_during_a_question(storage_settings):
    flags = "--engines=scripted", *format_flags(storage_settings)
    with run_server_process(*flags) as (url, process):
        async with (
            aiohttp.ClientSession(url) as http,
            http.post("/api/scripts", json=SCRIPT) as created,
        ):
            id = (await created.json())["id"]
        async with open_call(url, script_id=id) as first_call:
            await send_answers(first_call)
            first_call.send("user:text", text="First.")
            await first_call.wait_until(
                lambda: first_call.get_events("transcript:update")[-1]["text"] == "Thank you."
            )
            process.kill()
    with run_server_process(*flags) as (url, _):
        async with open_call(
            url, conversation_id=first_call.conversation_id, speech=False
        ) as second_call:
            await send_answers(second_call)
            assert get_agent_captions(second_call)[0]["text"] == "Let's pick up where we were. Two?"


async def test_a_study_has_an_answer_grid_shared_themes_and_escaped_exports(api):
    script = await api("POST", "/api/scripts", SCRIPT)
    path = f"/api/scripts/{script['id']}"
    for trial, *texts in (
        (False, "The invite email never came.", "=HYPERLINK(1)", "Skip."),
        (True, "Only a try."),
        (False, "I lost my invite emails | <b>twice</b>.", "-2+3"),
    ):
        async with open_call(api.url, script_id=script["id"], trial=trial, speech=False) as caller:
            await send_answers(caller, *texts)
        await api("PUT", path, SCRIPT | {"questions": ["One?", "Two?", "New?"]})
    study = await api("GET", f"{path}/study")
    assert study["questions"] == ["One?", "Two?", "New?", "Three?", "Four?"]
    assert [(t["name"], t["participants"]) for t in study["themes"]] == [("Invite email", 2)]
    table = (await api("GET", f"{path}/study/export")).decode("utf-8-sig")
    assert [row[4:] for row in csv.reader(io.StringIO(table))][1:] == [
        ["'=HYPERLINK(1)", "", "(skipped)", "(unanswered)"],
        ["'-2+3", "(unanswered)", "", ""],
    ]
    assert rb"\| &lt;b&gt;twice" in await api("GET", f"{path}/study/export?format=markdown")


async def test_a_capable_llm_refines_the_findings_without_hallucinated_quotes(
    stack, storage_settings
):
    class AnalystLLM(LLM):
        name = "reader"

        async def generate(self, prompt):
            assessment = {
                "key_points": ["Likes oolong", 'Said "I hate tea"'],
                "coaching": "Add a number.",
            }
            themes = {
                "themes": [{"name": "Taste", "quotes": [2, 99]}, {"name": "None", "quotes": [0]}]
            }
            yield Say(json.dumps(themes if "themes" in prompt.schema["properties"] else assessment))

    settings = Settings(
        engines="scripted", auth=False, port=0, interview_decider="rules", **storage_settings
    )
    url = await stack.enter_async_context(Server(settings, given={"llm": [AnalystLLM()]}).serving())
    http = await stack.enter_async_context(aiohttp.ClientSession(url))
    script = SCRIPT | {"questions": [{"text": "One?", "requirement": "Brews tea"}, "Two?"]}
    id = (await (await http.post("/api/scripts", json=script)).json())["id"]
    async with open_call(url, script_id=id, speech=False) as caller:
        await send_answers(caller, "I brew oolong.", "It is smoky.")
    path = f"/api/conversations/{caller.conversation_id}/analysis"
    while (analysis := await (await http.get(path)).json())["status"] not in ("done", "failed"):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    findings = analysis["interview"]
    assert findings["questions"][0]["key_points"] == ["Likes oolong"]
    assert findings["requirements"][0]["feedback"] == "Add a number."
    assert [(t["name"], t["evidence"][0]["text"]) for t in findings["themes"]] == [
        ("Taste", "It is smoky.")
    ]
