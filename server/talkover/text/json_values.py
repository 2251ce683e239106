"""The JSON values that both databases can store and every response can serialize."""

import math
import re
from collections.abc import Mapping
from typing import Any

from talkover.errors import InvalidInputError

MAX_DEPTH = 32
MAX_INTEGER_BITS = 1024  # the range of a double
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def validate_json_value(value: object, depth: int = 0) -> None:
    """Raise `InvalidInputError` unless `value`, at `depth`, is strict JSON within `MAX_DEPTH`."""
    if violation := _find_violation(value, depth):
        raise InvalidInputError(violation)
    if isinstance(value, Mapping | list | tuple):
        for child in (*value, *value.values()) if isinstance(value, Mapping) else value:
            validate_json_value(child, depth + 1)


def sanitize_json_value(value: object, depth: int = 0) -> Any:
    """Copy `value`, with U+FFFD for each lone surrogate and None for any other invalid part."""
    if isinstance(value, str):
        return LONE_SURROGATE.sub("\ufffd", value)
    if _find_violation(value, depth):
        return None
    if isinstance(value, Mapping):
        return {sanitize_json_value(k): sanitize_json_value(v, depth + 1) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [sanitize_json_value(item, depth + 1) for item in value]
    return value


def _find_violation(value: object, depth: int) -> str | None:
    """Describe what makes `value` itself invalid, without visiting its children."""
    match value:
        case str() if surrogate := LONE_SURROGATE.search(value):
            return f"A string contains the lone surrogate U+{ord(surrogate[0]):04X}."
        case float() if not math.isfinite(value):
            return f"The number {value} is not finite."
        case int() if value.bit_length() > MAX_INTEGER_BITS:
            return f"An integer has more than {MAX_INTEGER_BITS} bits."
        case Mapping() | list() | tuple() if depth >= MAX_DEPTH:
            return f"The value is nested more than {MAX_DEPTH} levels deep."
        case Mapping() if not all(isinstance(key, str) for key in value):
            return "An object has a key that is not a string."
        case None | str() | int() | float() | Mapping() | list() | tuple():
            return None
    return f"A value of type {type(value).__name__} is not JSON."
