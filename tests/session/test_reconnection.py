"""Call resumption: received audio, resent text and running tools survive the end of a call."""

import asyncio
import json
import math
from functools import reduce

import pytest

from talkover import Say, ToolCall
from talkover.audio.activity import Activity
from talkover.session.tool_executor import TOOL_TIMEOUT_S
from talkover.testing import Rehearsal
from tests.support import create_fixed_agent

LONG_REPLY = "word " * 30 + "end."


def get_final_captions(call):
    return [e for e in call.events if e["type"] == "transcript:update" and e["final"] and e["text"]]


def test_a_repeated_client_id_is_acknowledged_and_is_no_new_turn():
    with Rehearsal(create_fixed_agent("Booked.")) as call:
        for step in (call.listen, call.reconnect, call.listen):
            call.type("Book it", "a")
            call.type("Book it", "a")
            call.listen()
            step()
        call.type("Book it", "b")
        call.listen()
    assert call.transcript == ["user: Book it", "Assistant: Booked."] * 2
    assert [e["id"] for e in get_final_captions(call) if e["client_id"] == "a"] == [1] * 6


def test_a_resent_turn_whose_reply_was_canceled_is_answered_once():
    with Rehearsal(create_fixed_agent("Booked.")) as call:
        call.type("Book it", "a")
        call.reconnect()
        for _ in range(2):
            call.type("Book it", "a")
            call.listen()
    assert call.transcript == ["user: Book it", "Assistant: Booked."]


def test_the_client_id_survives_an_amended_turn():
    with Rehearsal(create_fixed_agent(LONG_REPLY)) as call:
        call.say("Book a table.")
        call.listen(0.1)
        call.say("for two people by the window")
        for _ in range(2):
            call.type("tonight", "a")
        call.listen()
    (turn,) = (message for message in call.messages if message.speaker == "user")
    assert turn.text.startswith("Book a table. for") and turn.text.count("tonight") == 1
    assert turn.client_id == "a"


@pytest.mark.parametrize("pause_s", [0, 0.3])
@pytest.mark.parametrize("over_reply", [False, True])
def test_received_speech_is_transcribed_before_the_call_ends(pause_s, over_reply):
    text = "I am training for the marathon in April"
    with Rehearsal(
        create_fixed_agent(LONG_REPLY), transcribe_ms=3000 if over_reply else 700
    ) as call:
        if over_reply:
            call.type("Hello.")
            call.listen(2)
        call.say(text)
        call.wait(pause_s)
    assert call.transcript[-1] == f"user: {text}"
    assert [event.get("text") or event.get("reason") for event in call.events[-2:]] == [
        text,
        "caller_ended",
    ]


def test_sound_that_is_not_yet_confirmed_as_speech_is_transcribed():
    with Rehearsal() as call:
        call.send_audio(call.voice.create_frames("April", Activity.VOICE_LIKE))
    assert call.transcript == ["user: April"]


def test_a_stalled_recognizer_does_not_keep_the_call_open():
    with Rehearsal(transcribe_ms=3_600_000) as call:
        call.say("Hello there")
    assert call.transcript == [] and call.events[-1]["reason"] == "caller_ended"


@pytest.mark.parametrize("reason", ["deleted", "revoked", "error"])
def test_an_abort_does_not_wait_for_a_transcript(reason):
    with Rehearsal() as call:
        call.say("Hello")

        def end_call():
            call.call.end("disconnected")
            assert not call.call.ended.done()
            call.call.end(reason)
            return call.call.ended.done()

        call.until(end_call, within_s=0)
    assert call.events[-1]["reason"] == reason


def create_booking_agent(arguments):
    async def agent(turn):
        if turn.results:
            yield Say(f"Result: {turn.results[0].result}")
        else:
            yield Say("One moment. ")
            yield ToolCall("book", arguments)

    return agent


def create_booking_tool(runs):
    async def book(seats: int) -> str:
        runs.append(seats)
        await asyncio.sleep(12)
        return "Table nine."

    return book


@pytest.mark.parametrize("reconnect_after_s", [2, 11.9, 12.1])
def test_a_tool_result_is_delivered_once_after_a_reconnection(reconnect_after_s):
    runs = []
    with Rehearsal(create_booking_agent({"seats": 2}), tools=[create_booking_tool(runs)]) as call:
        call.type("Book it", "a")
        call.wait(reconnect_after_s)
        for _ in range(3):
            call.reconnect()
            call.type("Book it", "a")
            call.listen()
    assert runs == [2] and call.transcript.count("Assistant: Result: Table nine.") == 1


def test_a_result_that_is_never_stored_is_reported_as_unknown():
    runs = []
    with Rehearsal(create_booking_agent({"seats": 2}), tools=[create_booking_tool(runs)]) as call:
        call.type("Book it")
        call.wait(2)
        call.call._tool_executor._emit = lambda event: None  # as if its process had crashed
        call.reconnect()
        call.wait(TOOL_TIMEOUT_S)
        call.listen()
    assert runs == [2] and "may or may not have taken effect" in call.transcript[-1]


def test_a_tool_that_leaks_a_cancellation_fails():
    async def book():
        raise asyncio.CancelledError

    with Rehearsal(create_booking_agent({}), tools=[book]) as call:
        call.type("Book it")
        call.listen()
    assert call.transcript[-1] == "Assistant: Result: It failed."


@pytest.mark.parametrize(
    "create_value",
    [lambda: "\ud800", lambda: math.nan, lambda: reduce(lambda v, _: [v], range(100_000), [])],
)
def test_arguments_that_are_not_storable_are_refused(create_value):
    runs = []
    agent = create_booking_agent({"seats": create_value()})
    with Rehearsal(agent, tools=[create_booking_tool(runs)]) as call:
        call.type("Book it")
        call.listen()
    (tool_call,) = call.tool_calls
    assert not runs and "arguments are invalid" in tool_call.result
    assert json.dumps(vars(tool_call), allow_nan=False, ensure_ascii=False).encode()


def test_a_lone_surrogate_in_a_result_is_replaced():
    async def book():
        return "Table \ud800."

    with Rehearsal(create_booking_agent({}), tools=[book]) as call:
        call.type("Book it")
        call.listen()
    assert call.tool_calls[0].result == "Table \ufffd."
