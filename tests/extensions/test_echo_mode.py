"""A new mode is one module and one registration. This file defines one, and edits nothing else."""

from dataclasses import dataclass, replace
from typing import ClassVar
from unittest.mock import patch

import pytest
from aiohttp import web
from pydantic import BaseModel, Field

from talkover import Say
from talkover.analysis import Analysis, Analyzer
from talkover.http.endpoints import Router
from talkover.modes import registry
from talkover.modes.registry import Mode, Setup, register_mode
from tests.socket_client import SocketClient
from tests.support import wait_until

route = Router(tag="echo")


class EchoSetup(BaseModel):
    repeat_count: int = Field(default=1, ge=1, le=3)


class EchoAnalysis(BaseModel):
    echo_count: int | None = None


@route("GET /api/echo/{text}")
async def echo_text(request: web.Request, text: str) -> str:
    """Return `text`."""
    return text


@dataclass(frozen=True)
class EchoAnalyzer(Analyzer):
    def measure(self, messages):
        echo_count = sum(message.speaker != "user" for message in messages)
        return super().measure(messages) | {"echo_count": echo_count}


class EchoMode(Mode):
    name = "echo"
    endpoints = route.endpoints
    model_mixins: ClassVar = {Setup: EchoSetup, Analysis: EchoAnalysis}

    async def create_conversation(self, setup):
        conversation = await super().create_conversation(setup)
        return replace(conversation, script={"repeat_count": setup.repeat_count})

    def create_agent(self, conversation):
        async def echo_turn(turn):
            yield Say(" ".join([turn.text] * conversation.script["repeat_count"]))

        return echo_turn

    def create_analyzer(self, conversation):
        return EchoAnalyzer(conversation.topic)


@pytest.fixture
async def echo_api(serve, client):
    with patch.dict(registry.MODE_CLASSES):  # so that no other test sees the registration
        register_mode(EchoMode)
        return client(await serve())


async def wait_for_analysis(api, conversation_id):
    async def get_finished_analysis():
        analysis = await api("GET", f"/api/conversations/{conversation_id}/analysis")
        return analysis["status"] == "done" and analysis

    return await wait_until(get_finished_analysis)


async def test_a_call_is_answered_stored_listed_and_analyzed(echo_api):
    async with SocketClient(mode="echo", speech=False).connect(echo_api.url) as caller:
        await caller.say("Bees hum.")
        await wait_until(lambda: len(caller.final_texts) == 2)
        await caller.hang_up()
    assert caller.get_events("conversation:started")[0]["mode"] == "echo"
    record = await echo_api("GET", f"/api/conversations/{caller.conversation_id}")
    assert [(message["speaker"], message["text"]) for message in record["messages"]] == [
        ("user", "Bees hum."),
        ("Assistant", "Bees hum."),
    ]
    (summary,) = (await echo_api("GET", "/api/conversations?q=bees"))["conversations"]
    assert (summary["id"], summary["mode"]) == (caller.conversation_id, "echo")
    assert (await wait_for_analysis(echo_api, caller.conversation_id))["echo_count"] == 1


async def test_its_setup_field_is_validated_and_reaches_a_resumed_call(echo_api):
    setup = {"mode": "echo", "repeat_count": 4}
    assert await echo_api("POST", "/api/conversations", setup) == (400, "bad_request")
    created = await echo_api("POST", "/api/conversations", setup | {"repeat_count": 2})
    async with SocketClient(conversation_id=created["id"], speech=False).connect(
        echo_api.url
    ) as caller:
        await caller.say("Hum.")
        await wait_until(lambda: "Hum. Hum." in caller.final_texts.values())


async def test_its_route_and_fields_are_in_the_openapi_description(echo_api):
    assert await echo_api("GET", "/api/echo/hum") == "hum"
    document = await echo_api("GET", "/openapi.json")
    assert document["paths"]["/api/echo/{text}"]["get"]["operationId"] == "echo_text"
    schemas = document["components"]["schemas"]
    setup_fields = schemas["NewConversation"]["properties"]
    assert setup_fields["mode"]["anyOf"][0]["enum"] == ["assistant", "panel", "interview", "echo"]
    assert "repeat_count" in setup_fields
    assert "echo_count" in schemas["Analysis"]["properties"]


async def test_without_the_registration_its_conversations_remain_readable(echo_api, serve, client):
    created = await echo_api("POST", "/api/conversations", {"mode": "echo"})
    api = client(await serve())
    assert await api("POST", "/api/conversations", {"mode": "echo"}) == (400, "bad_request")
    assert await api("GET", "/api/echo/hum") == (404, "not_found")
    assert await api("GET", f"/api/conversations/{created['id']}") == created


async def test_its_setup_field_is_read_from_a_socket_call(echo_api):
    client = SocketClient(mode="echo", repeat_count=2, speech=False)
    async with client.connect(echo_api.url):
        await client.say("Hum.")
        await wait_until(lambda: "Hum. Hum." in client.final_texts.values())


def test_a_duplicate_name_is_rejected():
    with pytest.raises(ValueError, match="'panel' is already registered"):
        register_mode(type("OtherPanelMode", (Mode,), {"name": "panel"}))
