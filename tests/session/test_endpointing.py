"""Endpointing and speculative generation."""

import asyncio

import pytest

from talkover.chat.prompt import Say
from talkover.testing import Rehearsal
from talkover.turns.events import Transcript
from talkover.turns.rules import TurnRules
from tests.support import create_fixed_agent


def measure_reply_ms(call, words):
    call.say(words)
    ended_ms = call.now_ms
    call.until(lambda: call.speaking)
    return call.now_ms - ended_ms


@pytest.mark.parametrize(
    ("words", "min_ms", "max_ms"),
    [
        ("What time is it?", 300, 340),
        ("I would like a table.", 300, 700),
        ("I would like a table and", 1800, 1840),
        ("My number is 555.", 1400, 1840),
        ("Hello.", 1400, 1840),
    ],
)
def test_the_endpointing_delay_depends_on_the_text(words, min_ms, max_ms):
    with Rehearsal() as call:
        assert min_ms <= measure_reply_ms(call, words) <= max_ms


@pytest.mark.parametrize(("score", "expected_ms"), [(1, 300), (0.5, 1050), (0, 1800)])
def test_a_custom_judge_sets_the_endpointing_delay(score, expected_ms):
    async def judge(turn):
        return score

    with Rehearsal(judge=judge) as call:
        assert measure_reply_ms(call, "Some words.") == pytest.approx(expected_ms, abs=40)


def test_speech_early_in_a_reply_amends_the_previous_turn():
    with Rehearsal(create_fixed_agent("Nice to meet you. How can I help?")) as call:
        call.say("My name is Ada.")
        call.listen(0.3)
        call.say("Lovelace.")
        call.listen()
    assert call.transcript == [
        "user: My name is Ada. Lovelace.",
        "Assistant: Nice to meet you. How can I help?",
    ]


def test_speech_before_the_first_sample_joins_the_turn():
    async def slow_agent(turn):
        await asyncio.sleep(2)
        yield Say(f"You said {turn.text}")

    with Rehearsal(slow_agent) as call:
        call.say("Is it far?")
        call.wait(1)
        call.say("By bus?")
        call.listen()
    assert call.transcript == ["user: Is it far? By bus?", "Assistant: You said Is it far? By bus?"]


def test_the_endpointing_delay_adapts_to_a_caller_with_long_pauses():
    with Rehearsal(create_fixed_agent("I see what you mean there.")) as call:
        baseline_ms = measure_reply_ms(call, "Is it far?")
        call.wait(0.5)
        call.say("By bus?")
        call.listen()
        assert measure_reply_ms(call, "Is it near?") > baseline_ms + 100


def test_a_final_transcript_without_voice_activity_is_a_turn():
    with Rehearsal(create_fixed_agent("Shall I?", "Done.")) as call:
        call.type("Book it.")
        call.listen()
        call.dispatch_event(Transcript("yes", call.now_ms - 500, call.now_ms - 200, final=True))
        call.wait(0.5)
        assert call.speaking
        assert call.transcript[-1] == "user: yes"


def test_a_late_echo_transcript_is_dropped_but_the_same_caller_words_are_kept():
    with Rehearsal(create_fixed_agent("Tea or coffee?", "Coming up.")) as call:
        call.type("A drink.")
        call.listen(0.9)
        played_ms = call.now_ms
        call.wait(1)
        call.dispatch_event(Transcript("or coffee", played_ms - 450, played_ms + 150, final=True))
        call.say("Coffee.")
        call.listen()
    assert call.transcript[2:] == ["user: Coffee.", "Assistant: Coming up."]


def test_the_reply_is_generated_during_the_endpointing_delay():
    async def slow_agent(turn):
        await asyncio.sleep(0.8)
        yield Say("Hello to you.")

    with Rehearsal(slow_agent) as call:
        assert measure_reply_ms(call, "Hello.") <= 1540
    (metrics,) = (event for event in call.events if event["type"] == "turn:metrics")
    assert (metrics["drafts"], metrics["drafts_used"]) == (1, 1)
    stages = sum(metrics[f"{stage}_ms"] for stage in ("stt", "llm", "tts", "wait"))
    assert stages == metrics["reply_ms"] == pytest.approx(1500, abs=40)


def test_drafts_are_limited_and_emit_no_events():
    turn_texts = []

    async def agent(turn):
        turn_texts.append(turn.text)
        yield Say(f"Reply {len(turn_texts)}.")

    with Rehearsal(agent, rules=TurnRules(drafts_per_turn=2)) as call:
        for _ in range(5):
            call.say("More words.")
            call.wait(0.4)
        call.listen()
    assert len(turn_texts) == 3
    assert call.transcript[1:] == ["Assistant: Reply 3."]
    assert "Reply 1" not in str(call.events)


def test_provisional_captions_are_emitted_during_speech():
    with Rehearsal() as call:
        call.say("one two three four five six")
        captions = [e for e in call.events if e["type"] == "transcript:update"]
        assert (captions[0]["text"], captions[0]["final"]) == ("one two three", False)


def test_a_three_minute_turn_is_transcribed_whole():
    words = " ".join(f"w{n}" for n in range(600))
    with Rehearsal() as call:
        call.say(words)
        call.listen()
    assert call.messages[0].text == words


def test_push_to_talk_ignores_pauses_and_commits_on_release():
    with Rehearsal() as call:
        call.press_talk(True)
        call.say("Is it far?")
        call.wait(5)
        call.say("I mean and")
        call.press_talk(False)
        call.wait(0.2)
        assert call.speaking
        assert call.transcript == ["user: Is it far? I mean and"]


def test_silence_causes_one_check_in_and_then_a_hang_up():
    with Rehearsal() as call:
        call.until(call.call.ended.done)
        assert call.now_ms == pytest.approx(180_000, abs=100)
    assert call.transcript == ["Assistant: Are you still there?"]


@pytest.mark.parametrize(
    ("words", "ends"), [("Thanks, goodbye.", True), ("How do the French say goodbye?", False)]
)
def test_a_goodbye_ends_the_call(words, ends):
    with Rehearsal(create_fixed_agent("Very well.")) as call:
        call.say(words)
        call.wait(10)
        assert call.call.ended.done() == ends


def test_speech_after_a_goodbye_cancels_the_hang_up():
    with Rehearsal(create_fixed_agent("Bye.", "Noon.")) as call:
        call.say("Goodbye.")
        call.listen(1)
        call.say("What time is it?")
        call.wait(10)
        assert not call.call.ended.done()
