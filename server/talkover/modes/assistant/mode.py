"""The assistant's `Mode`."""

from collections.abc import Sequence
from typing import override

from talkover.agents.protocol import Agent
from talkover.chat.prompt import Tool
from talkover.modes.registry import Mode
from talkover.store.conversations import Conversation


class AssistantMode(Mode):
    """The default mode: the server's agent answers, with the server's tools."""

    name = "assistant"

    @override
    def create_agent(self, conversation: Conversation) -> Agent:
        return self.context.agent

    @override
    def select_tools(self, server_tools: Sequence[Tool]) -> Sequence[Tool]:
        return server_tools
