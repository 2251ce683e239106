from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkover import EngineError, Say, ToolCall, TurnRules, languages
from talkover.modes.interview.agent import MAX_REQUESTS_PER_QUESTION, Interviewer
from talkover.modes.interview.analysis.findings import compute_findings
from talkover.modes.interview.deciders import decide_by_llm, decide_by_rules
from talkover.modes.interview.localization import load_locale
from talkover.modes.interview.script import Script
from talkover.testing import Rehearsal, ScriptedLLM, ScriptedTTS
from talkover.turns.events import Signal
from talkover.turns.intents import SCRIPTED_QUESTION, Intent
from talkover.turns.phrase_classifier import SCRIPT_COMMANDS

SCRIPT = Script(
    title="Tea",
    intro="Hello.",
    thinking_seconds=10,
    questions=[
        "How was the tea today?",
        "Which cup did you pick, and why?",
        "What would you change?",
    ],
)
FULL_ANSWER = "The oolong tasted smoky and arrived scalding hot in a chipped porcelain pot."
ENGLISH = load_locale("en")


def start_interview(script=SCRIPT, decide=decide_by_rules, **options):
    interviewer = Interviewer(script, decide)
    return Rehearsal(interviewer, rules=interviewer.adjust_turn_rules(TurnRules()), **options)


def wait_for_reply(call):
    """Wait until the interviewer's next message is complete, and return its text."""
    count = sum(m.speaker != "user" for m in call.messages)
    call.until(lambda: sum(m.speaker != "user" for m in call.messages) > count, 200)
    return call.messages[-1].text


def say_and_get_reply(call, text):
    call.say(text)
    return wait_for_reply(call)


def get_decisions(call):
    return [
        (m.state["action"], m.state["reason"], m.state["question"])
        for m in call.messages
        if m.state
    ]


def get_statuses(call):
    return [q.status for q in compute_findings(SCRIPT, call.messages, ENGLISH).questions]


def test_vague_answer_gets_follow_up_with_excerpt_up_to_max_follow_ups():
    with start_interview() as call:
        assert wait_for_reply(call) == "Hello. How was the tea today?"
        assert "Good" in say_and_get_reply(call, "Good.")
        assert say_and_get_reply(call, "Fine.").endswith("Which cup did you pick, and why?")
        assert say_and_get_reply(call, FULL_ANSWER).endswith("What would you change?")
        assert "last question" in say_and_get_reply(call, FULL_ANSWER)
        call.until(call.call.ended.done, 10)
        assert [action for action, _, _ in get_decisions(call)] == [
            "start_interview",
            "ask_followup",
            "move_to_next_question",
            "move_to_next_question",
            "end_interview",
        ]


def test_silence_timeout_prompts_once_then_marks_question_unanswered():
    with start_interview() as call:
        wait_for_reply(call)
        call.wait(9.5)
        assert len(call.messages) == 1 and not call.speaking
        assert wait_for_reply(call).endswith("How was the tea today?")
        assert wait_for_reply(call).endswith("and why?")
        assert get_statuses(call)[0] == "unanswered"


def test_empty_transcript_prompts_once_and_non_speech_noise_does_not():
    with start_interview() as call:
        wait_for_reply(call)
        call.cough(1.2)
        call.wait(5)
        assert len(call.messages) == 1
        for expected in ("say it again?", "and why?"):
            for _ in range(5):
                call.send_audio(call.voice.create_frames(""))
            assert wait_for_reply(call).endswith(expected)
        assert get_statuses(call)[0] == "unclear"


def test_caller_busy_signal_resets_silence_timeout():
    with start_interview() as call:
        wait_for_reply(call)
        for _ in range(8):
            call.wait(5)
            call.dispatch_event(Signal.CALLER_BUSY)
        assert len(call.messages) == 1


def test_repeat_wait_skip_and_stop_commands_are_executed():
    with start_interview() as call:
        wait_for_reply(call)
        assert say_and_get_reply(call, "Sorry, can you repeat that?").endswith("tea today?")
        assert say_and_get_reply(call, "Give me a moment.") == "Take your time."
        call.wait(50)
        assert say_and_get_reply(call, "Skip.") == "No problem. Which cup did you pick, and why?"
        assert "stop here" in say_and_get_reply(call, "I'd like to stop.")
        assert get_statuses(call) == ["skipped", "unanswered", "not_reached"]


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        ("Could you repeat the question, please?", Intent.REPEAT),
        ("What?", Intent.REPEAT),
        ("Can we skip this one?", Intent.SKIP),
        ("Hmm, let me think about that.", Intent.WAIT),
        (f"{FULL_ANSWER} {FULL_ANSWER} Actually, I'd like to stop now.", Intent.GOODBYE),
        ("I had to repeat that step three times.", Intent.ANSWER),
        ("I'd skip it.", Intent.ANSWER),
        ("I'd like to stop getting so many emails.", Intent.ANSWER),
        (f"Give me a moment. {FULL_ANSWER} {FULL_ANSWER}", Intent.ANSWER),
        ("No.", Intent.ANSWER),
    ],
)
def test_a_command_is_distinguished_from_an_answer_that_uses_its_words(text, intent):
    assert ENGLISH.intents.classify(text, SCRIPTED_QUESTION) is intent


@pytest.mark.parametrize("code", languages.list_language_codes())
def test_every_language_has_every_template_and_command(code):
    assert load_locale(code).templates.keys() == ENGLISH.templates.keys()
    assert languages.load_language(code).script_commands.keys() == SCRIPT_COMMANDS.keys()


def test_pause_does_not_end_answer_and_speculative_reply_commits_no_decision():
    with start_interview() as call:
        wait_for_reply(call)
        call.say("It was good.")
        call.wait(2.8)
        assert say_and_get_reply(call, FULL_ANSWER).endswith("and why?")
        assert call.call.counts["drafts"] > call.call.counts["drafts_used"]
        assert call.messages[1].text == f"It was good. {FULL_ANSWER}"
        assert get_decisions(call)[1:] == [("move_to_next_question", "answered", 2)]


def test_early_barge_in_is_attributed_to_previous_question():
    long_question = (
        "Which of the many cups on the long shelf by the window did you pick, and why that one?"
    )
    script = Script(title="Tea", questions=["How was it?", long_question])
    with start_interview(script) as call:
        wait_for_reply(call)
        call.say(FULL_ANSWER)
        call.listen(2)
        call.say("Also the milk was sour.")
        assert wait_for_reply(call).endswith(long_question)
        first, second = compute_findings(script, call.messages, ENGLISH).questions
        assert "Also the milk was sour." in first.key_points and not second.quotes


def test_three_minute_answer_is_one_message_with_accurate_quote_timestamps():
    word_start_ms = {}
    with start_interview() as call:
        wait_for_reply(call)
        for index in range(540):
            word_start_ms[word := f"w{index}" + "." * (index % 9 == 8)] = call.now_ms
            call.say(word)
            call.wait(0.9 * (index % 27 == 26))
        wait_for_reply(call)
        assert call.messages[1].text == " ".join(word_start_ms)
        quotes = compute_findings(SCRIPT, call.messages, ENGLISH).questions[0].quotes
        assert len(quotes) == 3
        for quote in quotes:
            assert quote.text in call.messages[1].text
            assert abs(quote.start_ms - word_start_ms[quote.text.split()[0]]) <= 200


@pytest.mark.parametrize(
    ("reply", "answer", "action", "decided_by"),
    [
        (ToolCall("ask_followup", {"question": "Why smoky?"}), FULL_ANSWER, "ask_followup", "llm"),
        (ToolCall("move_to_next_question"), FULL_ANSWER, "move_to_next_question", "llm"),
        (ToolCall("move_to_next_question"), "Good.", "ask_followup", "rules"),
        (ToolCall("end_interview"), "This is not for me after all.", "end_interview", "llm"),
        (ToolCall("ask_followup", {"question": 7}), FULL_ANSWER, "move_to_next_question", "rules"),
        (ToolCall("dance"), FULL_ANSWER, "move_to_next_question", "rules"),
        ("I call no function.", "Good.", "ask_followup", "rules"),
    ],
)
def test_llm_decider_falls_back_to_rules(reply, answer, action, decided_by):
    with start_interview(decide=decide_by_llm, llm=ScriptedLLM([reply])) as call:
        wait_for_reply(call)
        say_and_get_reply(call, answer)
        state = call.messages[-1].state
        assert (state["action"], state["decided_by"]) == (action, decided_by)


class UnreliableLLM(ScriptedLLM):
    def __init__(self, steps):
        self.steps = steps

    async def generate(self, prompt):
        step = self.steps[len(prompt.messages[-1]["content"]) % len(self.steps)]
        if step is None:
            raise EngineError("The LLM is unavailable.")
        yield step


ANSWERS = [
    FULL_ANSWER,
    "Good.",
    "No.",
    "I don't know.",
    "Repeat that.",
    "Wait.",
    "Skip.",
    "Um.",
    "?!",
    Signal.UNCLEAR_SPEECH,
    None,
]
DECISIONS = [
    ToolCall("ask_followup", {"question": "Why so?"}),
    ToolCall("move_to_next_question"),
    Say("Hm."),
    None,
]


@given(
    st.lists(st.sampled_from(ANSWERS) | st.text(min_size=1, max_size=20), min_size=1, max_size=8),
    st.lists(st.sampled_from(DECISIONS), min_size=1, max_size=3),
    st.integers(0, 3),
)
def test_interview_terminates_within_limits_for_any_answers(answers, decisions, limit):
    script = SCRIPT.model_copy(update={"max_follow_ups": limit, "thinking_seconds": 2})
    max_turns = len(script.questions) * (2 * (1 + limit) + MAX_REQUESTS_PER_QUESTION)
    with start_interview(
        script, decide_by_llm, llm=UnreliableLLM(decisions), tts=ShortAudioTTS()
    ) as call:
        wait_for_reply(call)
        for turn in range(max_turns + 1):
            if get_decisions(call)[-1][0] == "end_interview":
                break
            answer = answers[turn % len(answers)]
            if answer is Signal.UNCLEAR_SPEECH:
                call.dispatch_event(answer)
            elif answer or get_decisions(call)[-1][0] == "wait":
                call.type(answer or "Skip.")
            wait_for_reply(call)
        assert get_decisions(call)[-1][0] == "end_interview"
        follow_up_numbers = [
            number for action, _, number in get_decisions(call) if action == "ask_followup"
        ]
        assert all(follow_up_numbers.count(number) <= limit for number in follow_up_numbers)
        assert [n for _, _, n in get_decisions(call)] == sorted(
            n for _, _, n in get_decisions(call)
        )


class ShortAudioTTS(ScriptedTTS):
    async def speak(self, phrase, voice=None):
        async for speech in super().speak(phrase):
            yield replace(speech, pcm=speech.pcm[:960])
