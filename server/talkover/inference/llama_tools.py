"""Tool calling on llama.cpp: its request format, and a chat template for models without one.

llama.cpp derives the tool call parser and the grammar that constrains a call from the template.
"""

from collections.abc import Sequence
from typing import Any

from talkover.chat.completions_format import format_tool_message
from talkover.chat.prompt import ChatMessage

# Precedes a chat template that has no tool support. It rewrites the tools, calls and results as
# text in Hermes tags, in messages with alternating roles. Any other prompt renders unchanged.
TEMPLATE_PREAMBLE = r"""
{%- if tools or messages | selectattr('role', 'equalto', 'tool') | list -%}
  {%- if tools -%}
    {%- set index = 1 if messages[0].role == 'system' else 0 -%}
    {%- set instructions = 'You have these tools:\n<tools>'
      + (tools | map(attribute='function') | list | tojson)
      + '</tools>\nWhen the request needs one, reply with nothing but\n'
      + '<tool_call>{"name": "tool_name", "arguments": {"argument": "value"}}</tool_call>\n'
      + 'Otherwise answer in words.' -%}
    {%- set messages = messages[:index] + [{'role': 'system', 'content': instructions}]
      + messages[index:] -%}
  {%- endif -%}
  {%- set state = namespace(chat=[], role='', text='') -%}
  {%- for item in messages -%}
    {%- set state.role = item.role -%}
    {%- set state.text = item.content or '' -%}
    {%- if item.role == 'tool' -%}
      {%- set state.role = 'user' -%}
      {%- set state.text = '<tool_response>' + state.text
        + '</tool_response> Tell me that in words.' -%}
    {%- endif -%}
    {%- for item_call in item.tool_calls or [] -%}
      {%- set state.text = state.text + '<tool_call>{"name": "' + item_call.function.name
        + '", "arguments": ' + (item_call.function.arguments | tojson) + '}</tool_call>' -%}
    {%- endfor -%}
    {%- if state.chat and state.chat[-1].role == state.role -%}
      {%- set state.text = state.chat[-1].content + '\n' + state.text -%}
      {%- set state.chat = state.chat[:-1] -%}
    {%- endif -%}
    {%- set state.chat = state.chat + [{'role': state.role, 'content': state.text}] -%}
  {%- endfor -%}
  {%- set messages = state.chat -%}
{%- endif -%}
{{- '' }}"""


def format_messages(messages: Sequence[ChatMessage]) -> list[dict[str, Any]]:
    """Return `messages` in the chat completions format, with each tool call before its result."""
    chat: list[dict[str, Any]] = []
    for message in messages:
        if message["role"] != "tool":
            chat.append(dict(message))
            continue
        if not chat or chat[-1]["role"] != "assistant":
            chat.append({"role": "assistant", "content": ""})
        call, result = format_tool_message(message)
        chat[-1]["tool_calls"] = [call]
        chat.append(result)
    return chat
