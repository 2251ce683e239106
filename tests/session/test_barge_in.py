"""Barge-in, backchannels and noise during a reply."""

import asyncio

import pytest

from talkover.chat.prompt import Say
from talkover.testing import Rehearsal, ScriptedLLM
from talkover.turns.rules import TurnRules
from tests.support import create_fixed_agent

STORY = "Bees live in hives. A queen lays the eggs. Workers gather nectar. Drones do very little."
ASIDE = "Sweet juice."
BRIDGE = "As I was saying:"


@pytest.fixture
def call():
    """A call two seconds into the reply `STORY`, in its second sentence."""
    with Rehearsal(create_fixed_agent(STORY, ASIDE, ASIDE, ASIDE)) as call:
        call.say("Describe bees.")
        call.listen(2)
        yield call


def assert_reply_completes(call):
    call.listen()
    assert call.transcript == ["user: Describe bees.", f"Assistant: {STORY}"]
    assert not call.messages[1].interrupted


def test_barge_in_stops_a_long_buffered_reply_within_two_frames():
    with Rehearsal(create_fixed_agent("Go on and on. " * 17, "")) as call:
        call.say("Talk.")
        call.listen(2)
        onset_index = len(call.audio) + 2
        call.say("No that is really not what I wanted to hear about at all.")
        call.wait(25)
    assert any(call.audio[onset_index - 1 : onset_index])
    assert not any(call.audio[onset_index + 2 :])


@pytest.mark.parametrize("words", ["okay", "Got it.", "Right.", "Mm-hmm.", "yes okay", "Um."])
def test_playback_resumes_after_a_backchannel(call, words):
    call.say(words)
    assert not call.speaking
    assert_reply_completes(call)


@pytest.mark.parametrize("heard_as", ["", "you", "Ha ha!"])
def test_playback_resumes_soon_after_noise(call, heard_as):
    call.cough(heard_as=heard_as)
    assert not call.speaking
    call.wait(0.5)
    assert call.speaking
    assert_reply_completes(call)


def test_playback_resumes_after_two_seconds_without_a_transcript():
    with Rehearsal(create_fixed_agent(STORY), transcribe_ms=60_000) as call:
        call.type("Describe bees.")
        call.listen(2)
        call.say("Hm")
        call.wait(1.9)
        assert not call.speaking
        call.wait(0.2)
        assert call.speaking


def test_word_count_does_not_distinguish_backchannel_from_barge_in(call):
    call.say("yes okay")
    call.listen(0.5)
    call.say("wait, listen")
    call.listen()
    assert call.messages[1].interrupted
    assert call.transcript[2:] == ["user: wait, listen"]


def test_sustained_speech_interrupts_regardless_of_its_words(call):
    for _ in range(5):
        call.say("okay")
        call.wait(0.3)
    assert call.messages[1].interrupted


def test_the_interrupted_reply_resumes_after_a_side_question(call):
    call.say("What is nectar?")
    call.listen()
    assert call.transcript[1:] == [
        "Assistant: Bees live in hives. A queen lays",
        "user: What is nectar?",
        f"Assistant: {ASIDE} {BRIDGE} {STORY.partition('. ')[2]}",
    ]


@pytest.mark.parametrize(
    "words", ["Never mind, what is honey?", "No, I meant wasps.", "Tell me about trains."]
)
def test_a_topic_change_discards_the_unheard_text(call, words):
    call.say(words)
    call.listen()
    assert call.transcript[-1] == f"Assistant: {ASIDE}"


@pytest.mark.parametrize("words", ["Stop.", "Never mind.", "Wait.", "Hold on, please."])
def test_a_stop_request_silences_the_agent_until_a_continue_request(call, words):
    call.say(words)
    stop_index = len(call.audio)
    call.wait(10)
    assert not any(call.audio[stop_index:])
    call.say("Go on.")
    call.listen()
    assert call.transcript[-1] == f"Assistant: {STORY.partition('. ')[2]}"


@pytest.mark.parametrize(("words", "is_resumed"), [("Wait.", True), ("Stop.", False)])
def test_wait_keeps_the_unheard_text_and_stop_discards_it(call, words, is_resumed):
    call.say(words)
    call.wait(3)
    call.say("What is nectar?")
    call.listen()
    assert (BRIDGE in call.transcript[-1]) == is_resumed


def test_unheard_text_is_discarded_after_repeated_barge_ins(call):
    for _ in range(3):
        call.say("What is nectar?")
        call.listen(1)
    call.listen()
    assert call.transcript[-1] == f"Assistant: {ASIDE}"


@pytest.mark.parametrize("after_s", [1.1, 1.5], ids=["over its last word", "over what follows"])
def test_a_backchannel_after_a_question_is_an_answer(after_s):
    with Rehearsal(
        create_fixed_agent("Shall I book it? It is cheap and it is near.", "Booked.")
    ) as call:
        call.say("Find a room.")
        call.listen(after_s)
        call.say("Okay.")
        call.listen()
    assert call.transcript[2:] == ["user: Okay.", "Assistant: Booked."]


def test_a_question_that_is_answered_early_is_not_asked_again():
    with Rehearsal(
        create_fixed_agent("Which day would suit you best this week?", "Booked.")
    ) as call:
        call.say("Book it.")
        call.listen(1.5)
        call.say("Next Tuesday.")
        call.listen()
    assert call.transcript[-1] == "Assistant: Booked."


def test_history_is_truncated_at_the_cursor_without_word_times():
    llm = ScriptedLLM([" ".join(map(str, range(1, 21))), "Fine."])
    with Rehearsal(llm=llm) as call:
        call.say("Count.")
        call.listen(1.5)
        call.press_interrupt()
        call.type("Where were you?")
        call.listen(0.1)
    reply = call.messages[1]
    assert reply.interrupted
    assert reply.text.split()[-1] in ("4", "5", "6")
    assert {"role": "assistant", "content": reply.text} in llm.prompts[-1]


def test_a_hang_up_keeps_only_played_words(call):
    call.hang_up()
    assert call.transcript[1:] == ["Assistant: Bees live in hives. A queen lays"]
    assert "Workers" not in str(call.events)


def test_an_interruption_cancels_the_agent():
    closed_turns = []

    async def generate_forever(turn):
        try:
            while True:
                yield Say("More words. ")
                await asyncio.sleep(0.5)
        finally:
            closed_turns.append(turn.text)

    with Rehearsal(generate_forever) as call:
        call.type("Talk.")
        call.listen(1)
        call.say("Stop.")
        call.wait(0.3)
        assert closed_turns == ["Talk."]


def test_turn_rules_apply_per_call():
    with Rehearsal(create_fixed_agent(STORY), rules=TurnRules(quiet_before_resume_ms=1500)) as call:
        call.type("Describe bees.")
        call.listen(1)
        call.cough()
        call.wait(1.4)
        assert not call.speaking


def test_backchannels_follow_the_call_language():
    with Rehearsal(create_fixed_agent(STORY), language="de") as call:
        call.say("Describe bees.")
        call.listen(2)
        call.say("Genau.")
        assert_reply_completes(call)
