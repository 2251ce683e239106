import pytest

from talkover import Say, languages
from talkover.modes.interview.agent import Interviewer
from talkover.modes.interview.script import Script
from talkover.modes.panel.agent import Panel
from talkover.modes.panel.characters import Character
from talkover.testing import Rehearsal

CONFIRMATION = languages.load_language("en").recording_stopped
REQUEST = "Please stop recording me."
SCRIPT = Script(title="Tea", max_follow_ups=0, questions=["Why do you drink tea?", "How much?"])


def get_recording_updates(call):
    return [event for event in call.events if event["type"] == "recording:update"]


def create_spy_agent(turns):
    async def agent(turn):
        turns.append(turn)
        yield Say("I heard you.")

    return agent


@pytest.mark.parametrize("method", [Rehearsal.say, Rehearsal.type])
def test_a_request_is_confirmed_without_the_agent(method):
    turns = []
    with Rehearsal(create_spy_agent(turns)) as call:
        method(call, REQUEST)
        call.listen()
        assert not turns and call.transcript == [f"user: {REQUEST}", f"Assistant: {CONFIRMATION}"]
        call.reconnect()
        call.type("Hello.")
        call.listen()
    assert [event["recording"] for event in get_recording_updates(call)] == [False]
    assert [message.text for message in turns[-1].history] == ["Hello."]


def test_a_request_in_a_longer_turn_takes_effect_before_the_turn_ends():
    turns, text = [], f"{REQUEST} Here is what I never told anyone about my last job."
    with Rehearsal(create_spy_agent(turns)) as call:
        call.say(text)
        assert get_recording_updates(call)
        call.listen()
    assert turns[-1].text == text and call.transcript[-1] == "Assistant: I heard you."


def test_a_mention_of_recording_is_an_ordinary_turn():
    with Rehearsal(create_spy_agent([])) as call:
        call.say("I had to stop recording my podcast.")
        call.listen()
    assert not get_recording_updates(call) and call.transcript[-1] == "Assistant: I heard you."


def test_a_request_just_before_hanging_up_counts():
    with Rehearsal() as call:
        call.say(REQUEST)
    assert get_recording_updates(call)


def test_the_turn_that_a_request_preempted_is_answered():
    with Rehearsal(create_spy_agent([])) as call:
        call.type("Hello.")
        call.type(REQUEST)
        call.listen()
    assert call.transcript[2:] == [f"Assistant: {CONFIRMATION}", "Assistant: I heard you."]


def test_a_panel_confirms_once():
    with Rehearsal(
        Panel([Character(id=name.lower(), name=name, persona="Kind.") for name in ("Ada", "Ben")])
    ) as call:
        call.listen()
        call.say(REQUEST)
        call.listen()
    assert call.transcript[-2:] == [f"user: {REQUEST}", f"Ada: {CONFIRMATION}"]


@pytest.mark.parametrize("heard_s", [None, 0.5])
def test_an_interview_question_stays_open(heard_s):
    with Rehearsal(Interviewer(SCRIPT)) as call:
        call.listen(heard_s)
        call.say(REQUEST)
        call.listen()
        heard = " ".join(call.transcript)
        assert CONFIRMATION in heard and heard.count("Why do you drink tea?") == 1
        assert "How much?" not in heard
        call.say("It keeps me awake.")
        call.listen()
    assert call.transcript[-1].endswith("How much?")
