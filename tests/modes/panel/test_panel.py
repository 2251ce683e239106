import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from talkover import EngineError, Say
from talkover.engines.protocols import LLM, Capabilities
from talkover.modes.panel.addressing import find_addressee
from talkover.modes.panel.agent import Panel
from talkover.modes.panel.characters import Character
from talkover.testing import Rehearsal, ScriptedTTS

NAMES = ["Ada", "Ben", "Nora"]
CAST = [
    Character(id=n, name=n, voice=v) for n, v in zip(NAMES, ["low", "middle", "high"], strict=True)
]


class PanelLLM(LLM):
    """Generates `reply` for every character, and gives each character its fixed `scores`."""

    name = "panel-llm"
    capabilities = Capabilities(
        tools=False, long_instructions=False, fast_prefill=False, shares_cpu=True
    )

    def __init__(self, scores=("111", "433", "222"), reply="{name} has a view. It is a long one."):
        self.scores, self.reply = scores and dict(zip(NAMES, scores, strict=True)), reply
        self.failing_speaker, self.max_concurrency, self.active_count = None, 0, 0

    async def generate(self, prompt):
        self.active_count += 1
        self.max_concurrency = max(self.max_concurrency, self.active_count)
        try:
            await asyncio.sleep(0.4)
        finally:
            self.active_count -= 1
        if prompt.schema:
            drafts = prompt.messages[-1]["content"].splitlines()[1:]
            digits = self.scores and "".join(self.scores[draft.split(":")[0]] for draft in drafts)
            yield Say(f'{{"digits": "{digits}"}}')
            return
        name, prefix = prompt.cache_key, prompt.prefix
        if prefix and name == self.failing_speaker:
            raise EngineError("The stream failed after the draft.")
        words = self.reply.format(name=name).split(" ")[len(prefix.split()) :]
        for word in words[: prompt.max_tokens]:
            yield Say(f" {word}")


class RecordingTTS(ScriptedTTS):
    def __init__(self):
        self.requests = []

    def speak(self, phrase, voice=None):
        self.requests.append((phrase, voice))
        return super().speak(phrase, voice)


def start_panel(llm=None, **options):
    return Rehearsal(
        Panel(CAST, "Bees"),
        llm=llm or PanelLLM(),
        **{"speaks_first": lambda history: False} | options,
    )


def get_speakers(call):
    return [message.speaker for message in call.messages]


def test_speaker_selection_picks_highest_score_and_limits_consecutive_replies():
    llm, tts = PanelLLM(), RecordingTTS()
    with start_panel(llm, tts=tts) as call:
        call.say("What about bees?")
        call.listen()
    assert get_speakers(call) == ["user", "Ben", "Nora", "Ada"]
    assert call.messages[1].speaker_selection["decided_by"] == "scores"
    best, *_ = scores = call.messages[1].speaker_selection["scores"]
    assert best == {"name": "Ben", "relevance": 4, "consistency": 3, "engagement": 3}
    assert (len(scores), llm.max_concurrency) == (3, 3)
    assert {(phrase.split()[0], voice) for phrase, voice in tts.requests if "view" in phrase} == {
        ("Ben", "middle"),
        ("Nora", "high"),
        ("Ada", "low"),
    }


def test_consecutive_replies_have_no_gap():
    with start_panel() as call:
        call.say("What about bees?")
        call.listen()
    gaps_ms = [b.start_ms - a.end_ms for a, b in pairwise(call.messages[1:])]
    assert gaps_ms == [0, 0]


def test_barge_in_cancels_generation_and_unselected_drafts_are_not_emitted():
    llm = PanelLLM()
    with start_panel(llm) as call:
        call.say("What about bees?")
        call.listen(1)
        call.say("Stop.")
        call.wait(20)
    assert get_speakers(call) == ["user", "Ben", "user"]
    assert llm.active_count == 0
    assert "Ada has" not in str(call.events) and "Nora has" not in str(call.events)


def test_tie_is_broken_by_idle_turns_then_cast_order():
    with start_panel(PanelLLM(["222"] * 3)) as call:
        call.say("What about bees?")
        call.listen()
    assert get_speakers(call) == ["user", *NAMES]
    assert call.messages[1].speaker_selection["decided_by"] == "tie"


def test_runner_up_speaks_if_selected_speaker_fails():
    llm = PanelLLM()
    llm.failing_speaker = "Ben"
    with start_panel(llm) as call:
        call.say("What about bees?")
        call.listen()
    assert call.transcript[1] == "Nora: Nora has a view. It is a long one."
    assert call.messages[1].speaker_selection["decided_by"] == "runner_up"
    assert not call.errors


def test_scoring_failure_is_recorded_as_fallback():
    with start_panel(PanelLLM(scores=None)) as call:
        call.say("What about bees?")
        call.listen()
    assert get_speakers(call)[1] == "Ada"
    assert call.messages[1].speaker_selection == {"decided_by": "fallback", "scores": []}


def test_no_speaker_is_starved_and_unaddressed_question_waits_for_caller():
    with start_panel(PanelLLM(reply="What do you think about that, then?")) as call:
        for _ in range(20):
            call.say("I like bees.")
            call.listen()
    assert get_speakers(call)[::2] == ["user"] * 20
    turn_counts = Counter(get_speakers(call)[1::2])
    assert min(turn_counts[name] for name in NAMES) >= 3


def test_character_addressed_by_question_speaks_next():
    with start_panel(PanelLLM(reply="Well then, what do you say, Ada?")) as call:
        call.say("Nora, is it so?")
        call.listen()
    assert get_speakers(call) == ["user", "Nora", "Ada"]


def test_reply_is_truncated_at_line_break():
    with start_panel(PanelLLM(reply="Is that really so, do you think?\nAda: No.")) as call:
        call.say("Nora, is it so?")
        call.listen()
    assert call.transcript[1:] == ["Nora: Is that really so, do you think?"]


def test_interrupted_reply_resumes_after_another_character_answers():
    with start_panel() as call:
        call.say("What about bees?")
        call.listen(1.5)
        call.say("Ada, is that so?")
        call.listen()
    assert get_speakers(call) == ["user", "Ben", "user", "Ada", "Ben"]
    assert call.messages[-1].text == "As I was saying: It is a long one."


def test_backchannel_does_not_stop_consecutive_replies():
    with start_panel() as call:
        call.say("What about bees?")
        call.listen(2.5)
        call.say("Right.")
        call.listen()
    assert get_speakers(call) == ["user", "Ben", "Nora", "Ada"]


def test_first_character_opens_conversation():
    with start_panel(speaks_first=lambda history: True) as call:
        call.listen()
    assert get_speakers(call)[0] == "Ada"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ben, what do you think of Ada's idea?", "Ben"),
        ("I agree with Ada. What do you think Ben?", "Ben"),
        ("Ada is wrong. Nora, back me up.", "Nora"),
        ("So Norah, what now?", "Nora"),
        ("Norah, what now?", "Nora"),
        ("Do you agree with that? nor", "Nora"),
        ("what does nora think", "Nora"),
        ("I'd like to hear from Ada.", "Ada"),
        ("It has been a long day.", None),
        ("Then, nor did I.", None),
    ],
)
def test_addressing_finds_addressee(text, expected):
    assert find_addressee(text, NAMES) == expected
