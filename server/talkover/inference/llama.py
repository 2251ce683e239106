"""A GGUF chat model on llama.cpp. Runs in a worker.

Prefill costs far more than anything else here, so each cache key keeps its KV cache slot.
"""

import json
import math
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from http.client import HTTPConnection
from typing import Any

import xllamacpp

from talkover.chat.prompt import ChatMessage, fit_to_context
from talkover.inference.llama_tools import TEMPLATE_PREAMBLE, format_messages
from talkover.inference.worker import Job
from talkover.text.sentences import ends_sentence

MAX_REPLY_TOKENS, MAX_CONTINUATION_TOKENS = 216, 40
MESSAGE_OVERHEAD_TOKENS = 8  # tokens that a chat template adds
TEMPLATE_OVERHEAD_TOKENS = 64
TOOL_INSTRUCTION_TOKENS = 128  # tokens that a chat template adds to the tool definitions
TOOL_MESSAGE_OVERHEAD_TOKENS = 56  # the tags of a call and its result, and the second message
SAMPLING = {"temperature": 0.5, "top_k": 20, "repeat_penalty": 1.1, "repeat_last_n": 128}

type ToolDefinitions = Sequence[dict[str, Any]]  # in the chat completions format


class Model:
    """The GGUF model at `path` on `threads` threads, with `slots` KV caches of `context` tokens."""

    def __init__(self, path: str, slots: int, threads: int, context: int) -> None:
        self.key = secrets.token_urlsafe()  # llama.cpp always opens a port
        params = xllamacpp.CommonParams()
        params.model.path = path
        params.hostnames, params.api_keys, params.ui = ["127.0.0.1"], [self.key], False
        params.offline = True
        params.verbosity = 1
        params.n_parallel, params.n_ctx = slots, slots * context
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        params.n_cache_reuse = 16  # after truncation, shift the KV cache and skip a new prefill
        params.cache_ram_mib, params.cache_idle_slots = 0, False
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
        properties = self._start_server(params)
        if not all(
            properties["chat_template_caps"][name]
            for name in ("supports_tools", "supports_tool_calls")
        ):
            # llama.cpp accepts a template only at startup, and reports the model's only afterwards.
            del self._server
            params.chat_template = TEMPLATE_PREAMBLE + properties["chat_template"]
            self._start_server(params)
        context = properties["default_generation_settings"]["n_ctx"]
        self._token_budget = (
            context - MAX_REPLY_TOKENS - MAX_CONTINUATION_TOKENS - TEMPLATE_OVERHEAD_TOKENS
        )
        self._get_token_count = lru_cache(maxsize=1024)(self._count_tokens)
        self._assignment_lock = threading.Lock()
        self._slot_locks = [threading.Lock() for _ in range(slots)]
        self._slots_by_key = {f"free {slot}": slot for slot in range(slots)}  # in LRU order

    def _start_server(self, params: xllamacpp.CommonParams) -> Any:
        """Start llama.cpp with `params`, and return its properties."""
        self._server = xllamacpp.Server(params)
        self.url: str = self._server.listening_address
        # The destructor deadlocks if it runs before the task loop starts. That loop answers /slots.
        self._request_json("/slots")
        return self._request_json("/props")

    def generate(
        self,
        job: Job,
        cache_key: str,
        messages: list[ChatMessage],
        tools: ToolDefinitions,
        prefix: str,
        options: dict[str, Any],
    ) -> None:
        """Emit to `job` the token count of `messages`, and then each token that follows `prefix`.

        A reply that may call `tools` also emits a dict of the `calls` and their `token_count`.
        `cache_key` selects the KV cache, and `options` override the sampling parameters.
        """
        fitted = self._fit_messages(messages, tools)
        chat = _build_chat_request(fitted, tools)
        prompt = self._render_prompt(chat) + _escape_template_tokens(prefix)
        job.emit(
            sum(self._get_token_count(message["content"]) for message in fitted)
            + self._count_tool_tokens(tools)
        )
        with self._acquire_slot(cache_key) as slot:
            request = {"max_tokens": MAX_REPLY_TOKENS, "id_slot": slot, **SAMPLING}
            if tools and not options.keys() & {"grammar", "json_schema"}:
                chat = _build_chat_request(fitted, tools, prefix)
                text, has_calls = self._stream_chat(job, chat | request | options)
                if has_calls:
                    return
            else:
                text = self._stream_completion(
                    job, {"prompt": prompt} | request | options, should_stop=lambda text: False
                )
            # A small model that sees its own interrupted replies learns to stop in mid-sentence.
            was_interrupted = any(
                m["role"] == "assistant" and _is_unfinished(m["content"]) for m in messages
            )
            if was_interrupted and _is_unfinished(prefix + text) and not options:
                continuation = {
                    "prompt": prompt + text,
                    "max_tokens": MAX_CONTINUATION_TOKENS,
                    "ignore_eos": True,
                }
                self._stream_completion(job, request | continuation, should_stop=ends_sentence)

    def _stream_completion(
        self, job: Job, request: dict[str, Any], should_stop: Callable[[str], bool]
    ) -> str:
        errors, text = [], ""

        def forward_chunk(chunk: dict[str, Any]) -> bool:
            nonlocal text
            if "error" in chunk:
                errors.append(chunk)
            elif (
                chunk.get("choices")
                and not should_stop(text)
                and (token := chunk["choices"][0]["text"])
            ):
                text += token
                job.emit(token)
            return job.cancelled or should_stop(text)

        if not job.cancelled:
            self._server.handle_completions(request | {"stream": True}, forward_chunk)
        for error in errors:
            _raise_for_error(error)
        return text

    def _stream_chat(self, job: Job, request: dict[str, Any]) -> tuple[str, bool]:
        """Emit the parsed text and tool calls. Return the text, and whether there were calls."""
        errors, tokens, token_count = [], [], 0
        calls: dict[int, dict[str, str]] = {}

        def forward_chunk(chunk: dict[str, Any]) -> bool:
            nonlocal token_count
            if "error" in chunk:
                errors.append(chunk)
            token_count = chunk.get("timings", {}).get("predicted_n", token_count)
            for choice in chunk.get("choices", ()):
                if token := choice["delta"].get("content"):
                    tokens.append(token)
                    job.emit(token)
                for delta in choice["delta"].get("tool_calls", ()):
                    call = calls.setdefault(delta["index"], {"name": "", "arguments": ""})
                    for key in call:
                        call[key] += delta["function"].get(key, "")
            return job.cancelled

        if not job.cancelled:
            self._server.handle_chat_completions(request | {"stream": True}, forward_chunk)
        for error in errors:
            _raise_for_error(error)
        job.emit({"calls": [*calls.values()], "token_count": max(0, token_count - len(tokens))})
        return "".join(tokens), bool(calls)

    def compute_end_probability(
        self, job: Job, cache_key: str, messages: list[ChatMessage], tools: ToolDefinitions
    ) -> None:
        """Emit to `job` the probability that the next token ends the user's last message.

        This also prefills `messages` and `tools` into the KV cache of `cache_key`.
        """
        marker = secrets.token_hex(4)
        *earlier, last = messages
        if last["role"] != "user":
            earlier, last = messages, {"role": "user", "content": ""}
        open_message: ChatMessage = {
            "role": "user",
            "content": last["content"].rstrip(".?!… ") + marker,
        }
        chat = _build_chat_request(self._fit_messages([*earlier, open_message], tools), tools)
        prompt = self._render_prompt(chat).partition(marker)[0]
        request = {"prompt": prompt, "max_tokens": 1, "n_probs": 20, "temperature": 0}
        with self._acquire_slot(cache_key) as slot:
            if job.cancelled:
                return
            result = _raise_for_error(self._server.handle_completions(request | {"id_slot": slot}))
        steps = (result["choices"][0]["logprobs"] or {}).get("content", [])
        # The end-of-message token has no text.
        end_logprobs = (
            candidate["logprob"]
            for step in steps
            for candidate in step["top_logprobs"]
            if candidate["token"][:1] in ".?!" and candidate["token"] != "..."
        )
        job.emit(sum(map(math.exp, end_logprobs)))

    @contextmanager
    def _acquire_slot(self, cache_key: str) -> Iterator[int]:
        with self._assignment_lock:
            previous_key = (
                cache_key if cache_key in self._slots_by_key else next(iter(self._slots_by_key))
            )
            slot = self._slots_by_key[cache_key] = self._slots_by_key.pop(previous_key)
        with self._slot_locks[slot]:
            yield slot

    def _render_prompt(self, chat: dict[str, Any]) -> str:
        return str(self._request_json("/apply-template", chat)["prompt"])

    def _fit_messages(
        self, messages: list[ChatMessage], tools: ToolDefinitions
    ) -> list[ChatMessage]:
        budget = self._token_budget - self._count_tool_tokens(tools)
        # Each tool message that is kept reduces the budget, which can in turn drop some of them.
        reserved_count = 0
        while True:
            overhead = reserved_count * TOOL_MESSAGE_OVERHEAD_TOKENS
            fitted = fit_to_context(messages, budget - overhead, self._get_token_count)
            if sum(message["role"] == "tool" for message in fitted) <= reserved_count:
                return fitted
            reserved_count += 1

    def _count_tool_tokens(self, tools: ToolDefinitions) -> int:
        return self._get_token_count(json.dumps(tools)) + TOOL_INSTRUCTION_TOKENS if tools else 0

    def _count_tokens(self, text: str) -> int:
        body = {"content": text, "parse_special": False}
        return len(self._request_json("/tokenize", body)["tokens"]) + MESSAGE_OVERHEAD_TOKENS

    def _request_json(self, path: str, body: object = None) -> Any:
        """Call one of the few endpoints that the bindings do not expose."""
        address = self.url.removeprefix("http://")
        with closing(HTTPConnection(address)) as connection:
            method, data = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, data, {"Authorization": f"Bearer {self.key}"})
            return _raise_for_error(json.load(connection.getresponse()))


def _build_chat_request(
    messages: list[ChatMessage], tools: ToolDefinitions, prefix: str = ""
) -> dict[str, Any]:
    """Return an escaped chat completions request. llama.cpp continues a final assistant message."""
    chat = format_messages(messages)
    if prefix:
        if chat[-1]["role"] != "assistant":
            chat.append({"role": "assistant", "content": ""})
        chat[-1]["content"] += prefix
    request: dict[str, Any] = {"messages": chat, "chat_template_kwargs": {"enable_thinking": False}}
    if tools:
        request["tools"] = tools
    return dict(json.loads(_escape_template_tokens(json.dumps(request))))


def _escape_template_tokens(text: str) -> str:
    """Keep special tokens in a caller's text, such as <|im_end|>, from being parsed as such."""
    return text.replace("<|", "< |")


def _is_unfinished(text: str) -> bool:
    return not text.strip() or text.rstrip()[-1].isalnum() or text.rstrip()[-1] in ",;:"


def _raise_for_error(result: dict[str, Any]) -> dict[str, Any]:
    if "error" in result:
        raise RuntimeError(result["error"]["message"])
    return result
