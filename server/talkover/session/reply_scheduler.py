"""The life cycle of replies: speculative generation, commit, playback, barge-in and close."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from talkover.agents.protocol import Cue, Turn
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.session.consent import RecordingConsent, create_confirmation, get_resume_cue
from talkover.session.events import (
    AudioPlayed,
    EmitEvent,
    ErrorReported,
    PlaybackStopped,
    ReplyEnded,
    ReplyStarted,
    ToolStarted,
    TurnMeasured,
)
from talkover.session.pipeline import Pipeline
from talkover.session.playback import Playback
from talkover.session.redaction import redact_agent
from talkover.session.reply import Reply
from talkover.session.task_scope import TaskScope
from talkover.session.tool_executor import ToolExecutor
from talkover.session.transcript import TranscriptLog
from talkover.text.key_masks import KeyMasks
from talkover.turns.events import Commit, Draft, Event, ReplyCommand, Signal


class SessionView(Protocol):
    """The part of a `CallSession` that its scheduler uses."""

    @property
    def pipeline(self) -> Pipeline:
        """The pipeline for the next reply."""

    @property
    def now_ms(self) -> int:
        """The call's clock."""

    @property
    def counts(self) -> Counter[str]:
        """The call's statistics."""

    def dispatch(self, event: Event) -> None:
        """Pass `event` to the turn state machine."""


class ReplyScheduler:
    """Executes the turn state machine's reply commands, with at most one draft and one playback.

    `on_idle` is called when a reply has played to its end and no other reply follows it.
    """

    def __init__(
        self,
        session: SessionView,
        emit: EmitEvent,
        *,
        tasks: TaskScope,
        transcript: TranscriptLog,
        consent: RecordingConsent,
        tool_executor: ToolExecutor,
        masks: KeyMasks,
        on_idle: Callable[[], None],
    ) -> None:
        self.speaker_name = ""
        """The speaker of the last reply that became audible."""
        self.unanswered_message = next(
            (m for m in transcript.history[-1:] if isinstance(m, Message) and m.speaker == USER),
            None,
        )
        """The last turn of an earlier call, until this call starts a reply."""
        self._session = session
        self._emit = emit
        self._tasks = tasks
        self._transcript = transcript
        self._consent = consent
        self._tool_executor = tool_executor
        self._masks = masks
        self._on_idle = on_idle
        self._draft: tuple[Reply, asyncio.Task[None]] | None = None
        self._playback: Playback | None = None
        self._fade_out_frame: bytes | None = None
        self._pending_cue: Cue | None = None
        self._last_keys = ""

    @property
    def is_in_first_sentence(self) -> bool:
        """Whether there is a committed reply of which no whole sentence has been played."""
        return self._playback is not None and not self._playback.has_played_sentence

    def create_caller_turn(self, text: str, amends: bool) -> Turn:
        """Return the agent's input for `text`, which replaces the last turn if `amends`."""
        return replace(self._create_turn(self._transcript.preview_commit(text, amends)), keys="")

    def request_reply(self, cue: Cue = "more") -> None:
        """Call the agent with `cue` as soon as neither side is speaking."""
        self._pending_cue = cue
        self._session.dispatch(Signal.REPLY_REQUESTED)

    def apply_command(self, command: Draft | Commit | ReplyCommand) -> None:
        """Execute `command` synchronously."""
        match command:
            case Draft(text, amends) if self._session.pipeline.auto_reply:
                if not self._consent.is_control_text(text):
                    self._start_draft(self.create_caller_turn(text, amends))
            case ReplyCommand.DISCARD_DRAFT:
                self._discard_draft()
            case Commit():
                self._commit_turn(command)
            case ReplyCommand.PROMPT_ON_SILENCE | ReplyCommand.START_REPLY if (
                self._tool_executor.has_pending_results
            ):
                self._reply_to_cue("news")
            case ReplyCommand.PROMPT_ON_SILENCE:
                self._reply_to_cue("silence")
            case ReplyCommand.REPROMPT:
                self._reply_to_cue("unclear")
            case ReplyCommand.START_REPLY if self._pending_cue:
                self._reply_to_cue(self._pending_cue)
            case ReplyCommand.START_REPLY:  # another reply has already served the request
                self._session.dispatch(Signal.REPLY_ENDED)
            case ReplyCommand.PAUSE | ReplyCommand.RESUME if self._playback:
                self._playback.is_paused = command is ReplyCommand.PAUSE
                self._fade_out_frame = self._playback.reply.buffer.pause() or self._fade_out_frame
                if self._playback.is_paused:
                    self._session.counts["pauses"] += 1
                    self._emit(PlaybackStopped())
            case ReplyCommand.INTERRUPT | ReplyCommand.WITHDRAW:  # barge-in
                self._emit(PlaybackStopped())
                self.cancel_replies(withdraw=command is ReplyCommand.WITHDRAW)

    def cancel_replies(self, withdraw: bool = False) -> None:
        """Close the playback and discard the draft. With `withdraw`, no words are recorded."""
        self._close_playback(withdraw)
        self._discard_draft()

    def pull_frame(self) -> bytes | None:
        """Advance playback, and return the agent's next 20 ms, or None for silence."""
        frame, self._fade_out_frame = self._fade_out_frame, None
        if frame:
            self._emit(AudioPlayed(frame))
        elif self._playback and not self._playback.is_paused:
            return self._play_frame(self._playback)
        return frame

    def _create_turn(self, history: History, cue: Cue = "words") -> Turn:
        pipeline = self._session.pipeline
        return Turn(
            history.without_control_messages().append_items(*self._tool_executor.pending_items),
            pipeline.language,
            pipeline.llm,
            pipeline.tools,
            cue,
            pipeline.instructions,
            self._last_keys,
        )

    def _start_generation(self, pipeline: Pipeline, turn: Turn) -> None:
        self._discard_draft()
        reply = Reply(redact_agent(pipeline, self._masks), turn, self._tasks.request_context)
        self._draft = reply, self._tasks.start_task(reply.run())

    def _start_draft(self, turn: Turn) -> None:
        self._start_generation(self._session.pipeline, turn)
        self._session.counts["drafts"] += 1

    def _discard_draft(self) -> None:
        if self._draft:
            (reply, task), self._draft = self._draft, None
            task.cancel()
            reply.buffer.discard_audio()

    def _commit_turn(self, commit: Commit) -> None:
        turn = replace(self.create_caller_turn(commit.text, commit.amends), keys=commit.keys)
        self._last_keys = commit.keys
        self._transcript.commit_turn(commit)
        self._tool_executor.begin_turn()
        if self._session.pipeline.auto_reply:
            self._commit_reply(turn, commit)
        else:
            self._session.dispatch(Signal.REPLY_ENDED)

    def _reply_to_cue(self, cue: Cue) -> None:
        self._commit_reply(self._create_turn(self._transcript.history, cue))

    def _commit_reply(self, turn: Turn, commit: Commit | None = None) -> None:
        """Start playback. The draft is reused only if it was generated for exactly `turn`."""
        if self._consent.needs_confirmation:
            self._consent.needs_confirmation = False
            self._start_generation(*create_confirmation(self._session.pipeline))
        elif self._draft and self._draft[0].turn == turn:
            self._session.counts["drafts_used"] += 1
        else:
            self._start_generation(self._session.pipeline, turn)
        assert self._draft
        (reply, task), self._draft = self._draft, None
        self._pending_cue = self.unanswered_message = None
        reply.commit()
        self._playback = Playback(reply, task, self._transcript.create_item_id(), commit)
        self._emit(ReplyStarted(self._playback.message_id))

    def _play_frame(self, playback: Playback) -> bytes | None:
        reply, buffer = playback.reply, playback.reply.buffer
        while reply.tool_calls:
            tool_call = reply.tool_calls.pop(0)
            if self._tool_executor.start_tool(tool_call, self._transcript.create_item_id()):
                self._emit(ToolStarted(tool_call))
                playback.has_started_tool = True
                self._session.dispatch(Signal.TOOL_STARTED)
        had_started, previous_word_count = buffer.has_started, len(buffer.heard_words)
        if frame := playback.pull_frame(self._session.now_ms):
            self._emit(AudioPlayed(frame))
            if not had_started:
                self._on_first_frame(playback)
            if reply.listen:
                listen, reply.listen = reply.listen, None
                self._session.dispatch(listen)
        if new_words := buffer.heard_words[previous_word_count:]:
            self._transcript.emit_caption(playback.create_message(buffer.heard_words))
            if any("?" in word for word in new_words):
                self._session.dispatch(Signal.QUESTION_ASKED)
        if frame and playback.has_continuation and self._draft is None:
            history = self._transcript.history.append_items(playback.create_message(buffer.words))
            self._start_draft(self._create_turn(history, "more"))
        if buffer.has_ended and self._playback is playback:
            self._on_playback_finished(playback)
        return frame

    def _on_first_frame(self, playback: Playback) -> None:
        self.speaker_name = playback.reply.speaker.name
        if playback.commit:
            counts, latencies_ms = self._session.counts, playback.get_latencies(playback.commit)
            self._emit(
                TurnMeasured(
                    playback.message_id, latencies_ms, counts["drafts"], counts["drafts_used"]
                )
            )
        self._session.dispatch(Signal.REPLY_AUDIBLE)

    def _on_playback_finished(self, playback: Playback) -> None:
        self._close_playback()
        if playback.has_continuation:
            self.request_reply()
        elif playback.reply.is_control and (
            cue := get_resume_cue(self._session.pipeline, self._transcript.history)
        ):
            self.request_reply(cue)
        if playback.reply.ends_call:
            self._session.dispatch(Signal.END_REQUESTED)
        self._session.dispatch(Signal.REPLY_ENDED)
        if self._playback is None:
            self._on_idle()

    def _close_playback(self, withdraw: bool = False) -> None:
        """Every reply ends here, whether it finished, was interrupted or failed."""
        playback, self._playback = self._playback, None
        if playback is None:
            return
        reply, tool_executor = playback.reply, self._tool_executor
        buffer, prompt = reply.buffer, reply.turn.history
        self._fade_out_frame = buffer.pause() or self._fade_out_frame
        self._session.counts["underruns"] += buffer.underrun_count
        message = playback.create_message([]) if withdraw else playback.create_final_message()
        # After one sentence a result counts as delivered: the interruption policy resumes the rest.
        is_delivered = playback.has_started_tool or (playback.has_played_sentence and not withdraw)
        self._transcript.append_items(tool_executor.record_delivery_attempt(prompt, is_delivered))
        if tool_executor.has_pending_result_in(prompt):  # a new reply will deliver it in full
            message = replace(message, unheard="")
        if tool_executor.has_pending_results:
            asyncio.get_running_loop().call_soon(self._session.dispatch, Signal.REPLY_REQUESTED)
        if buffer.has_started:
            self._transcript.record_item(message)
        if reply.error:
            self._emit(ErrorReported("engine_failed", reply.error))
        self._emit(ReplyEnded(message, reply.error))
        playback.task.cancel()
        buffer.discard_audio()
