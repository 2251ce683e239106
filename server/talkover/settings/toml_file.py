"""Read `talkover.toml`, with the line of each value."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from talkover.errors import SetupError
from talkover.settings.entries import Entry, format_location, read_config_text

TOML_PATH = Path("talkover.toml")


def read_toml() -> list[Entry]:
    """Return an entry for each value in `talkover.toml`. Raise SetupError for invalid TOML."""
    text = read_config_text(TOML_PATH)
    entries, unparsed_line_number = _parse_statements(text)
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        location = format_location(TOML_PATH, min(error.lineno, unparsed_line_number))
        raise SetupError(f"{location}: invalid TOML. {error.msg}.") from None
    return entries


def _parse_statements(text: str) -> tuple[list[Entry], int]:
    """Parse one statement at a time, because tomllib reports no positions.

    Also return the number of the first line that is not part of a valid statement.
    """
    entries: list[Entry] = []
    header, statement, start_line_number = "", "", 1
    for line_number, line in enumerate(text.split("\n"), 1):
        statement += f"{line}\n"
        is_header = statement.lstrip().startswith("[")
        try:
            table = tomllib.loads(statement if is_header else header + statement)
        except tomllib.TOMLDecodeError:
            continue
        header = statement if is_header else header
        location = format_location(TOML_PATH, start_line_number)
        entries += (Entry(path, value, location) for path, value in flatten_table(table))
        statement, start_line_number = "", line_number + 1
    return entries, start_line_number


def flatten_table(table: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of each leaf. An empty table is a leaf."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from (((key, *path), leaf) for path, leaf in flatten_table(value))
        else:
            yield (key,), value
