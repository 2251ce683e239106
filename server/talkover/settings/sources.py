"""The sources that pydantic-settings merges, and the checks on their names and values."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, InitSettingsSource

from talkover.errors import SetupError
from talkover.settings.dotenv_file import PREFIX, read_dotenv
from talkover.settings.entries import Entry, format_unknown_name, reject_duplicates
from talkover.settings.toml_file import flatten_table, read_toml
from talkover.turns.rules import TurnRules

LOADTEST_TOKEN_VARIABLE = f"{PREFIX}TOKEN"
ENGINE_ROLES = {"stt", "llm", "tts"}

# Kubernetes injects these for every Service whose name starts with "talkover".
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_(HOST|PORT\w*)=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)
_THOUSANDS_OR_DECIMAL = re.compile(r"\s*[1-9]\d{0,2}[.,]\d{3}\s*")


class EntrySource(InitSettingsSource):
    """A source made of entries. `applied_entries` are those that no earlier source overrides."""

    def __init__(self, settings_cls: type[BaseSettings], entries: Iterable[Entry]) -> None:
        super().__init__(settings_cls, {})
        self.entries = [_normalize_entry(entry, settings_cls) for entry in entries]
        self.applied_entries: list[Entry] = []
        reject_duplicates(self.entries)

    def __call__(self) -> dict[str, Any]:
        """Return the values, as nested tables, that no earlier source has set."""
        overridden = {*self.current_state, *self.current_state.get("rules", ())}
        if "engines" in overridden:
            overridden |= ENGINE_ROLES
        self.applied_entries = [e for e in self.entries if get_setting_name(e) not in overridden]
        values: dict[str, Any] = {}
        for entry in self.applied_entries:
            table = values
            for key in entry.path[:-1]:
                table = table.setdefault(key, {})
            table.setdefault(entry.path[-1], {} if entry.value == {} else entry.value)
        return values


def get_setting_name(entry: Entry) -> str:
    """Return the name of the setting or turn rule that `entry` sets."""
    return entry.path[-1] if entry.path[0] == "rules" else entry.path[0]


def format_flag(name: str, value: object = None) -> str:
    """Return the flag for the setting `name`: its `--no-` form if `value` is False."""
    return ("--no-" if value is False else "--") + name.replace("_", "-")


def build_sources(
    settings_cls: type[BaseSettings], overrides: Mapping[str, Any], are_flags: bool
) -> list[EntrySource]:
    """Return `overrides`, the environment, `.env` and `talkover.toml`, in order of precedence."""
    override_entries = (
        Entry(path, value, format_flag(path[0], value) if are_flags else f"keyword {path[0]}")
        for path, value in flatten_table(overrides)
    )
    dotenv_entries = read_dotenv()
    for entry in dotenv_entries:
        _reject_misspelled_prefix(entry, settings_cls)
    # read_dotenv() has exported its values, so a variable that equals the file's belongs to it.
    dotenv_entries = [e for e in dotenv_entries if os.environ[e.path[0]] == e.value]
    dotenv_names = {entry.path[0] for entry in dotenv_entries}
    environment_entries = [
        Entry((name.upper(),), value, f"environment variable {name}")
        for name, value in os.environ.items()
        if name not in dotenv_names and not _SERVICE_LINK.match(f"{name}={value}")
    ]
    return [
        EntrySource(settings_cls, entries)
        for entries in (
            override_entries,
            _select_settings(environment_entries, settings_cls),
            _select_settings(dotenv_entries, settings_cls),
            read_toml(),
        )
    ]


def format_validation_error(error: ValidationError, entries: Collection[Entry]) -> str:
    """Describe each invalid value with its location, and without the value itself."""
    lines = []
    for detail in error.errors():
        path, message = tuple(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, ")
        if path in ((), ("rules",)):  # a constraint between settings, which its message names
            names = re.findall(r"\w+", message)
            locations = [e.location for e in entries if get_setting_name(e) in names]
        else:
            matches = [e for e in entries if e.path[: len(path)] == path[: len(e.path)]]
            locations = [max(matches, key=lambda entry: len(entry.path)).location]
            message = f"{'.'.join(path)}: {message}"
        lines.append(f"{' and '.join(locations)}: {message}")
    return "\n".join(lines)


def _list_setting_names(settings_cls: type[BaseSettings]) -> set[str]:
    return {*settings_cls.model_fields, *TurnRules.model_fields}


def _list_variable_suffixes(settings_cls: type[BaseSettings]) -> set[str]:
    return {name.upper() for name in _list_setting_names(settings_cls) - {"rules", "prices"}}


def _select_settings(variables: list[Entry], settings_cls: type[BaseSettings]) -> Iterator[Entry]:
    """Yield the TALKOVER_* variables under their setting names. An empty one is unset."""
    known_suffixes = _list_variable_suffixes(settings_cls)
    for entry in variables:
        if (name := entry.path[0]).startswith(PREFIX) and name != LOADTEST_TOKEN_VARIABLE:
            if (suffix := name.removeprefix(PREFIX)) not in known_suffixes:
                message = format_unknown_name(suffix, known_suffixes, PREFIX)
                raise SetupError(f"{entry.location}: {message}")
            if entry.value:
                yield replace(entry, path=(suffix.lower(),))


def _reject_misspelled_prefix(entry: Entry, settings_cls: type[BaseSettings]) -> None:
    if (name := entry.path[0].upper()).startswith(PREFIX):
        return
    for suffix in sorted(_list_variable_suffixes(settings_cls)):
        prefix = name.replace("-", "_").removesuffix(suffix)
        if len(prefix) < len(name) and SequenceMatcher(None, prefix, PREFIX).ratio() >= 0.8:
            message = format_unknown_name(name, [PREFIX + suffix])
            raise SetupError(f"{entry.location}: {message}")


def _normalize_entry(entry: Entry, settings_cls: type[BaseSettings]) -> Entry:
    """Return `entry` with its canonical path. Refuse an unknown name or an ambiguous value."""
    path, value = entry.path, entry.value
    if path[0].lower() == "rules" and len(path) > 1:
        path = path[1:]
    name = path[0].lower().replace("-", "_")
    if name not in (known_names := _list_setting_names(settings_cls)):
        raise SetupError(f"{entry.location}: {format_unknown_name(name, known_names)}")
    field = settings_cls.model_fields.get(name) or TurnRules.model_fields[name]
    if name != "prices" and (len(path) > 1 or (name == "rules" and value != {})):
        expected = "a table" if name == "rules" else "a value, not a table"
        raise SetupError(f"{entry.location}: {name} must be {expected}.")
    items = value if isinstance(value, list | tuple) else [value]
    if field.annotation is not bool and any(isinstance(item, bool) for item in items):
        raise SetupError(f"{entry.location}: {'.'.join(path)} does not take true or false.")
    is_number = field.annotation in (int, float, int | None, float | None)
    if is_number and isinstance(value, str) and _THOUSANDS_OR_DECIMAL.fullmatch(value):
        raise SetupError(
            f"{entry.location}: {name} is ambiguous: {value.strip()} may have a thousands "
            "separator or three decimal places. Write it with neither."
        )
    table_path = ("rules",) if name in TurnRules.model_fields else ()
    return replace(entry, path=(*table_path, name, *path[1:]))
