"""Read `.env` with python-dotenv's parser.

A variable that talkover or a vendor's SDK reads is parsed strictly: a line that python-dotenv would
skip, truncate or leave unexpanded is refused. Other programs may share the file, so every other
line is read as `dotenv.load_dotenv` reads it.
"""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from talkover.errors import SetupError
from talkover.settings.entries import Entry, format_location, read_config_text, reject_duplicates

DOTENV_PATH = Path(".env")
PREFIX = "TALKOVER_"
PROMPT_VARIABLE = f"{PREFIX}SYSTEM_PROMPT"
"""In its value, `#`, `$` and line breaks are plausible content."""
FREE_TEXT_VARIABLES = {
    PREFIX + suffix
    for suffix in (
        *("SYSTEM_PROMPT", "ADMIN_TOKEN", "TOKEN", "TOKEN_SECRET", "TURN_SECRET"),
        *("DATA_DIR", "RECORDINGS", "TLS_CERT", "TLS_KEY_FILE", "AGENT", "MCP"),
    )
}
"""Their values can contain a space, so ` #1` may be content. In any other it starts a comment."""

_VENDOR_NAME = (
    r"(?:OPENAI|ANTHROPIC|DEEPGRAM|CARTESIA|ELEVENLABS)_"
    r"(?:API_KEY|AUTH_TOKEN|BASE_URL|ORG_ID|PROJECT_ID)"
    r"|AWS_(?:ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK"
    r"|PROFILE|REGION|DEFAULT_REGION|ENDPOINT_URL\w*)"
    r"|HF_(?:TOKEN|ENDPOINT)"
)
_STRICT_NAME = rf"(?:(?i:{PREFIX})\w*|{_VENDOR_NAME})\b"
_LINE_START = r"[ \t]*(?:export[ \t]+)?"
_STRICT_LINE = re.compile(rf"^{_LINE_START}{_STRICT_NAME}|\b{_STRICT_NAME}[ \t]*=", re.MULTILINE)
_ENCLOSED_STRICT_ASSIGNMENT = re.compile(rf"\n{_LINE_START}{_STRICT_NAME}[ \t]*=")
_ENCLOSED_ASSIGNMENT = re.compile(rf"\n{_LINE_START}(?:[A-Z][A-Z0-9]*_\w+|{_STRICT_NAME})[ \t]*=")
_QUOTED_VALUE = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)

# No message quotes a line, which may contain a secret.
_SYNTAX_MESSAGE = "expected NAME=value. Check for a missing = or an unbalanced quote."
_UNCLOSED_QUOTE_MESSAGE = (
    "the quote is not closed before the next NAME=value line. "
    'Close it, or write the line break as \\n in "double quotes".'
)
_QUOTING_HINT = "To keep the text as it is, put the whole value in single quotes."


def read_dotenv() -> list[Entry]:
    """Export the variables that are not set yet, for the vendors' SDKs, and return them all."""
    entries: dict[str, Entry] = {}
    previous_name = None
    for binding in parse_stream(StringIO(read_config_text(DOTENV_PATH))):
        if binding.key is None and not binding.error:
            continue
        text, line_number = binding.original
        line_number += text.count("\n", 0, len(text) - len(text.lstrip()))
        location = format_location(DOTENV_PATH, line_number)
        earlier_values = {name: entry.value for name, entry in entries.items()}
        try:
            if binding.error and previous_name == PROMPT_VARIABLE:
                raise ValueError(
                    f"expected NAME=value. If this continues {PROMPT_VARIABLE}, quote the prompt."
                )
            assignment = _parse_binding(binding, earlier_values)
        except ValueError as error:
            raise SetupError(f"{location}: {error}") from None
        previous_name = None
        if assignment:
            name, value = assignment
            entry = Entry((name,), value, location)
            if name in entries and re.fullmatch(_STRICT_NAME, name):
                reject_duplicates([entries[name], entry])
            entries[name] = entry
            previous_name = None if _match_quoted_value(text) else name
    for name, entry in entries.items():
        try:
            os.environ.setdefault(name, entry.value)
        except UnicodeEncodeError:
            message = "the locale cannot encode this text. Use a UTF-8 locale, or PYTHONUTF8=1."
            raise SetupError(f"{entry.location}: {message}") from None
    return list(entries.values())


def _parse_binding(binding: Binding, earlier_values: dict[str, str]) -> tuple[str, str] | None:
    """Return the name and the expanded value, or None if `binding` assigns nothing."""
    name, value, text = binding.key, binding.value, binding.original.string
    if "\0" in text:
        raise ValueError(_SYNTAX_MESSAGE)
    if name is None or "=" in name:
        if _STRICT_LINE.search(text):
            raise ValueError(_SYNTAX_MESSAGE)
        return None
    if value is None and re.fullmatch(_VENDOR_NAME, name):
        return None  # Docker's syntax for passing a variable through from the environment
    if re.match(_STRICT_NAME, name):
        if value is None or not re.fullmatch(r"[\w.-]+", name):
            raise ValueError(_SYNTAX_MESSAGE)
        name = name.upper()
        return name, _parse_strict_value(name, value, text, earlier_values)
    if _ENCLOSED_STRICT_ASSIGNMENT.search(text.lstrip()):
        raise ValueError(_UNCLOSED_QUOTE_MESSAGE)
    if value is None:
        return None
    return name, _expand_variables(value, ChainMap(os.environ, earlier_values))


def _parse_strict_value(name: str, value: str, text: str, earlier_values: dict[str, str]) -> str:
    """Return `value` expanded. Raise ValueError if its source `text` has two plausible meanings."""
    is_prompt, quoted = name == PROMPT_VARIABLE, _match_quoted_value(text)
    if quoted and _ENCLOSED_ASSIGNMENT.search(quoted[0]):
        raise ValueError(_UNCLOSED_QUOTE_MESSAGE)
    if name in FREE_TEXT_VARIABLES and _has_ambiguous_comment(text, is_prompt):
        raise ValueError(
            f"the # in {name} may be text or a comment. {_QUOTING_HINT} "
            "Put a comment on its own line."
        )
    if not is_prompt and re.search(r"[\x00-\x1f]", value.strip()):
        raise ValueError(
            f"{name} contains a line break or an escape such as \\t. "
            "Check its quotes: a backslash is literal only in single quotes."
        )
    if quoted and quoted[1] == "'":
        return value
    # A placeholder in a prompt must not be filled by an unrelated variable, such as USER.
    variables: Mapping[str, str] = ChainMap(os.environ, earlier_values)
    if is_prompt:
        variables = {key: variables[key] for key in earlier_values}
    unbraced_names = re.findall(r"\$([A-Za-z_]\w*|\()", value)
    if any(not is_prompt or unbraced in variables for unbraced in unbraced_names):
        raise ValueError(
            f"{name} contains $NAME or $(command), but only ${{NAME}} is expanded. "
            f"To insert a variable, write ${{NAME}}. {_QUOTING_HINT}"
        )
    is_pass_through = value == f"${{{name}}}"
    if not is_pass_through and any(
        isinstance(atom, Variable) and atom.default is None and atom.name not in variables
        for atom in parse_variables(value)
    ):
        raise ValueError(
            f"{name} refers to a ${{variable}} that no earlier line defines. {_QUOTING_HINT}"
        )
    return _expand_variables(value, variables)


def _match_quoted_value(text: str) -> re.Match[str] | None:
    return _QUOTED_VALUE.match(text.partition("=")[2].lstrip(" \t"))


def _has_ambiguous_comment(text: str, is_prompt: bool) -> bool:
    """Return whether the comment in the assignment `text` could be the rest of its value."""
    if quoted := _match_quoted_value(text):
        pattern, source = rf"[ \t]*#(?![\s#]).*{quoted[1]}", quoted.string[quoted.end() :]
    else:
        pattern, source = r".*?\s#" if is_prompt else r"[^#]*\s#[^\s#]", text.partition("=")[2]
    return bool(re.match(pattern, source))


def _expand_variables(value: str, variables: Mapping[str, str]) -> str:
    return "".join(atom.resolve(variables) for atom in parse_variables(value))
