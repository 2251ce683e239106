import asyncio
import io

import av
import numpy as np
import pytest
from openapi_spec_validator import validate

from talkover.loadtest.caller import open_call
from tests.support import format_flags, run_server_process

pytestmark = pytest.mark.usefixtures("parametrized_store")


def make_messages(*texts):
    return [
        {
            "speaker": ("user", "Ada")[n % 2],
            "text": t,
            "start_ms": 5000 * n,
            "end_ms": 5000 * n + 2000,
        }
        for n, t in enumerate(texts)
    ]


def decode_channels(ogg):
    with av.open(io.BytesIO(ogg)) as file:
        return np.concatenate([frame.to_ndarray() for frame in file.decode(audio=0)], axis=1)


def find_onset_ms(channel, after_ms=0):
    return after_ms + np.flatnonzero(np.abs(channel[48 * after_ms :]) > 0.02)[0] / 48


async def test_search_and_pagination(api):
    for n in range(25):
        conversation = {
            "topic": f"Topic {n}",
            "messages": make_messages("Hello.", f"Café number{n} opens."),
        }
        await api("POST", "/api/conversations", conversation)

    async def search_topics(**query):
        page = await api("GET", "/api/conversations", params=query)
        return page["total"], [entry["topic"] for entry in page["conversations"]]

    assert await search_topics(offset=23) == (25, ["Topic 1", "Topic 0"])
    assert await search_topics(q="HELLO cafe numb", limit=1) == (25, ["Topic 24"])
    assert await search_topics(q="number7") == (1, ["Topic 7"])
    for words in ['" OR 1', "%", "hello NOT", "*", "text:x", "_"]:
        assert await search_topics(q=words) == (0, [])
    assert await api("GET", "/api/conversations?limit=0") == (400, "bad_request")


async def test_exports_escape_transcript_text(api):
    text = "<script>x</script> [a](b) *c*\n\n00:00.000 --> 00:01.000\n# d"
    conversation = await api(
        "POST", "/api/conversations", {"topic": "<i>", "messages": make_messages(text, "Hi.")}
    )
    path = f"/api/conversations/{conversation['id']}/export?format="
    markdown, vtt = [(await api("GET", path + kind)).decode() for kind in ("markdown", "vtt")]
    assert "<" not in markdown and r"\[a\](b) \*c\*" in markdown and "\n# d" not in markdown
    assert vtt.count("-->") == 2 and "<script" not in vtt
    assert "00:00:05.000 --> 00:00:07.000\n<v Ada>Hi." in vtt
    assert (await api("GET", path + "json"))["messages"][0]["text"] == text
    assert await api("GET", path + "audio") == (404, "not_recorded")


async def test_a_recording_stays_aligned_with_the_transcript_across_a_reconnection(
    api, synthesize_speech, tmp_path
):
    resume_options = {}
    for _ in range(2):
        async with open_call(api.url, **resume_options) as caller:
            await asyncio.sleep(0.7)
            await caller.say(synthesize_speech("Tell me about bees."))
            await caller.wait_until(lambda: len(caller.sounds) > 30)
            resume_options = {"conversation_id": caller.conversation_id}
    path = f"/api/conversations/{caller.conversation_id}"
    await asyncio.sleep(0.5)
    messages = (await api("GET", path))["messages"]
    left, right = decode_channels(await api("GET", f"{path}/recording"))
    assert len(messages) == 4
    for message in messages:
        channel, start_ms = left if message["speaker"] == "user" else right, message["start_ms"]
        assert find_onset_ms(channel, max(0, start_ms - 500)) == pytest.approx(start_ms, abs=200)

    assert (await api("GET", "/api/conversations?q=weather"))["total"] == 1
    await api("DELETE", path)
    assert await api("GET", path) == (404, "not_found")
    assert (await api("GET", "/api/conversations?q=weather"))["total"] == 0
    assert not list(tmp_path.glob("recordings/*"))


async def test_deleting_a_live_conversation_ends_its_call_and_leaves_no_audio(api, tmp_path):
    async with open_call(api.url) as caller:
        await asyncio.sleep(1.3)
        await api("DELETE", f"/api/conversations/{caller.conversation_id}")
        await caller.wait_until(lambda: caller.get_events("conversation:ended"))
    assert not list(tmp_path.glob("recordings/*"))


@pytest.mark.parametrize(("server", "call"), [(False, True), (True, False)])
async def test_recording_can_be_turned_off(serve, tmp_path, server, call):
    async with open_call(await serve(record=server), record=call) as caller:
        await asyncio.sleep(1.3)
        assert caller.events[0]["recording"] is False
        assert (await caller.fetch_conversation())["recorded"] is False


async def test_a_killed_server_loses_no_utterance_and_under_two_seconds_of_audio(
    serve, client, storage_settings, tmp_path
):
    storage_settings["recordings"] = str(tmp_path / "audio")  # a bucket is written less often
    api = client(await serve())
    text = "Robert'); DROP TABLE messages; -- ☃"
    with run_server_process("--engines=scripted", *format_flags(storage_settings)) as (
        url,
        process,
    ):
        async with open_call(url) as caller:
            caller.send("user:text", text=text)
            await caller.wait_until(lambda: len(caller.sounds) > 190)
            process.kill()
    path = f"/api/conversations/{caller.conversation_id}"
    question, *replies = (await api("GET", path))["messages"]
    assert question["text"] == text
    # The reply in progress is added once the other server has closed the crashed call.
    assert [(m["speaker"], m["interrupted"]) for m in replies] in ([], [("Assistant", True)])
    _, right = decode_channels(await api("GET", f"{path}/recording"))
    assert len(right) / 48_000 > caller.counts["frames"] / 50 - 2
    assert right[-48_000:].std() > 0.05


async def test_the_openapi_description_is_valid(api):
    description = await api("GET", "/openapi.json")
    validate(description)
    assert set(description["paths"]["/api/agents/{id}"]) == {"put", "delete"}
