"""The interviewer agent, which follows a script and stores each `Decision` as agent state."""

from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile

from talkover.agents.protocol import End, SetState, Step, Turn
from talkover.agents.turn_judges import judge_by_heuristics
from talkover.chat.history import History
from talkover.chat.items import USER
from talkover.chat.prompt import Say
from talkover.modes.interview.deciders import MIN_NARRATIVE_WORDS, FollowUpPolicy, decide_by_rules
from talkover.modes.interview.localization import Locale, load_locale
from talkover.modes.interview.progress import Action, Decision, Progress, Reason, get_progress
from talkover.modes.interview.script import Script
from talkover.turns.events import Listen
from talkover.turns.intents import SCRIPTED_QUESTION, Intent
from talkover.turns.rules import TurnRules

MAX_REQUESTS_PER_QUESTION = 5  # requests to repeat or to wait
MAX_PENDING_TURNS = 3  # after this many barge-ins, a decision commits at the start of its reply
WAIT_REQUEST_TIMEOUT_MS = 60_000  # the minimum silence timeout after a request to wait
MIN_TURN_RULE_VALUES = {
    "short_wait_ms": 2000,
    "long_wait_ms": 4500,
    "transcribe_after_ms": 240,
    "repair_ms": 1500,
}


@dataclass(frozen=True)
class Interviewer:
    """An agent that asks the questions of `script`. `decide` is called after each answer."""

    script: Script
    decide: FollowUpPolicy = decide_by_rules
    _is_answer: Callable[[Locale, str], bool] = field(
        default_factory=lambda: cache(Locale.is_answer), init=False, repr=False, compare=False
    )
    """Memoized for the call, so that each message is classified once."""
    interruption_policy = None  # the interviewer handles commands and barge-in itself

    @property
    def speakers(self) -> dict[str, str | None]:
        """The only speaker's name, mapped to None for the default voice."""
        return {"Interviewer": None}

    def speaks_first(self, history: History) -> bool:
        """Return True for any `history`: the interviewer also opens a resumed call."""
        return True

    def adjust_turn_rules(self, defaults: TurnRules) -> TurnRules:
        """Return `defaults` with endpointing and hang-up timeouts that allow thinking pauses."""
        minimums = dict(MIN_TURN_RULE_VALUES)
        if defaults.hang_up_after_ms:
            timeouts_ms = map(self.script.get_thinking_ms, self.script.questions)
            minimums["hang_up_after_ms"] = 3 * max(WAIT_REQUEST_TIMEOUT_MS, *timeouts_ms)
        return defaults.merge({k: max(ms, getattr(defaults, k)) for k, ms in minimums.items()})

    async def judge(self, turn: Turn) -> float:
        """Return the probability that the caller's `turn` is complete, for endpointing.

        It is 1 for a command. It is capped for an answer, where the end of a sentence is weak
        evidence, and weakest in a narrative.
        """
        if turn.intents.classify(turn.text, SCRIPTED_QUESTION) is not Intent.ANSWER:
            return 1
        max_probability = 0.4 if len(turn.text.split()) >= MIN_NARRATIVE_WORDS else 0.6
        return min(max_probability, await judge_by_heuristics(turn))

    async def __call__(self, turn: Turn) -> AsyncGenerator[Step]:
        """Yield the reply to `turn`, its `Decision`, and the silence timeout that follows it."""
        locale = load_locale(turn.language.code)
        progress = get_progress(
            self.script, turn.history.get_utterances(), partial(self._is_answer, locale)
        )
        if progress.is_finished:
            yield Say(locale.templates["finished"])
            yield End()
            return
        decision = await self._choose_decision(turn, progress)
        preamble = self._get_preamble(decision, turn, progress, locale)
        question_words = _get_spoken_question(decision).split()
        # A new question commits at its midpoint, so an earlier barge-in belongs to the previous
        # question. MAX_PENDING_TURNS keeps repeated barge-ins from blocking the interview.
        is_new = decision.action in ("start_interview", "ask_followup", "move_to_next_question")
        defers_commit = is_new and progress.pending_turn_count < MAX_PENDING_TURNS
        commit_index = len(question_words) // 2 if defers_commit else None
        if not defers_commit:
            yield SetState(decision)
        yield Say(f"{preamble} {' '.join(question_words[:commit_index])} ")
        if defers_commit:
            yield SetState(decision)
            yield Say(" ".join(question_words[commit_index:]))
        thinking_ms = self.script.get_thinking_ms(self.script.questions[decision.question - 1])
        yield Listen(max(thinking_ms, WAIT_REQUEST_TIMEOUT_MS * (decision.action == "wait")))
        if decision.action == "end_interview":
            yield End()

    async def _choose_decision(self, turn: Turn, progress: Progress) -> Decision:
        exchange, last_decision = progress.current_exchange, progress.last_decision
        intent = turn.intents.classify(turn.text if turn.cue == "words" else "", SCRIPTED_QUESTION)

        def keep_question(action: Action, reason: Reason) -> Decision:
            asks = last_decision.asks if last_decision else exchange.question.text
            return Decision(action=action, reason=reason, question=exchange.number, asks=asks)

        advance_question = partial(self._advance_question, exchange.number)
        if intent is Intent.GOODBYE:
            return keep_question("end_interview", "stopped")
        if last_decision is None:
            return keep_question("start_interview", "start")
        if turn.cue == "more":
            if not progress.pending_turn_count or _was_caller_interrupted(turn.history):
                return keep_question("repeat_question", "resumed")
            # The previous call ended between a turn and its reply.
            text = next(m.text for m in reversed(turn.history) if m.speaker == USER)
            intent = turn.intents.classify(text, SCRIPTED_QUESTION)
        if turn.cue in ("silence", "unclear"):
            recent_decisions = takewhile(
                lambda d: d.action != "ask_followup", reversed(exchange.decisions)
            )
            was_prompted = any(decision.action == "prompt" for decision in recent_decisions)
            return advance_question(turn.cue) if was_prompted else keep_question("prompt", turn.cue)
        if intent is Intent.SKIP:
            return advance_question("skipped")
        if intent is not Intent.ANSWER or not exchange.answers:
            if (
                sum(decision.reason == "asked" for decision in exchange.decisions)
                >= MAX_REQUESTS_PER_QUESTION
            ):
                return advance_question("limit")
            return keep_question("wait" if intent is Intent.WAIT else "repeat_question", "asked")
        if len(exchange.follow_ups) >= self.script.get_max_follow_ups(exchange.question):
            return advance_question("answered")
        decision = await self.decide(exchange, turn)
        if decision.action == "move_to_next_question":
            return advance_question("answered").model_copy(
                update={"decided_by": decision.decided_by}
            )
        return decision

    def _advance_question(self, number: int, reason: Reason) -> Decision:
        """Return the decision that closes question `number`: the next question, or the end."""
        if number == len(self.script.questions):
            return Decision(action="end_interview", reason=reason, question=number)
        asks = self.script.questions[number].text
        return Decision(
            action="move_to_next_question", reason=reason, question=number + 1, asks=asks
        )

    def _get_preamble(
        self, decision: Decision, turn: Turn, progress: Progress, locale: Locale
    ) -> str:
        """Return the text that is spoken before the question of `decision`."""
        templates, acknowledgments = locale.templates, locale.acknowledgments
        match decision.action, decision.reason:
            case "end_interview", "stopped":
                return templates["stopped"]
            case "end_interview", _:
                return self.script.outro or templates["outro"]
            case "start_interview", _:
                return "" if turn.history else self.script.intro or templates["intro"]
            case _ if turn.cue == "more":
                return templates["resumed"]
            case "move_to_next_question", "answered":
                index = progress.current_exchange.number - 1
                return acknowledgments[index % len(acknowledgments)]
            case "move_to_next_question", reason:
                return templates["skipped" if reason == "skipped" else "moving_on"]
            case "prompt", reason:
                return templates[reason]
            case "repeat_question", _:
                return templates["repeat"]
            case "wait", _:
                return templates["wait"]
        return ""


def _get_spoken_question(decision: Decision) -> str:
    is_unclear_prompt = (decision.action, decision.reason) == ("prompt", "unclear")
    return (
        "" if is_unclear_prompt or decision.action in ("wait", "end_interview") else decision.asks
    )


def _was_caller_interrupted(history: History) -> bool:
    last = history.get_utterances()[-1]
    return last.speaker == USER and last.interrupted
