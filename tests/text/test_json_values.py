import json

import pytest

from talkover.errors import InvalidInputError
from talkover.text.json_values import MAX_DEPTH, sanitize_json_value, validate_json_value


def create_nested_list(depth, innermost=1):
    return json.loads("[" * depth + json.dumps(innermost) + "]" * depth)


@pytest.mark.parametrize(
    ("value", "message", "sanitized"),
    [
        ({"a": ["x\ud800"]}, "U.D800", {"a": ["x\ufffd"]}),
        ({"\udc00": 1}, "U.DC00", {"\ufffd": 1}),
        ([float("nan"), 1], "nan", [None, 1]),
        (json.loads("[1e999]"), "inf", [None]),
        ([10**400], "bits", [None]),
        (create_nested_list(300), "nested", create_nested_list(MAX_DEPTH, None)),
        ([{1: 2}], "key", [None]),
        ({"a": b"x"}, "bytes", {"a": None}),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_an_invalid_value_is_rejected_and_can_be_sanitized(value, message, sanitized):
    with pytest.raises(InvalidInputError, match=message):
        validate_json_value(value)
    assert sanitize_json_value(value) == sanitized
    validate_json_value(sanitized)


def test_a_valid_value_is_unchanged():
    value = {"a": [None, True, 2**64, -1.5, "😀\0"], "b": create_nested_list(MAX_DEPTH - 1)}
    validate_json_value(value)
    assert sanitize_json_value(value) == value
