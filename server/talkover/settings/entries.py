"""One configured value with its location, and the helpers that the file readers share."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from talkover.errors import SetupError


@dataclass(frozen=True)
class Entry:
    """A configured value, with its name and its origin."""

    path: tuple[str, ...]
    """The name, followed by its keys if the value is nested in a table."""
    value: Any = field(repr=False)
    location: str
    """The file and line, variable, flag or keyword."""


def format_location(path: Path, line_number: int) -> str:
    """Return `path` and `line_number` as error messages show them."""
    return f"{path}, line {line_number}"


def read_config_text(path: Path) -> str:
    """Return the file's text, or "" if there is no file: `.env` is also a name for a virtualenv."""
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError, IsADirectoryError:
        return ""
    except UnicodeDecodeError as error:
        location = format_location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise SetupError(f"{location}: the text is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None


def reject_duplicates(entries: Iterable[Entry]) -> None:
    """Raise SetupError if two of `entries` have the same path and different values."""
    first_entries: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        if (first := first_entries.setdefault(entry.path, entry)).value != entry.value:
            raise SetupError(
                f"{entry.location}: {'.'.join(entry.path)} already has a different value "
                f"({first.location}). Remove one of the two."
            )


def format_unknown_name(name: str, known_names: Collection[str], prefix: str = "") -> str:
    """Report `prefix + name` as unknown, with the nearest of `known_names`."""
    name = re.split(r"[^\w.-]", name)[0][:60]  # a value may follow a mistyped separator
    matches = get_close_matches(name, known_names, n=1, cutoff=0.5)
    suggestion = f" Did you mean {prefix}{matches[0]}?" if matches else ""
    return f"{prefix}{name} is unknown.{suggestion}"
