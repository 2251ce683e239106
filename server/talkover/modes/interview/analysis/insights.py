"""Refines an interview's findings with an LLM, which cites quotes by number and so invents none."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from talkover.analysis.quote_verification import has_only_verbatim_quotes
from talkover.chat.prompt import ChatMessage
from talkover.modes.interview.analysis.findings import MAX_KEY_POINTS, Findings, Theme
from talkover.modes.interview.analysis.themes import MAX_THEMES
from talkover.modes.interview.progress import QuestionState

MAX_INPUT_CHARS = 12_000
SYSTEM_PROMPT = "You analyse an interview. Use only what was said, and write in {language}."
ANSWER_PROMPT = """Question: {text}
Meant to show: {goal}
Answer: {answer}

Give up to three key points, and two sentences of coaching for whoever answered."""
THEMES_PROMPT = (
    "{quotes}\n\nName the themes that run through these quotes, each with its quotes' numbers."
)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


# These classes are sent to the model as JSON schemas, which include their names and docstrings.
class _Reading(_StrictModel):
    key_points: list[str]
    coaching: str


class _Theme(_StrictModel):
    name: str = Field(description="A few words")
    quotes: list[int]


class _Themes(_StrictModel):
    themes: list[_Theme]


async def refine_findings(
    findings: Findings,
    exchanges: Sequence[QuestionState],
    decide: Callable[[Sequence[ChatMessage], type[BaseModel]], Awaitable[Any]],
    on_progress: Callable[[float], None],
    language: str,
) -> Findings:
    """Return a copy of `findings` with an LLM's key points, coaching and themes for `exchanges`.

    `decide` returns the LLM's reply to a chat as an instance of a schema, `on_progress` receives
    the completed fraction, and `language` is the name of the output language. Output that misquotes
    an answer is discarded.
    """

    async def request_json(request: str, schema: type[BaseModel]) -> Any:
        system: ChatMessage = {"role": "system", "content": SYSTEM_PROMPT.format(language=language)}
        return await decide([system, {"role": "user", "content": request}], schema)

    findings = findings.model_copy(deep=True)
    for exchange, result in zip(exchanges, findings.questions, strict=True):
        on_progress((exchange.number - 1) / (len(exchanges) + 1))
        if not exchange.answers:
            continue
        question, answer = exchange.question, exchange.text[:MAX_INPUT_CHARS]
        goal = question.requirement or question.goal
        response = await request_json(
            ANSWER_PROMPT.format(text=question.text, goal=goal, answer=answer), _Reading
        )
        points = [p for p in response.key_points if p and has_only_verbatim_quotes(p, answer)]
        result.key_points = points[:MAX_KEY_POINTS] or result.key_points
        for feedback in findings.requirements:
            is_first_question = feedback.questions[0] == exchange.number
            if is_first_question and has_only_verbatim_quotes(response.coaching, answer):
                feedback.feedback = response.coaching or feedback.feedback
    quotes = dict(enumerate((q for result in findings.questions for q in result.quotes), 1))
    if len(quotes) > 1:
        numbered_quotes = "\n".join(f"{number}. {quote.text}" for number, quote in quotes.items())
        response = await request_json(
            THEMES_PROMPT.format(quotes=numbered_quotes[:MAX_INPUT_CHARS]), _Themes
        )
        themes = [
            Theme(name=theme.name, evidence=[quotes[n] for n in quotes if n in theme.quotes])
            for theme in response.themes
        ]
        findings.themes = [t for t in themes if t.evidence][:MAX_THEMES] or findings.themes
    return findings
