"""A turn's cost is counted in characters matched against phrase lists, which dominate it."""

import pytest

from talkover import languages
from talkover.agents.protocol import SetState, Turn
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.modes.interview.agent import Interviewer
from talkover.modes.interview.script import Script
from talkover.testing import ScriptedLLM
from talkover.text import language

ENGLISH = languages.load_language("en")
SCRIPT = Script(title="Tea", questions=[f"Question {number}?" for number in range(100)])
PLAIN_ANSWER = "The oolong tasted smoky, arrived scalding hot, and came in a chipped pot."


@pytest.fixture
def scanned_lengths(monkeypatch):
    lengths, normalize = [], language.normalize_words
    monkeypatch.setattr(
        language, "normalize_words", lambda t: lengths.append(len(t)) or normalize(t)
    )
    return lengths


@pytest.mark.parametrize("is_reply_heard", [True, False])
@pytest.mark.parametrize(
    "text",
    [PLAIN_ANSWER, "a," * 2000, "um, " * 1000, ",".join(map(str, range(1000)))],
    ids=lambda text: text[:6],
)
async def test_turn_cost_does_not_grow_with_history_length(text, is_reply_heard, scanned_lengths):
    interviewer, history, costs = Interviewer(SCRIPT), History(), []
    for index in range(60):
        history = history.append_items(Message(USER, f"{index + 100 * is_reply_heard} {text}"))
        scanned_lengths.clear()
        steps = [step async for step in interviewer(Turn(history, ENGLISH, ScriptedLLM()))]
        costs.append(sum(scanned_lengths))
        assert len(scanned_lengths) < 400
        if is_reply_heard or index == 0:
            (set_state,) = [step for step in steps if isinstance(step, SetState)]
            history = history.append_items(
                Message("Interviewer", "Next?", state=set_state.state.model_dump())
            )
    assert 0 < max(costs[-10:]) <= 1.2 * max(costs[:10])
