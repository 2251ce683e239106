import asyncio

import pytest

from talkover import EngineError, Say
from talkover.analysis.timeline import compute_timeline
from talkover.calls.analysis_jobs import AnalysisRunner
from talkover.chat.items import Message
from talkover.engines.protocols import Capabilities
from talkover.engines.scripted import ScriptedLLM
from talkover.modes.builtin import create_modes
from talkover.modes.registry import ModeContext
from talkover.settings import Settings
from talkover.store import Store
from talkover.store.conversations import Conversation

ONE_HOUR_TRANSCRIPT = [
    Message(
        ("user", "Ada")[n % 2],
        f"Point {n} is that bees matter. " * 4,
        n * 9000,
        n * 9000 + 8000,
        id=n,
    )
    for n in range(400)
]


class HallucinatingLLM(ScriptedLLM):
    capabilities = Capabilities(fast_prefill=False, shares_cpu=True)
    is_failing, max_prompt_chars = False, 0

    async def generate(self, prompt):
        self.max_prompt_chars = max(
            self.max_prompt_chars, sum(len(m["content"]) for m in prompt.messages)
        )
        await asyncio.sleep(0.001)
        if self.is_failing:
            raise EngineError("The LLM failed.")
        if prompt.schema:
            yield await anext(super().generate(prompt))
        else:
            yield Say(
                ' said "bees matter" well. Then came "I hate wasps. Truly." And \'no way\' too.'
            )


@pytest.fixture
async def poll_analysis(tmp_path, stack):
    settings = Settings(data_dir=tmp_path)
    store, llm = Store(settings), HallucinatingLLM()
    await store.open([])
    stack.push_async_callback(store.close)
    await store.conversations.add(
        conversation := Conversation("assistant", messages=ONE_HOUR_TRANSCRIPT)
    )
    modes = create_modes(ModeContext(settings, store, None, llm, None))
    analysis_runner = AnalysisRunner(
        llm, store, modes, "en", lambda: poll_analysis.has_active_calls
    )
    stack.push_async_callback(analysis_runner.cancel)

    async def poll_analysis(force=False):
        """Yield each polled state of the analysis, until it is done or has failed."""
        while True:
            analysis = await analysis_runner.get_analysis(
                await store.conversations.get(conversation.id), force
            )
            yield analysis.model_copy()
            if analysis.status in ("done", "failed"):
                return
            force = False

    poll_analysis.llm, poll_analysis.has_active_calls = llm, False
    return poll_analysis


async def test_a_long_transcript_is_chunked_reports_progress_and_has_only_verbatim_quotes(
    poll_analysis,
):
    *earlier, done = [analysis async for analysis in poll_analysis()]
    assert done.status == "done"
    assert poll_analysis.llm.max_prompt_chars < 2600
    assert any(0 < analysis.progress < 1 for analysis in earlier)
    points = done.strengths + done.areas_to_improve + done.key_moments
    assert len(points) == 15
    assert max(point.start_ms for point in points) > 50 * 60_000
    assert all(point.quote in ONE_HOUR_TRANSCRIPT[point.message_id].text for point in points)
    assert done.summary == 'The conversation is about said "bees matter" well.'
    assert "wasps" not in done.model_dump_json()
    assert [analysis async for analysis in poll_analysis()] == [done]


async def test_live_calls_preempt_an_analysis(poll_analysis):
    poll_analysis.has_active_calls, states = True, poll_analysis()
    await anext(states)
    await asyncio.sleep(0.3)
    assert ((await anext(states)).status, poll_analysis.llm.max_prompt_chars) == ("waiting", 0)
    poll_analysis.has_active_calls = False
    assert [analysis async for analysis in states][-1].status == "done"


async def test_a_failure_is_reported_and_can_be_retried(poll_analysis):
    poll_analysis.llm.is_failing = True
    *_, failed = [analysis async for analysis in poll_analysis()]
    assert (failed.status, failed.error) == ("failed", "The LLM failed.")
    poll_analysis.llm.is_failing = False
    assert [analysis async for analysis in poll_analysis(force=True)][-1].status == "done"


def test_the_timeline_has_talk_shares_pauses_and_barge_ins():
    timeline = compute_timeline(
        [
            Message("user", "one two three", 0, 1000),
            Message("Ada", "a b c d e f", 1500, 4500, interrupted=True),
            Message("user", "typed", 7000, 7000),
            Message("Ada", "", 7000, 7000, interrupted=True),
        ]
    )
    user, ada = timeline.speakers
    assert (user.talk_share, user.words_per_minute, ada.words_per_minute) == (0.25, 180, 120)
    assert [(pause.start_ms, pause.end_ms) for pause in timeline.pauses] == [(4500, 7000)]
    assert timeline.interruptions == 1
