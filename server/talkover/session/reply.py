"""Reply generation: runs the agent, splits its text into phrases, and synthesizes them."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from talkover.agents.protocol import End, More, SetState, Speaker, Turn
from talkover.audio.frames import OutputResampler
from talkover.chat.prompt import Say, ToolCall
from talkover.errors import EngineError
from talkover.runtime import event_loop
from talkover.runtime.context import Priority, RequestContext, current_context
from talkover.runtime.watchdog import Watchdog
from talkover.session.pipeline import Pipeline
from talkover.session.playback_buffer import Phrase, PlaybackBuffer
from talkover.text.sentences import SentenceSplitter
from talkover.turns.events import Listen

log = logging.getLogger(__name__)

MAX_QUEUED_PHRASES = 64
MAX_AUDIO_AHEAD_MS = 6000
MAX_PHRASE_MS = 120_000
MIN_PREBUFFER_MS = 200
MIN_STREAMING_SPEED = 1.5  # times real time
STEP_TIMEOUT_S = 60  # for the agent's next step, or the TTS engine's next chunk

# What an agent or an engine may raise without ending the call or the server.
RECOVERABLE_ERRORS = Exception, BaseExceptionGroup, asyncio.CancelledError, SystemExit


class Reply:
    """The reply of `pipeline` to `turn`, whose engine requests run under `request_context`.

    It starts as a draft (speculative generation), and writes only to its own buffer, so it can be
    cancelled at any time.
    """

    def __init__(self, pipeline: Pipeline, turn: Turn, request_context: RequestContext) -> None:
        self.turn = turn
        self.buffer = PlaybackBuffer()
        self.speaker = Speaker(next(iter(pipeline.speakers)))
        self.ends_call = self.has_more = False
        self.listen: Listen | None = None
        self.is_control = pipeline.is_control
        self.state: tuple[int, dict[str, Any]] | None = None
        """The number of words before the `SetState` step, and its state as JSON."""
        self.tool_calls: list[ToolCall] = []
        """The tool calls that the agent has yielded, and that have not started."""
        self.error: str | None = None
        self.first_text_at: float | None = None
        self.first_audio_at: float | None = None
        self._agent = (
            pipeline.interruption_policy(pipeline.agent)
            if pipeline.interruption_policy
            else pipeline.agent
        )
        self._tts, self._voices = pipeline.tts, pipeline.speakers
        self._request_context = replace(request_context, priority=Priority.DRAFT)
        self._synthesis_queue: asyncio.Queue[Phrase] = asyncio.Queue(MAX_QUEUED_PHRASES)
        self._committed = asyncio.Event()
        self._is_stopped = False

    def commit(self) -> None:
        """Raise the priority of the reply's requests, and let synthesis pass the first phrase."""
        self._request_context.priority = Priority.COMMITTED
        self._committed.set()

    async def run(self) -> None:
        """Fill `buffer`. A failure of the agent or an engine is stored in `error`."""
        current_context.set(self._request_context)
        async with asyncio.TaskGroup() as tasks:
            text_task = tasks.create_task(self._generate_text())
            try:
                await self._synthesize_phrases()
            finally:
                self._is_stopped = True
                text_task.cancel()

    async def _generate_text(self) -> None:
        splitter, generated_text = SentenceSplitter(self.turn.language), ""
        try:
            async with aclosing(self._agent(self.turn)) as steps:
                async for step in Watchdog(steps, STEP_TIMEOUT_S, self._handle_agent_timeout):
                    match step:
                        case Say(text):
                            generated_text += text
                            await self._enqueue_phrases(splitter.feed(text))
                        case ToolCall():
                            self.tool_calls.append(step)
                        case End():
                            self.ends_call = True
                        case Speaker():
                            self.speaker = step
                        case More():
                            self.has_more = True
                        case SetState(state):
                            self.state = len(generated_text.split()), state.model_dump(mode="json")
                        case Listen():
                            self.listen = step
                        case _:
                            raise TypeError(
                                f"An agent yields Say, ToolCall, More or End, not {step!r}"
                            )
            await self._enqueue_phrases(splitter.flush())
        except RECOVERABLE_ERRORS as error:
            if self._is_stopped:
                return
            self._record_error(error)
        self._finish_text()

    def _handle_agent_timeout(self) -> None:
        self._record_timeout("The agent")
        self._finish_text()

    def _finish_text(self) -> None:
        self.buffer.is_complete = True
        self._synthesis_queue.shutdown()

    async def _enqueue_phrases(self, phrases: list[str]) -> None:
        if self.buffer.is_complete:  # the agent timed out
            return
        for text in phrases:
            self.first_text_at = self.first_text_at or event_loop.get_time()
            await self._synthesis_queue.put(self.buffer.append_phrase(text))

    async def _synthesize_phrases(self) -> None:
        while True:
            try:
                phrase = await self._synthesis_queue.get()
            except asyncio.QueueShutDown:
                return
            try:
                await self._synthesize_phrase(phrase)
            except RECOVERABLE_ERRORS as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                self._record_error(error)
                self.buffer.mark_failed(phrase)
                return
            await self._committed.wait()  # a draft synthesizes only its first phrase
            while (surplus_ms := self.buffer.ahead_ms - MAX_AUDIO_AHEAD_MS) > 0:  # noqa: ASYNC110
                await asyncio.sleep(max(surplus_ms, 200) / 1000)

    async def _synthesize_phrase(self, phrase: Phrase) -> None:
        def handle_timeout() -> None:
            self._record_timeout(self._tts.name)
            self.buffer.mark_failed(phrase)

        resampler = OutputResampler()
        speed = _SpeedEstimator()
        voice = self._voices.get(self.speaker.name)
        async with aclosing(self._tts.speak(" ".join(phrase.words), voice)) as chunks:
            async for chunk in Watchdog(chunks, STEP_TIMEOUT_S, handle_timeout):
                phrase.add_audio(resampler.feed(chunk.pcm, chunk.rate), chunk.word_starts_ms)
                if phrase.length_ms > MAX_PHRASE_MS:
                    raise EngineError(f"{self._tts.name} sent over two minutes for one sentence.")
                if speed.is_fast_enough(phrase.length_ms):
                    phrase.is_playable = True
                    self.first_audio_at = self.first_audio_at or event_loop.get_time()
        phrase.add_audio(resampler.flush())
        if not phrase.audio:
            raise EngineError(f"{self._tts.name} gave no audio for a sentence.")
        phrase.finish()
        self.first_audio_at = self.first_audio_at or event_loop.get_time()

    def _record_timeout(self, component_name: str) -> None:
        self.error = f"{component_name} timed out: it produced no output for {STEP_TIMEOUT_S} s."
        log.error("%s", self.error)

    def _record_error(self, error: BaseException) -> None:
        if isinstance(error, EngineError):
            self.error = str(error)
        else:
            log.error("A reply failed", exc_info=error)
            self.error = "The agent failed to answer. The server's log has the cause."


class _SpeedEstimator:
    """Lets a phrase play before it is complete only if its engine is well above real time.

    A slow engine's underruns then fall between phrases, not inside words.
    """

    def __init__(self) -> None:
        self._samples = [(event_loop.get_time(), 0)]  # the request, and the first chunk

    def is_fast_enough(self, length_ms: int) -> bool:
        self._samples = [*self._samples, (event_loop.get_time(), length_ms)][:2]
        return any(
            length_ms - sampled_length_ms
            >= max(
                MIN_PREBUFFER_MS, MIN_STREAMING_SPEED * (event_loop.get_time() - sampled_at) * 1000
            )
            for sampled_at, sampled_length_ms in self._samples
        )
