"""Transcript text and times for exported files. No input becomes markup or a formula."""

import html
import re

# A spreadsheet set to another delimiter ignores the quotes, and starts a cell after any of these.
CELL_START = re.compile(r"""((?:^|[;\t\r\n])[\s"\0]*)([-=+@＝＋－＠]?)""")


def escape_formulas(cell: str) -> str:
    """Insert an apostrophe wherever a spreadsheet could start a formula in `cell`."""
    escaped = CELL_START.sub(lambda m: f"{m[1]}'{m[2]}" if m[2] else m[0], cell)
    return f"'{escaped}" if escaped.startswith(("\t", "\r")) else escaped


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with its Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_\[\]#|~$]", r"\\\g<0>", html.escape(" ".join(text.split()), False))


def format_timestamp(ms: int) -> str:
    """Return `ms` as HH:MM:SS.mmm."""
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"
