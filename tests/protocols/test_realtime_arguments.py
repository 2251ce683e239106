import pytest


@pytest.fixture
async def create_item(api, stack):
    """Return a function that creates an item, and returns the error message or None."""
    socket = await stack.enter_async_context(api.http.ws_connect("/v1/realtime"))

    async def create_item(**item):
        await socket.send_json({"type": "conversation.item.create", "item": item})
        while (event := await socket.receive_json())["type"] != "conversation.item.done":
            if event["type"] == "error":
                return event["error"]["message"]
        return None

    return create_item


async def test_arguments_that_are_not_storable_are_refused(api, create_item):
    for arguments, expected in [
        (r'{"a": "\ud800"}', "surrogate"),
        (r'{"\udfff": 1}', "surrogate"),
        ('{"a":' * 300 + "1" + "}" * 300, "nested"),
        ('{"a": NaN}', "finite"),
        ('{"a": 1e999}', "finite"),
        ('{"a": ' + "9" * 4000 + "}", "bits"),
    ]:
        call = {"type": "function_call", "name": "f", "call_id": "c", "arguments": arguments}
        assert expected in await create_item(**call)
        assert "call_id" in await create_item(type="function_call_output", call_id="c", output="")
    assert await create_item(**call | {"arguments": r'{"a": "\ud83d\ude00"}'}) is None


async def test_repeated_outputs_count_their_arguments_against_the_session_limit(create_item):
    arguments = '{"a": "' + "x" * 99_000 + '"}'
    await create_item(type="function_call", name="f", call_id="c", arguments=arguments)
    output = {"type": "function_call_output", "call_id": "c", "output": "ok"}
    errors = [await create_item(**output) for _ in range(41)]
    assert errors[0] is None
    assert "4,000,000 characters" in errors[-1]
