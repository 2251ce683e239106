"""`SetState` commits only when playback passes the step."""

import pytest
from pydantic import BaseModel

from talkover.agents.protocol import SetState
from talkover.chat.prompt import Say
from talkover.testing import Rehearsal


class Counter(BaseModel):
    count: int


class CountingAgent:
    """Increments its state between two sentences, and records each turn's initial state."""

    def __init__(self):
        self.observed_counts = []

    async def __call__(self, turn):
        state = turn.get_state(Counter)
        self.observed_counts.append(state and state.count)
        yield Say("Bees live in large hives. ")
        yield SetState(Counter(count=state.count + 1 if state else 1))
        yield Say("The queen lays all of the eggs and the workers gather nectar all day long.")


@pytest.fixture
def agent():
    return CountingAgent()


@pytest.fixture
def call(agent):
    with Rehearsal(agent) as call:
        yield call


def get_stored_states(call):
    return [message.state for message in call.messages if message.state]


def complete_turn(call):
    call.type("Describe bees.")
    call.listen()


def test_each_turn_sees_the_state_of_the_last_played_reply(call, agent):
    for _ in range(3):
        complete_turn(call)
    assert agent.observed_counts == [None, 1, 2]
    assert call.messages[-1].get_state(Counter) == Counter(count=3)


@pytest.mark.parametrize(("played_s", "expected_count"), [(0.5, 1), (3, 2)])
def test_an_interrupted_reply_commits_only_if_playback_passed_the_step(
    call, agent, played_s, expected_count
):
    complete_turn(call)
    call.type("Describe bees.")
    call.listen(played_s)
    call.press_interrupt()
    assert call.messages[-1].interrupted
    assert get_stored_states(call)[-1] == {"count": expected_count}
    complete_turn(call)
    assert agent.observed_counts == [None, 1, expected_count]


def test_a_discarded_draft_commits_nothing(call, agent):
    call.say("Describe bees.")
    call.until(lambda: agent.observed_counts)
    assert call.messages == []
    call.say("And wasps.")
    call.listen()
    assert len(agent.observed_counts) > 1
    assert set(agent.observed_counts) == {None}
    assert get_stored_states(call) == [{"count": 1}]


@pytest.mark.parametrize(("played_s", "expected_count"), [(0.5, 1), (3, 2), (None, 2)])
def test_committed_state_survives_a_reconnection(call, agent, played_s, expected_count):
    complete_turn(call)
    call.type("Describe bees.")
    call.listen(played_s)
    call.reconnect()
    complete_turn(call)
    assert agent.observed_counts[-1] == expected_count
