"""Claude, direct and on Amazon Bedrock."""

import json
import os
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Any, override

import anthropic
import httpx2

from talkover.chat.prompt import ChatMessage, Prompt, Say, ToolCall
from talkover.engines.errors import EngineRefusalError
from talkover.engines.hosted import KEEP_ALIVE_S, MAX_REPLY_TOKENS, HostedLLM, TokenUsage
from talkover.engines.tool_calls import PartialToolCall, assign_call_ids
from talkover.errors import SetupError

# Thinking takes seconds, and is on by default. Each family has its own lowest setting.
MIN_THINKING_TYPES = {"haiku": "disabled", "sonnet-5-": "between_tools"}
CALL_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")  # the length is Bedrock's limit


class Claude(HostedLLM):
    """The chat model `model` of Anthropic's API, or of the server at `url`.

    `key` is the API key, `timeout_s` applies to each chunk, and `context` is the context size in
    tokens. `options`, such as `thinking`, are added to each request.
    """

    kind, key_variable = "claude", "ANTHROPIC_API_KEY"
    default_model = "claude-haiku-5-5"

    def __init__(
        self,
        model: str | None = None,
        *,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float = 8,
        context: int = 32_000,
        **options: Any,
    ) -> None:
        super().__init__(model or self.default_model, timeout_s, context)
        thinking = [
            {"type": type} for name, type in MIN_THINKING_TYPES.items() if name in self.model
        ]
        self._options = {"max_tokens": MAX_REPLY_TOKENS} | (
            {"thinking": thinking[0]} if thinking else {}
        )
        self._options |= options
        limits = httpx2.Limits(keepalive_expiry=KEEP_ALIVE_S)
        self._http = anthropic.DefaultAsyncHttpxClient(limits=limits)
        self._client = self._create_client(key, base_url=url, max_retries=0, http_client=self._http)
        self._messages = self._client.messages  # imported on first use

    def _create_client(self, key: str | None, **options: Any) -> Any:
        return anthropic.AsyncAnthropic(api_key=self.resolve_key(key), **options)

    @override
    async def probe(self) -> None:
        await self._client.models.list(limit=1)

    @override
    async def stop(self) -> None:
        await self._client.close()

    @override
    async def chat(self, prompt: Prompt) -> AsyncGenerator[Say | ToolCall | TokenUsage]:
        request: dict[str, Any] = {
            "messages": list(_format_messages(prompt.messages)),
            **self._options,
        }
        if system := [m["content"] for m in prompt.messages if m["role"] == "system"]:
            request["system"] = "\n\n".join(system)
        if prompt.tools:
            request["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in prompt.tools
            ]
        if prompt.schema:
            request |= self._get_schema_options(anthropic.transform_schema(dict(prompt.schema)))
        if prompt.max_tokens:
            request["max_tokens"] = prompt.max_tokens
        calls: dict[int, PartialToolCall] = {}
        input_tokens, stop_reason = 0, None
        async with await self._messages.create(model=self.model, stream=True, **request) as events:
            async for event in events:
                match event.type:
                    case "message_start":
                        input_tokens = event.message.usage.input_tokens
                    case "content_block_start" if event.content_block.type == "tool_use":
                        block = event.content_block
                        calls[event.index] = PartialToolCall(block.id or "", block.name)
                    case "content_block_delta":
                        if event.delta.type == "input_json_delta":
                            calls[event.index].arguments += event.delta.partial_json
                        yield Say(event.delta.text if event.delta.type == "text_delta" else "")
                    case "message_delta":
                        stop_reason = event.delta.stop_reason
                        yield TokenUsage(input_tokens, event.usage.output_tokens)
        if stop_reason is None:
            raise EOFError
        if stop_reason == "refusal":
            raise EngineRefusalError(f"{self.name} declined to answer.")
        for call in [partial_call.parse() for partial_call in calls.values()]:
            yield Say(json.dumps(call.arguments)) if prompt.schema else call

    def _get_schema_options(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


class Bedrock(Claude):
    """Claude on Amazon Bedrock. `key` is a bearer token; without one, AWS credentials are used."""

    kind, key_variable = "bedrock", "AWS_BEARER_TOKEN_BEDROCK, or the AWS credentials"
    default_model = "us.anthropic.claude-haiku-5-5"

    @override
    def _create_client(self, key: str | None, **options: Any) -> Any:
        import boto3  # the SDK would import it in mid-call

        session = boto3.Session()
        if not (region := os.environ.get("AWS_REGION") or session.region_name):
            raise SetupError(f"{self.name} needs a region. Set AWS_REGION.")
        key = key or os.environ.get("AWS_BEARER_TOKEN_BEDROCK")
        if not key and not session.get_credentials():
            raise SetupError(f"{self.name} needs a key. Set {self.key_variable}.")
        return anthropic.AsyncAnthropicBedrock(api_key=key, aws_region=region, **options)

    @override
    def _get_schema_options(self, schema: dict[str, Any]) -> dict[str, Any]:
        if "haiku" not in self.model:
            return super()._get_schema_options(schema)
        # On Bedrock, Haiku accepts a schema only as the input schema of a tool.
        tool = {"name": "answer", "input_schema": schema}
        return {"tools": [tool], "tool_choice": {"type": "tool", "name": "answer"}}

    @override
    async def probe(self) -> None:
        await self._http.head(self._client.base_url)  # no unbilled endpoint validates a key


def _format_messages(messages: Sequence[ChatMessage]) -> Iterator[dict[str, Any]]:
    dialogue = [message for message in messages if message["role"] != "system"]
    if not dialogue or dialogue[0]["role"] != "user":
        yield {"role": "user", "content": "(The call begins.)"}
    for message in assign_call_ids(dialogue, CALL_ID_PATTERN.fullmatch):
        if message["role"] == "tool":
            id = message["call_id"]
            tool_use = {"type": "tool_use", "id": id, "name": message["name"]}
            result = {"type": "tool_result", "tool_use_id": id, "content": message["content"]}
            yield {"role": "assistant", "content": [tool_use | {"input": message["arguments"]}]}
            yield {"role": "user", "content": [result]}
        else:
            yield dict(message)
    if dialogue and dialogue[-1]["role"] == "assistant":  # the API requires a final user message
        yield {"role": "user", "content": "(Silence.)"}
