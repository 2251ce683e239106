"""Real WebRTC calls to a server on scripted engines."""

import asyncio
import json

import aiohttp
import msgpack
import psutil
import pytest

from talkover.engines.scripted import ANSWER, QUESTION
from talkover.loadtest.caller import open_call


def get_final_captions(caller):
    return [event for event in caller.get_events("transcript:update") if event["final"]]


async def test_a_turn_its_reply_and_a_barge_in_are_stored(serve, synthesize_speech):
    async with open_call(await serve()) as caller:
        await caller.say(synthesize_speech("What is the weather like?"))
        await caller.wait_until(lambda: len(caller.sounds) > 70)
        await caller.say(synthesize_speech("And what about tomorrow?"))
        await caller.wait_until(lambda: len(get_final_captions(caller)) >= 3)
        question, answer, *_ = (await caller.fetch_conversation())["messages"]
    assert (question["speaker"], question["text"]) == ("user", QUESTION)
    assert answer["interrupted"]
    assert answer["text"] and ANSWER.startswith(answer["text"] + " ")
    assert question["start_ms"] < question["end_ms"] < answer["start_ms"] < answer["end_ms"]
    assert caller.events[0]["type"] == "conversation:started"
    assert {"status:update", "agent:speaking", "turn:metrics"} <= {e["type"] for e in caller.events}


async def test_the_server_answers_in_the_encoding_last_used(serve):
    async with open_call(await serve()) as caller:
        caller.channel.send(msgpack.packb({"type": "user:text", "text": "Hi"}))
        await caller.wait_until(lambda: get_final_captions(caller))
        caller.send("conversation:end")
        await caller.wait_until(lambda: caller.get_events("conversation:ended"))
    assert get_final_captions(caller)[0]["binary"]
    assert not caller.events[-1]["binary"]


async def test_invalid_messages_get_errors_and_the_call_continues(serve):
    invalid_messages = [
        ("{", "bad_message"),
        ("[" * 9000, "bad_message"),
        (b"\xc1", "bad_message"),
        (b"\x91" * 9000, "bad_message"),
        ('{"type": "dance"}', "bad_message"),
        ('{"type": "user:text", "text": " "}', "bad_message"),
        ('{"type": "user:text", "text": "\\ud800"}', "bad_message"),
        ('{"type": "rules:update", "rules": {"repair_ms": -1}}', "bad_message"),
        (json.dumps({"type": "user:text", "text": "a" * 40_000}), "too_large"),
    ]
    async with open_call(await serve()) as caller:
        for message, _ in invalid_messages:
            caller.channel.send(message)
        caller.send("user:text", text="Still there?")
        await caller.wait_until(lambda: caller.sounds)
    assert [error["code"] for error in caller.get_events("error")] == [
        code for _, code in invalid_messages
    ]


async def test_a_new_offer_takes_over_its_conversation(serve):
    url = await serve()
    async with open_call(url) as first:
        first.send("user:text", text="One")
        await first.wait_until(lambda: len(first.sounds) > 30)
        async with open_call(url, conversation_id=first.conversation_id) as second:
            second.send("user:text", text="Two")
            await second.wait_until(lambda: get_final_captions(second))
            record = await second.fetch_conversation()
    assert first.get_events("conversation:ended")[0]["reason"] == "superseded"
    assert [m["speaker"] for m in record["messages"]] == ["user", "Assistant", "user"]


async def test_rules_are_per_call(serve):
    url = await serve()
    async with (
        open_call(url, rules={"hang_up_after_ms": 200}) as short_call,
        open_call(url) as default_call,
    ):
        await short_call.wait_until(lambda: short_call.get_events("conversation:ended"))
        assert not default_call.get_events("conversation:ended")


async def test_a_full_server_refuses(serve):
    url = await serve(max_calls=1)
    async with open_call(url):
        with pytest.raises(ConnectionRefusedError, match="--max-calls"):
            async with open_call(url):
                pass


async def test_calls_leak_no_sockets_with_or_without_an_end_message(serve):
    url, process = await serve(), psutil.Process()
    initial_count = len(process.net_connections("udp"))
    for goodbye in [True, False] * 5:
        async with open_call(url) as caller:
            if goodbye:
                caller.send("conversation:end")
    async with aiohttp.ClientSession(url) as http, asyncio.timeout(10):
        while (await (await http.get("/healthz")).json())["calls"] or (  # noqa: ASYNC110
            len(process.net_connections("udp")) > initial_count
        ):
            await asyncio.sleep(0.1)
    assert len(process.net_connections("udp")) == initial_count
