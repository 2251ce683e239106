"""Parses a script from JSON or YAML. Each error names its line or its field."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import yaml
from pydantic import ValidationError

from talkover.errors import InvalidInputError, format_validation_error
from talkover.modes.interview.script import DEFAULT_SCRIPT_ID, Script
from talkover.modes.interview.script_yaml import normalize_field_name, parse_yaml

TAB_HINT = "Use spaces in place of tabs."
SYNTAX_HINT = (
    'Check it and the line above. Text needs quotes if it contains ": " or starts with a symbol.'
)


def read_script(data: bytes) -> Script:
    """Parse `data`, which is JSON or YAML in UTF-8, as a script, or raise `InvalidInputError`."""
    try:
        text = data.decode("utf-8-sig").replace("\xa0", " ")  # as pasted from a web page
        is_json = text.lstrip().startswith(("{", "["))
        content = (
            json.loads(text, object_pairs_hook=_build_fields)
            if is_json
            else parse_yaml(text, _build_fields)
        )
        if not isinstance(content, dict):
            raise InvalidInputError(
                "A script is JSON or YAML with the fields `title` and `questions`."
            )
        return Script.model_validate(content)
    except ValidationError as error:
        raise InvalidInputError(format_validation_error(error)) from error
    except UnicodeDecodeError as error:
        raise InvalidInputError("The script is not UTF-8 text. Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InvalidInputError(f"Line {error.lineno} is not JSON: {error.msg}.") from error
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = TAB_HINT if "'\\t'" in str(error.problem) else SYNTAX_HINT
        raise InvalidInputError(
            f"Line {line_number} is not YAML: {str(error.problem)[:200]}. {hint}"
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"The script cannot be read: {str(error)[:200]}") from error


def load_default_script() -> Script:
    """Return the built-in script, `onboarding.yaml`, with the ID `DEFAULT_SCRIPT_ID`."""
    script = read_script(files(__package__).joinpath("onboarding.yaml").read_bytes())
    return script.model_copy(update={"id": DEFAULT_SCRIPT_ID})


def _build_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for raw_name, value in pairs:
        name = normalize_field_name(raw_name)
        if name in fields:
            raise InvalidInputError(f"The field `{name[:80]}` is given twice.")
        fields[name] = value
    return fields
