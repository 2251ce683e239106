"""Chat items survive the round trip through their JSON form and their database row."""

import json
from dataclasses import replace

import pytest

from talkover.chat.items import USER, Message, ToolCallItem, ToolResultItem
from talkover.chat.serialization import deserialize_message, serialize_message
from talkover.store.item_rows import from_row, to_row

REPLY = Message(
    "Ada",
    "Bees live",
    100,
    900,
    interrupted=True,
    id=2,
    speaker_selection={"rule": "addressed"},
    state={"question_index": 1},
)
USER_TURN = Message(USER, "Hello there", 20, 80, id=1, word_times=[[0, 20]], client_id="a1")
CONTROL = Message(USER, "Stop recording.", id=3, is_control=True)
TOOL_CALL = ToolCallItem(
    id=4, call_id="toolu_1", name="get_weather", arguments={"city": "Oslo"}, start_ms=5, end_ms=5
)


def copy_as_json(value):
    return json.loads(json.dumps(value))


@pytest.mark.parametrize("message", [USER_TURN, REPLY, CONTROL])
def test_a_message_survives_serialization(message):
    # `vars` includes the fields that equality ignores.
    restored = deserialize_message(copy_as_json(serialize_message(message)))
    assert copy_as_json(vars(restored)) == copy_as_json(vars(message))


@pytest.mark.parametrize(
    "item",
    [
        USER_TURN,
        REPLY,
        CONTROL,
        TOOL_CALL,
        TOOL_CALL.with_result("Rain.", 70),
        TOOL_CALL.with_result("", 70),
    ],
    ids=["user", "reply", "control", "tool call", "tool result", "empty tool result"],
)
def test_an_item_survives_its_row(item):
    restored = from_row(copy_as_json(to_row(item)))
    assert type(restored) is type(item)
    assert copy_as_json(vars(restored)) == copy_as_json(vars(item))


def test_state_and_the_control_flag_use_the_released_field_names():
    fields = serialize_message(REPLY)
    assert (fields["note"], fields["contest"]) == (REPLY.state, REPLY.speaker_selection)
    assert serialize_message(CONTROL)["note"] == {"control": "stop_recording"}


def test_unheard_text_is_not_serialized():
    assert serialize_message(replace(REPLY, unheard="in hives.")) == serialize_message(REPLY)


def test_a_row_without_a_call_id_gets_one_from_its_id():
    row = to_row(TOOL_CALL.with_result("Rain.", 70))
    del row["tool"]["call_id"]
    item = from_row(row)
    assert isinstance(item, ToolResultItem)
    assert (item.call_id, item.result) == ("call_4", "Rain.")


def test_invalid_json_in_a_stored_row_is_sanitized():
    row = to_row(replace(TOOL_CALL, arguments={"limit": float("inf")}))
    assert from_row(row).arguments == {"limit": None}
    assert to_row(replace(REPLY, state={"name": "\ud800"}))["note"] == {"name": "\ufffd"}
