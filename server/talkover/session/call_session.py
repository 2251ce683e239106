"""One call on any transport: audio frames and client input go in, frames and events come out."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from uuid import uuid4

from talkover.agents.protocol import Cue
from talkover.agents.turn_judges import judge_by_heuristics
from talkover.audio.activity import ActivityClassifier
from talkover.audio.frames import FRAME_MS
from talkover.chat.history import History
from talkover.chat.items import ChatItem
from talkover.errors import EngineError
from talkover.runtime.context import Priority, RequestContext, Unit
from talkover.session.consent import RecordingConsent
from talkover.session.events import (
    AgentSpeakingChanged,
    CallEnded,
    CallerSpeakingChanged,
    EmitEvent,
    ErrorReported,
    StatusChanged,
)
from talkover.session.pipeline import Pipeline
from talkover.session.reply_scheduler import ReplyScheduler
from talkover.session.task_scope import TaskScope
from talkover.session.tool_executor import LoadResult, ToolExecutor
from talkover.session.transcriber import Transcriber
from talkover.session.transcript import TranscriptLog
from talkover.turns.events import (
    Commit,
    EndOfTurnScore,
    Event,
    HangUp,
    ScoreEndOfTurn,
    Signal,
    TextInput,
    Transcribe,
)
from talkover.turns.keypad import Keypad
from talkover.turns.phrase_classifier import get_intent_classifier
from talkover.turns.rules import TurnRules
from talkover.turns.state_machine import Status, TurnStateMachine

log = logging.getLogger(__name__)

ABORT_REASONS = "deleted", "revoked", "error", "closed"
"""End reasons for which `CallSession.end` does not wait for a transcript."""


class CallSession:
    """Connects the turn state machine to recognition and replies, and passes events to `emit`.

    For call resumption, `history`, `start_ms` and `first_message_id` continue a stored
    conversation, and `load_tool_result` reads the results of its unfinished tools.
    `get_buffered_ms` returns the duration of the audio that is received and not yet pushed.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        emit: EmitEvent,
        *,
        call_id: str = "",
        history: Iterable[ChatItem] = (),
        start_ms: int = 0,
        first_message_id: int = 1,
        load_tool_result: LoadResult | None = None,
        get_buffered_ms: Callable[[], int] = lambda: 0,
    ) -> None:
        self._id = call_id or uuid4().hex
        self._pipeline = pipeline
        self._emit = emit
        self._now_ms = start_ms
        self._load_tool_result = load_tool_result
        self._counts: Counter[str] = Counter()
        self._ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._end_reason: str | None = None
        self._scoring_task: asyncio.Task[None] | None = None
        self._emitted_status: Status | None = None
        self._emitted_caller_speaking = False

        names = list(pipeline.speakers) if len(pipeline.speakers) > 1 else []
        context = RequestContext(self._id, pipeline.language.code, Priority.DRAFT, names)
        intents = get_intent_classifier(pipeline.language)
        self._tasks = TaskScope(context, self.fail)
        self._turns = TurnStateMachine(pipeline.rules, intents, start_ms)
        self._transcriber = Transcriber(pipeline, self._turns, start_ms, get_buffered_ms)
        self._activity_classifier = ActivityClassifier(pipeline.detector())
        self._keypad = Keypad(pipeline.language, pipeline.plain_digits)
        self._consent = RecordingConsent(intents, emit)
        self._transcript = TranscriptLog(history, emit, first_message_id, self._consent)
        self._tool_executor = ToolExecutor(
            emit,
            get_tools=lambda: self._pipeline.tools,
            get_now_ms=lambda: self._now_ms,
            on_result=partial(self.dispatch, Signal.REPLY_REQUESTED),
            masks=self._keypad.masks,
        )
        self._replies = ReplyScheduler(
            self,
            emit,
            tasks=self._tasks,
            transcript=self._transcript,
            consent=self._consent,
            tool_executor=self._tool_executor,
            masks=self._keypad.masks,
            on_idle=self._prefill_prompt_cache,
        )
        self._transcript.remove_items(self._tool_executor.adopt_undelivered(self.history))

    @property
    def id(self) -> str:
        """The call's ID."""
        return self._id

    @property
    def now_ms(self) -> int:
        """The call's clock: `start_ms` plus the duration of the pushed audio."""
        return self._now_ms

    @property
    def ended(self) -> asyncio.Future[str]:
        """Resolves to the end reason, once the received audio is transcribed."""
        return self._ended

    @property
    def counts(self) -> Counter[str]:
        """The call's statistics by name, which its transport and its writer also increment."""
        return self._counts

    @property
    def usage(self) -> Counter[tuple[str, Unit]]:
        """Engine usage by engine name and unit. Whoever stores it clears it."""
        return self._tasks.request_context.usage

    @property
    def history(self) -> History:
        """The conversation so far, without the tool calls whose results are undelivered."""
        return self._transcript.history

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline for the next reply."""
        return self._pipeline

    @property
    def rules(self) -> TurnRules:
        """The turn rules in effect."""
        return self._turns.rules

    @property
    def status(self) -> Status:
        """The turn-taking status that clients display."""
        return self._turns.status

    @property
    def is_turn_idle(self) -> bool:
        """Whether neither an utterance nor a reply is in progress."""
        return self._turns.is_idle

    @property
    def is_idle(self) -> bool:
        """Whether the call is listening, with no pending tool call or keypad entry."""
        is_waiting = self._tool_executor.pending_items or self._keypad.has_pending_keys
        return self.status == "listening" and not is_waiting

    @property
    def is_caller_speaking(self) -> bool:
        """Whether the caller is speaking in its own turn."""
        return self._turns.is_caller_speaking

    @property
    def speech_start_ms(self) -> int:
        """The start of the caller's current speech, on the call's clock."""
        return self._turns.speech_start_ms

    @property
    def transcript_lag_ms(self) -> int:
        """How far recognition is behind the pushed audio, or 0 if the call has no recognizer."""
        return self._turns.transcript_lag_ms if self._pipeline.has_stt else 0

    @property
    def accepts_audio(self) -> bool:
        """False once the call is ending and has requested its final transcript."""
        return self._transcriber.accepts_audio

    async def run(self) -> str:
        """Run the call until it ends, and return the end reason."""
        try:
            if self._ended.done():
                return self._ended.result()
            report_error = partial(self.report_error, "engine_failed")
            self._tasks.start_task(self._transcriber.run(self.dispatch, report_error))
            self._tasks.start_task(self._tool_executor.poll_adopted(self._load_tool_result))
            if self._pipeline.speaks_first(self.history.without_control_messages()):
                self.request_reply()
            elif self._tool_executor.has_pending_results:
                self.dispatch(Signal.REPLY_REQUESTED)
            else:
                self._prefill_prompt_cache()
            self._emit_state_changes()
            return await asyncio.shield(self._ended)
        finally:
            self.end("closed")
            await self._tasks.wait_for_tasks()

    async def wait_for_tools(self) -> None:
        """Wait until the tools that outlive the call have recorded their results."""
        await self._tool_executor.wait_for_tools()

    async def wait_until_transcribed(self) -> None:
        """Wait for the final transcript of the audio so far, at most for the flush timeout."""
        await self._transcriber.wait_until_transcribed()

    def end(self, reason: str) -> None:
        """Stop the reply now, and resolve `ended` once the received audio is transcribed.

        The first `reason` is kept, unless a later one is among `ABORT_REASONS`.
        """
        if self._ended.done():
            return
        is_first, self._end_reason = self._end_reason is None, self._end_reason or reason
        self._replies.cancel_replies()
        self._turns.begin_closing()
        if reason in ABORT_REASONS:
            self._finish_call(reason)
        self.finish_if_transcribed()
        if is_first and not self._ended.done():
            self._tasks.start_task(self._finish_on_timeout(reason))

    def finish_if_transcribed(self) -> None:
        """Resolve `ended` if `end` was called and no audio remains to be transcribed."""
        if self._end_reason and not self._ended.done() and self._transcriber.flush():
            self._finish_call(self._end_reason)

    def fail(self, error: BaseException) -> None:
        """Log the internal `error` and end this call. Other calls are unaffected."""
        log.error("Call %s failed", self._id, exc_info=error)
        self.report_error("internal_error", "The call failed. The server's log has the cause.")
        self.end("error")

    def report_error(self, code: str, message: str) -> None:
        """Send the client an error with `code` and `message`. The call continues."""
        self._emit(ErrorReported(code, message))

    def push_frame(self, frame: bytes) -> None:
        """Process `frame`, the caller's next 20 ms, and advance the call's clock."""
        self._now_ms += FRAME_MS
        activity, frame = self._activity_classifier.classify_frame(
            frame, self._turns.rules.loudness_db
        )
        self._transcriber.stream.push(frame)
        self.dispatch(activity)
        if self._keypad.has_pending_keys and not self._end_reason:
            entry = self._keypad.poll_entry(self._get_history_with_tools(), self._now_ms)
            self.dispatch(entry or Signal.CALLER_BUSY)

    def pull_frame(self) -> bytes | None:
        """Return the agent's next 20 ms, or None for silence."""
        frame = self._replies.pull_frame()
        self._activity_classifier.record_output(frame)
        return frame

    def press_key(self, key: str) -> None:
        """Process one DTMF `key`. It interrupts the reply."""
        if self._end_reason:
            return
        is_continued = self._keypad.may_continue_entry(self._get_history_with_tools(), self._now_ms)
        if is_continued and self._replies.is_in_first_sentence:
            self.dispatch(Signal.ENTRY_CONTINUED)
        self.dispatch(Signal.INTERRUPT_BUTTON)
        if entry := self._keypad.press_key(key, self._get_history_with_tools(), self._now_ms):
            self.dispatch(entry)

    def submit_text(self, text: str, client_id: str | None = None) -> None:
        """Commit `text` as a turn. A repeated `client_id` is acknowledged, and is no new turn."""
        original = self._transcript.find_by_client_id(client_id) if client_id else None
        if original is None:
            self.dispatch(TextInput(text, client_id))
            return
        self._transcript.emit_caption(original, is_final=True)
        if original is self._replies.unanswered_message:
            self.request_reply("words")

    def request_reply(self, cue: Cue = "more") -> None:
        """Call the agent with `cue` as soon as neither side is speaking."""
        self._replies.request_reply(cue)

    def create_item_id(self) -> int:
        """Return an ID that no item of the conversation has."""
        return self._transcript.create_item_id()

    def add_item(self, item: ChatItem) -> None:
        """Append `item` to the history, without starting a reply."""
        self._transcript.record_item(item)
        self._tool_executor.begin_turn()

    def truncate_message(self, message_id: int, text: str) -> None:
        """Reduce the message `message_id` to `text`, the part that the client played."""
        self._transcript.truncate_message(message_id, text)

    def set_pipeline(self, pipeline: Pipeline) -> None:
        """Use the agent, voices and tools of `pipeline` from the next reply on."""
        self._pipeline = pipeline

    def set_rules(self, rules: TurnRules) -> None:
        """Apply `rules` from the next event on."""
        self._turns.rules = rules

    def withdraw_recording_consent(self) -> None:
        """Stop recording this conversation."""
        self._consent.withdraw()

    def dispatch(self, event: Event) -> None:
        """Pass `event` to the turn state machine, and execute the resulting commands.

        Nothing here awaits, so no other event can observe a partly executed command.
        """
        if self._ended.done():
            return
        for command in self._turns.handle(event, self._now_ms):
            match command:
                case Transcribe(start_ms, final):
                    self._transcriber.stream.request(start_ms, final)
                case ScoreEndOfTurn(text, amends):
                    self._score_end_of_turn(text, amends)
                case HangUp(reason):
                    self.end(reason)
                case _:
                    self._replies.apply_command(command)
        self.finish_if_transcribed()
        if not self._ended.done():
            self._emit_state_changes()

    def _get_history_with_tools(self) -> History:
        return self.history.append_items(*self._tool_executor.pending_items)

    def _emit_state_changes(self) -> None:
        if (is_speaking := self._turns.is_caller_speaking) != self._emitted_caller_speaking:
            self._emitted_caller_speaking = is_speaking
            self._emit(CallerSpeakingChanged(is_speaking))
        self._transcript.update_caller_caption(self._turns.caption, self._now_ms)
        status, previous_status = self._turns.status, self._emitted_status
        if status != previous_status:
            self._emitted_status = status
            self._emit(StatusChanged(status))
            if "speaking" in (status, previous_status):
                self._emit(AgentSpeakingChanged(self._replies.speaker_name, status == "speaking"))

    def _prefill_prompt_cache(self) -> None:
        """Score an empty turn, which loads the history into the model's KV cache."""
        self._score_end_of_turn("", amends=False)

    def _score_end_of_turn(self, text: str, amends: bool) -> None:
        async def compute_score() -> None:
            turn = self._replies.create_caller_turn(text, amends)
            try:
                score = await self._pipeline.judge(turn)
            except EngineError:  # the reply will hit the same error, and report it
                score = await judge_by_heuristics(turn)
            self.dispatch(EndOfTurnScore(text, score))

        if self._scoring_task:
            self._scoring_task.cancel()
        self._scoring_task = self._tasks.start_task(compute_score())
        for engine in (self._pipeline.llm, self._pipeline.tts):
            self._tasks.start_task(engine.warm())

    async def _finish_on_timeout(self, reason: str) -> None:
        await self._transcriber.wait_for_flush_timeout()
        log.warning("Call %s timed out waiting for its final transcript", self._id)
        self._finish_call(reason)

    def _finish_call(self, reason: str) -> None:
        if self._ended.done():
            return
        self._transcriber.accepts_audio = False
        if commit := self._turns.get_unfinished_turn():
            self._transcript.commit_turn(commit, is_interrupted=True)
        if entry := self._keypad.flush_entry(self._get_history_with_tools()):
            commit = Commit(entry.text, self._now_ms, self._now_ms, self._now_ms, entry.amends)
            self._transcript.commit_turn(commit, is_interrupted=True)
        self._emit(CallEnded(reason))
        self._ended.set_result(reason)
        self._tasks.cancel_tasks()
