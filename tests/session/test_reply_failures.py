"""An agent or a TTS engine hangs, or raises an exception that is not an `Exception`."""

import asyncio
from contextlib import suppress

import pytest

from talkover import Say
from talkover.engines.failover import LLMChain
from talkover.engines.hosted import HostedLLM
from talkover.session.reply import MAX_QUEUED_PHRASES, STEP_TIMEOUT_S
from talkover.testing import Rehearsal, ScriptedLLM, ScriptedTTS


async def hang():
    await asyncio.Future()


async def suppress_first_cancellation():
    with suppress(asyncio.CancelledError):
        await asyncio.Future()


async def await_cancelled_future():
    (future := asyncio.Future()).cancel()
    await future


async def raise_exception_group():
    raise BaseExceptionGroup("subtasks", [asyncio.CancelledError()])


async def raise_system_exit():
    raise SystemExit(1)


async def cancel_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


FAULTS = [
    (hang, "timed out"),
    (suppress_first_cancellation, "timed out"),
    (await_cancelled_future, "failed"),
    (raise_exception_group, "failed"),
    (raise_system_exit, "failed"),
]


class SlowLLM(HostedLLM):
    kind = "slow"

    def __init__(self, delay_s, timeout_s):
        super().__init__("model", timeout_s, context=4096)
        self.delay_s = delay_s

    async def chat(self, prompt):
        await asyncio.sleep(self.delay_s)
        yield Say("Ready.")


def assert_error_then_recovery(call, expected_error):
    call.type("First")
    call.until(lambda: call.errors, within_s=STEP_TIMEOUT_S + 1)
    assert call.call.status == "listening"
    call.type("Second")
    call.listen()
    assert call.transcript == ["user: First", "user: Second", "Assistant: Second."]
    assert len(call.errors) == 1 and expected_error in call.errors[0]


@pytest.mark.parametrize(("fault", "expected_error"), [*FAULTS, (cancel_own_task, "failed")])
def test_an_agent_fault_is_reported_and_the_call_continues(fault, expected_error):
    async def agent(turn):
        if turn.text == "First":
            await fault()
        yield Say(f"{turn.text}.")

    with Rehearsal(agent) as call:
        assert_error_then_recovery(call, expected_error)


@pytest.mark.parametrize(("fault", "expected_error"), FAULTS)
def test_a_tts_fault_is_reported_and_the_call_continues(fault, expected_error):
    class FaultyTTS(ScriptedTTS):
        async def speak(self, phrase, voice=None):
            if phrase == "First.":
                await fault()
            async for chunk in super().speak(phrase, voice):
                yield chunk

    async def agent(turn):
        yield Say(f"{turn.text}.")

    with Rehearsal(agent, tts=FaultyTTS(), interruption_policy=None) as call:
        assert_error_then_recovery(call, expected_error)


@pytest.mark.parametrize(
    "create_engines",
    [
        lambda: [SlowLLM(delay_s=90, timeout_s=100)],
        lambda: [*(SlowLLM(delay_s=99, timeout_s=30) for _ in range(3)), ScriptedLLM(["Ready."])],
    ],
    ids=["long_engine_timeout", "failover"],
)
def test_the_step_timeout_excludes_waits_that_have_an_engine_timeout(create_engines):
    with Rehearsal(llm=LLMChain(create_engines())) as call:
        call.type("Hello?")
        call.listen()
        assert (call.transcript[-1], call.errors) == ("Assistant: Ready.", [])


def test_a_full_phrase_queue_is_not_a_timeout():
    long_sentence = " ".join(["word"] * 25) + ". "

    async def agent(turn):
        yield Say(long_sentence * 12 + "Go on. " * MAX_QUEUED_PHRASES)
        yield Say("Done.")

    with Rehearsal(agent) as call:
        call.type("Hello?")
        call.listen()
        assert call.transcript[-1].endswith("Done.") and not call.errors
