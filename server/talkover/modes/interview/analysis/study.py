"""A study: the answers and shared themes of all the interviews on one script."""

import asyncio
from collections.abc import AsyncIterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from pydantic import BaseModel, Field

from talkover.chat.items import Message
from talkover.modes.interview.analysis.quotes import Quote, extract_quotes
from talkover.modes.interview.analysis.themes import TermExtractor, ThemeIndex
from talkover.modes.interview.localization import Locale
from talkover.modes.interview.progress import Status, get_progress
from talkover.modes.interview.script import Script

MAX_THEME_QUOTES = 5


@dataclass(frozen=True)
class Interview:
    """One conversation of a study, with the version of the `script` that it used."""

    id: str
    started_at: datetime
    script: Script
    messages: Sequence[Message]


class Cell(BaseModel):
    """One participant's answer to one question."""

    status: Status
    text: str = ""
    start_ms: int = 0


class Participant(BaseModel):
    """One interview's row in a study."""

    label: str
    conversation_id: str
    started_at: datetime
    finished: bool
    answers: list[Cell | None] = Field(description="By question. Null if their script lacked it")


class Evidence(Quote):
    """A quote, with the participant and the conversation that it comes from."""

    participant: str
    conversation_id: str


class SharedTheme(BaseModel):
    """A topic that several `participants` mention, with some of their `quotes`."""

    name: str
    participants: int
    quotes: list[Evidence]


class Study(BaseModel):
    """A table of answers by participant and question, with the themes that participants share."""

    title: str
    questions: list[str] = Field(description="The script's, and then any that it used to have")
    participants: list[Participant]
    themes: list[SharedTheme]
    script_deleted: bool = Field(default=False, description="If so, it takes no new interviews")


async def build_study(
    script: Script, interviews: AsyncIterable[Interview], locale: Locale
) -> Study:
    """Return the study of the `interviews` on `script`, in the language of `locale`.

    It consumes `interviews` one at a time, and yields to the event loop after each question.
    """
    columns = dict.fromkeys(_get_column_keys(script))
    rows, theme_index = [], ThemeIndex[tuple[int, str, Quote]](TermExtractor(locale))
    number = 0
    async for interview in interviews:
        number += 1
        progress = get_progress(interview.script, interview.messages, locale.is_answer)
        cells = {}
        column_keys = _get_column_keys(interview.script)
        for column, exchange in zip(column_keys, progress.exchanges, strict=True):
            start_ms = exchange.answers[0].start_ms if exchange.answers else 0
            cells[column] = Cell(status=exchange.status, text=exchange.text, start_ms=start_ms)
            for quote in (quote for answer in exchange.answers for quote in extract_quotes(answer)):
                theme_index.add_text(number, quote.text, (number, interview.id, quote))
            await asyncio.sleep(0)
        columns |= dict.fromkeys(cells)
        rows.append((interview.id, interview.started_at, progress.is_finished, cells))
    return Study(
        title=script.title,
        questions=[text for text, _ in columns],
        participants=[
            Participant(
                label=f"P{number}",
                conversation_id=conversation_id,
                started_at=started_at,
                finished=finished,
                answers=[cells.get(column) for column in columns],
            )
            for number, (conversation_id, started_at, finished, cells) in enumerate(rows, 1)
        ],
        themes=[
            SharedTheme(
                name=theme.name,
                participants=len(theme.evidence),
                quotes=[
                    Evidence(**dict(quote), participant=f"P{number}", conversation_id=interview_id)
                    for number, interview_id, quote in islice(
                        theme.evidence.values(), MAX_THEME_QUOTES
                    )
                ],
            )
            for theme in theme_index.find_themes()
        ],
    )


def _get_column_keys(script: Script) -> list[tuple[str, int]]:
    """Return (text, occurrence index) for each question, because a text like "Why?" can repeat."""
    texts = [question.text for question in script.questions]
    return [(text, texts[:index].count(text)) for index, text in enumerate(texts)]
