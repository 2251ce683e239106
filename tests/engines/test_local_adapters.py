"""The local engines on a fake `ModelServer`."""

import pytest

from talkover.chat.prompt import Prompt
from talkover.engines.errors import EngineBadRequestError, EngineOutageError, EngineRateLimitError
from talkover.engines.local import LocalLLM, LocalSTT, LocalTTS
from talkover.inference.protocol import InvalidJobError, JobError, QueueFullError
from talkover.runtime.context import Priority, RequestContext, current_context


class FakeModelServer:
    name = "local:fake"

    def __init__(self, error=None):
        self.error = error

    async def submit_job(self, method, arguments, get_priority):
        self.get_priority = get_priority
        if self.error:
            raise self.error
        yield "Hello."


@pytest.mark.parametrize(
    ("job_error_type", "expected_type"),
    [
        (QueueFullError, EngineRateLimitError),
        (InvalidJobError, EngineBadRequestError),
        (JobError, EngineOutageError),
    ],
)
async def test_a_job_error_becomes_a_typed_engine_error(job_error_type, expected_type):
    llm = LocalLLM(FakeModelServer(job_error_type("Failed.")), 2048, model_byte_count=1)
    with pytest.raises(expected_type, match="Failed"):
        await llm.generate_text(Prompt([]))


@pytest.mark.parametrize(
    ("final", "expected"), [(True, Priority.COMMITTED), (False, Priority.BACKGROUND)]
)
async def test_only_a_final_transcript_follows_the_priority_of_its_context(final, expected):
    current_context.set(context := RequestContext(priority=Priority.DRAFT))
    assert await LocalSTT(server := FakeModelServer()).transcribe(b"", final) == "Hello."
    context.priority = Priority.COMMITTED
    assert server.get_priority() == expected


def test_capabilities_describe_the_local_models():
    server = FakeModelServer()
    stt, tts = LocalSTT(server).capabilities, LocalTTS(server, ["voice"]).capabilities
    small, large = (LocalLLM(server, 2048, size).capabilities for size in (10**8, 10**9))
    assert (stt.streaming, tts.streaming, small.streaming) == (False, True, True)
    assert (small.tools, small.schemas, small.context_size) == (False, True, 2048)
    assert large.tools and all(each.shares_cpu for each in (stt, tts, small, large))
