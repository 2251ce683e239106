"""The background queue of analyses. One runs at a time, and live calls preempt it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from talkover import languages
from talkover.analysis import Analysis, Analyzer, is_small_transcript
from talkover.analysis.llm_selection import is_capable_llm
from talkover.analysis.review import Review, ReviewContext
from talkover.engines.protocols import LLM
from talkover.errors import EngineError, RequestError
from talkover.modes.registry import ModeSet
from talkover.runtime.context import Priority, RequestContext, current_context
from talkover.runtime.process_pool import ProcessPool
from talkover.runtime.supervisor import start_task
from talkover.store import Store, StoreError
from talkover.store.conversations import Conversation

log = logging.getLogger(__name__)

MAX_QUEUED_JOBS = 100
POLL_INTERVAL_S = 0.1


class _Job(NamedTuple):
    analysis: Analysis
    task: asyncio.Task[None]


class AnalysisRunner:
    """Runs the analyzers of `modes` with `llm`, and saves their results in `store`.

    An `llm` that shares the CPU gets no request while `has_active_calls` returns true.
    """

    def __init__(
        self,
        llm: LLM,
        store: Store,
        modes: ModeSet,
        language_code: str,
        has_active_calls: Callable[[], bool],
    ) -> None:
        self.llm = llm
        self.process_pool = ProcessPool()
        """For every CPU-bound job of a request, and not only for analyses."""
        self._store = store
        self._modes = modes
        self._language = languages.load_language(language_code)
        self._has_active_calls = has_active_calls
        self._review_lock = asyncio.Lock()
        self._jobs: dict[str, _Job] = {}

    @property
    def pending_conversation_ids(self) -> list[str]:
        """The IDs of the conversations whose analysis is queued or running in this process."""
        return [*self._jobs]

    async def get_analysis(self, conversation: Conversation, force: bool = False) -> Analysis:
        """Return the stored analysis if it covers all of `conversation`, or else a job's state.

        With `force`, a job is started even if the stored analysis is up to date.
        """
        if job := self._jobs.get(conversation.id):
            return job.analysis
        analyzer = self._modes.get_mode(conversation.mode).create_analyzer(conversation)
        analysis = await self._measure_conversation(conversation, analyzer)
        if analyzer.requires_capable_llm and not is_capable_llm(self.llm):
            return analysis.model_copy(update={"status": "done", "progress": 1, "engine": "rules"})
        if job := self._jobs.get(conversation.id):  # another request started it meanwhile
            return job.analysis
        if conversation.analysing_until and conversation.analysing_until > datetime.now(UTC):
            return analysis.model_copy(update={"status": "running"})  # on another node
        stored = analysis.model_validate(conversation.analysis) if conversation.analysis else None
        if stored and stored.timeline == analysis.timeline and not force:
            return stored
        if len(self._jobs) >= MAX_QUEUED_JOBS:
            raise RequestError(503, "busy", "Too many analyses are waiting. Try again later.")
        if (
            not await self._store.leases.claim_analysis(conversation.id)
            or conversation.id in self._jobs
        ):
            return analysis
        run_job = self._run_job(conversation, analyzer, analysis, stored)
        task = start_task(run_job, "analysis", Context())
        self._jobs[conversation.id] = _Job(analysis, task)
        task.add_done_callback(lambda _: self._jobs.pop(conversation.id))
        return analysis

    async def cancel(self, conversation_id: str | None = None) -> None:
        """Cancel the job of `conversation_id`, or else every job and the worker processes."""
        tasks = [job.task for id, job in self._jobs.items() if conversation_id in (None, id)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if conversation_id is None:
            await self.process_pool.close()

    async def _measure_conversation(
        self, conversation: Conversation, analyzer: Analyzer
    ) -> Analysis:
        messages = conversation.utterances
        is_small = is_small_transcript([len(message.text) for message in messages])
        run_job = asyncio.to_thread if is_small else self.process_pool.run_job
        fields = await run_job(analyzer.measure, messages)
        return self._modes.extend_model(Analysis)(status="waiting", engine=self.llm.name, **fields)

    async def _run_job(
        self,
        conversation: Conversation,
        analyzer: Analyzer,
        analysis: Analysis,
        previous: Analysis | None,
    ) -> None:
        current_context.set(RequestContext("analysis", self._language.code, Priority.BACKGROUND))
        try:
            async with self._review_lock:
                context = self._create_review_context(analysis)
                fields = await analyzer.review(conversation.utterances, analysis, context)
            fields |= {"status": "done", "progress": 1}
        except Exception as error:
            log.warning("An analysis failed", exc_info=not isinstance(error, EngineError))
            cause = str(error) if isinstance(error, EngineError) else "See the server's log."
            review = Review.model_validate(dict(previous or analysis))  # survives a failed retry
            fields = dict(review) | {"status": "failed", "error": cause}
        result = analysis.model_copy(update=fields)
        try:
            await self._store.conversations.save_analysis(conversation.id, result.model_dump())
        except StoreError as error:
            log.error("An analysis could not be stored: %s", error)

    def _create_review_context(self, analysis: Analysis) -> ReviewContext:
        return ReviewContext(
            generate_text=partial(self._run_preemptible, analysis, self.llm.generate_text),
            decide=partial(self._run_preemptible, analysis, self.llm.generate_structured),
            on_progress=partial(setattr, analysis, "progress"),
            language_name=self._language.name,
            is_small_model=not self.llm.capabilities.fast_prefill,
        )

    async def _run_preemptible[T](
        self, analysis: Analysis, send_request: Callable[..., Awaitable[T]], *arguments: Any
    ) -> T:
        """Await `send_request(*arguments)`. On preemption, cancel it and retry after the calls."""
        while True:
            analysis.status = "waiting" if self._is_preempted() else "running"
            if analysis.status == "waiting":
                await asyncio.sleep(POLL_INTERVAL_S)
                continue
            request = asyncio.ensure_future(send_request(*arguments))
            try:
                while not self._is_preempted():
                    if (await asyncio.wait([request], timeout=POLL_INTERVAL_S))[0]:
                        return request.result()
            finally:
                request.cancel()
                await asyncio.gather(request, return_exceptions=True)

    def _is_preempted(self) -> bool:
        return self.llm.capabilities.shares_cpu and self._has_active_calls()
