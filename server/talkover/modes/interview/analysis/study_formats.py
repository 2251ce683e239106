"""Export formats of a study. Answers are escaped, so that none becomes a formula or markup."""

import csv
import io
from collections.abc import Callable, Mapping
from typing import Literal

from talkover.analysis.formatting import escape_formulas, escape_markdown, format_timestamp
from talkover.modes.interview.analysis.study import Cell, Study

StudyFormat = Literal["json", "csv", "markdown"]


def format_csv(study: Study) -> str:
    """Return the answers in `study` as CSV, with one row for each participant."""
    file = io.StringIO()
    file.write("\ufeff")  # without a BOM, Excel does not detect UTF-8
    csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
        map(escape_formulas, row) for row in _build_table(study)
    )
    return file.getvalue()


def format_markdown(study: Study) -> str:
    """Return `study` as Markdown: a table of answers, then the themes with their quotes."""
    header, *rows = (f"| {' | '.join(map(escape_markdown, row))} |" for row in _build_table(study))
    separator = "| --- " * len(_build_table(study)[0]) + "|"
    parts = [
        f"# {escape_markdown(study.title)}",
        "\n".join([header, separator, *rows]),
        "## Themes",
    ]
    for theme in study.themes:
        parts.append(f"### {escape_markdown(theme.name)} ({theme.participants} of {len(rows)})")
        parts += [
            f"> {q.participant}, {format_timestamp(q.start_ms)[:-4]}: {escape_markdown(q.text)}"
            for q in theme.quotes
        ]
    return "\n\n".join(parts) + "\n"


def _build_table(study: Study) -> list[list[str]]:
    def format_cell(cell: Cell | None) -> str:
        return (cell.text or f"({cell.status.replace('_', ' ')})") if cell else ""

    return [["Participant", "Started (UTC)", "Conversation", *study.questions]] + [
        [p.label, f"{p.started_at:%Y-%m-%d %H:%M}", p.conversation_id, *map(format_cell, p.answers)]
        for p in study.participants
    ]


FORMATTERS: Mapping[StudyFormat, Callable[[Study], str]] = {
    "json": Study.model_dump_json,
    "csv": format_csv,
    "markdown": format_markdown,
}
