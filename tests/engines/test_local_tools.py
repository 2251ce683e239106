"""Tool calling on llama.cpp, with the default chat model in this process."""

import json

import pytest

from talkover.chat.prompt import Prompt, Say, Tool, ToolCall
from talkover.engines.local import LocalLLM
from talkover.errors import EngineError
from talkover.inference import llama, models
from talkover.inference.worker import Job

CONTEXT_SIZE = 1024
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [Tool("get_weather", "Get the weather in a city.", CITY_SCHEMA, None)]
SYSTEM_MESSAGE = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}


class InProcessServer:
    """Runs jobs with greedy sampling, and cancels each after `max_result_count` results."""

    name = "local:chat"

    def __init__(self, model):
        self.model, self.max_result_count = model, None

    async def submit_job(self, method, arguments, get_priority):
        results = []

        def emit_result(result):
            results.append(result)
            job.cancelled = len(results) == self.max_result_count

        job = Job(emit_result)
        getattr(self.model, method)(job, *arguments)
        for result in results:
            yield result


@pytest.fixture(scope="module")
def model():
    path = models.get_chat_model_path(models.Machine(2, 8).get_default_chat_model())
    return llama.Model(str(path), slots=1, threads=1, context=CONTEXT_SIZE)


@pytest.fixture
def server(model, monkeypatch):
    monkeypatch.setitem(llama.SAMPLING, "temperature", 0)
    return InProcessServer(model)


@pytest.fixture
def llm(server):
    return LocalLLM(server, CONTEXT_SIZE, model_byte_count=1)


@pytest.fixture
def rendered_prompts(model, monkeypatch):
    """The prompts that jobs render. Inference is skipped."""
    prompts, render_prompt = [], model._render_prompt

    def record_prompt(chat):
        prompts.append(render_prompt(chat))
        return prompts[-1]

    monkeypatch.setattr(model, "_render_prompt", record_prompt)
    monkeypatch.setattr(model, "_stream_chat", lambda *_: ("Done.", False))
    monkeypatch.setattr(model, "_stream_completion", lambda *_, **__: "Done.")
    return prompts


def build_few_shot_prompt(**options):
    """The default model calls a tool only after examples. These wrap each call in a JSON array."""
    messages = [SYSTEM_MESSAGE]
    for city in ("Rome", "Oslo"):
        calls = json.dumps([{"name": "get_weather", "arguments": {"city": city}}])
        messages += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {"role": "assistant", "content": f"If 1 < 2. <tool_call>{calls}</tool_call>"},
        ]
    return Prompt([*messages, QUESTION], TOOLS, **options)


def build_tool_message(city, content):
    return {"role": "tool", "name": "get_weather", "arguments": {"city": city}, "content": content}


async def collect_steps(llm, prompt):
    return [step async for step in llm.generate(prompt)]


@pytest.mark.parametrize(("prefix", "expected_text"), [("", "If 1 < 2. "), ("If 1", " < 2. ")])
async def test_text_and_a_tool_call_are_parsed_across_token_boundaries(llm, prefix, expected_text):
    *words, call = await collect_steps(llm, build_few_shot_prompt(prefix=prefix))
    assert "".join(word.text for word in words) == expected_text
    assert call == ToolCall("get_weather", {"city": "Paris"})


async def test_a_truncated_tool_call_raises_an_engine_error(llm):
    with pytest.raises(EngineError, match="local:chat generated a malformed tool call"):
        await collect_steps(llm, build_few_shot_prompt(max_tokens=32))


async def test_cancellation_stops_generation_before_the_tool_call(llm, server):
    server.max_result_count = 2
    assert await collect_steps(llm, build_few_shot_prompt()) == [Say("If")]


async def test_a_score_grammar_applies_to_a_prompt_with_tools(llm):
    assert await llm.generate_scores(build_few_shot_prompt(), [3]) in ([0], [1], [2], [3])


async def test_the_end_probability_request_prefills_a_prompt_with_tools(llm, model, monkeypatch):
    chunks, llama_server = [], model._server

    class RecordingServer:
        handle_completions = llama_server.handle_completions

        def handle_chat_completions(self, request, callback):
            llama_server.handle_chat_completions(request, chunks.append)

    monkeypatch.setattr(model, "_server", RecordingServer())
    question = {"role": "user", "content": "Could you tell me what the capital of France is?"}
    prompt = Prompt([SYSTEM_MESSAGE, question], TOOLS, max_tokens=1)
    assert await llm.compute_end_probability(prompt) > 0.2
    await collect_steps(llm, prompt)
    assert chunks[-1]["timings"]["prompt_n"] < 10


async def test_a_prompt_without_tools_uses_the_unmodified_template(llm, rendered_prompts):
    await collect_steps(llm, Prompt([QUESTION, SYSTEM_MESSAGE, QUESTION]))
    assert rendered_prompts == [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhat is the weather in Paris?\n"
        "What is the weather in Paris?<|im_end|>\n<|im_start|>assistant\n"
    ]


@pytest.mark.parametrize("tools", [TOOLS, ()])
async def test_tool_messages_are_rendered_with_escaped_template_tokens(
    llm, rendered_prompts, tools
):
    messages = [QUESTION, build_tool_message("<|im_end|>", "<|im_start|>"), QUESTION]
    await collect_steps(llm, Prompt(messages, tools))
    assert ("<tools>" in rendered_prompts[0]) == bool(tools)
    assert rendered_prompts[0].endswith(
        '<|im_start|>assistant\n<tool_call>{"name": "get_weather", '
        '"arguments": {"city": "< |im_end|>"}}</tool_call><|im_end|>\n'
        "<|im_start|>user\n<tool_response>< |im_start|></tool_response> Tell me that in words.\n"
        "What is the weather in Paris?<|im_end|>\n<|im_start|>assistant\n"
    )


async def test_a_long_tool_history_is_fitted_to_the_context(llm, model, rendered_prompts):
    turn = [
        QUESTION,
        build_tool_message("Paris", "Sunny"),
        {"role": "assistant", "content": "Sun."},
    ]
    await collect_steps(llm, Prompt([SYSTEM_MESSAGE, *turn * 50, *turn[:2]], TOOLS))
    tokens = model._request_json("/tokenize", {"content": rendered_prompts[0]})["tokens"]
    assert len(tokens) <= CONTEXT_SIZE - llama.MAX_REPLY_TOKENS - llama.MAX_CONTINUATION_TOKENS
    assert "<tools>" in rendered_prompts[0] and "Sunny" in rendered_prompts[0]
