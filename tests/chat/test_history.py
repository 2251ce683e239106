from talkover.agents.protocol import Turn
from talkover.chat.history import PENDING_RESULT, History
from talkover.chat.items import USER, Message, ToolCallItem
from talkover.languages import load_language
from talkover.testing import ScriptedLLM

QUESTION = Message(USER, "Is it raining?")


def create_tool_call(item_id):
    return ToolCallItem(id=item_id, call_id=f"c{item_id}", name="get_weather", arguments={"day": 1})


def create_turn(*items):
    return Turn(History(items), load_language("en"), ScriptedLLM())


def test_identical_tool_calls_keep_their_own_ids_in_a_prompt():
    history = History([QUESTION, create_tool_call(1).with_result("Rain.", 0), create_tool_call(2)])
    tool_fields = {"role": "tool", "name": "get_weather", "arguments": {"day": 1}}
    assert history.messages("Be brief.") == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": QUESTION.text},
        tool_fields | {"call_id": "c1", "content": "Rain."},
        tool_fields | {"call_id": "c2", "content": PENDING_RESULT},
    ]


def test_consecutive_messages_of_one_role_are_merged_and_empty_ones_omitted():
    history = History([QUESTION, Message("Ada", ""), Message(USER, "Now."), Message("Ada", "No.")])
    assert history.messages() == [
        {"role": "user", "content": "Is it raining? Now."},
        {"role": "assistant", "content": "No."},
    ]


def test_control_messages_are_hidden_from_agents():
    items = QUESTION, create_tool_call(1)
    history = History([*items, Message(USER, "Stop recording.", is_control=True)])
    assert history.without_control_messages() == items


def test_turn_results_are_the_finished_calls_after_the_last_message():
    delivered, first, second = (create_tool_call(n).with_result("Rain.", 0) for n in (1, 2, 4))
    earlier_items = QUESTION, delivered, Message("Ada", "It is.")
    assert create_turn(*earlier_items).results == []
    turn = create_turn(*earlier_items, first, create_tool_call(3), second)
    assert (turn.results, turn.text) == ([first, second], "It is.")


def test_a_tool_item_can_be_read_like_a_message():
    item = ToolCallItem(id=1, call_id="call_1", name="book", arguments={})
    assert (item.speaker, item.text, item.interrupted, item.unheard) == ("tool", "", False, "")
