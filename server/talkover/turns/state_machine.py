"""The turn-taking state machine: barge-in, backchannel handling and endpointing.

Any voice-like sound pauses the reply at once. `_resolve_barge_in` then interrupts it, or resumes it
after a backchannel or a noise. With no reply active, `_detect_end_of_turn` does the endpointing,
and starts speculative generation shortly before the turn ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from talkover.audio.activity import Activity
from talkover.turns.endpointing import PauseEstimator, get_wait_ms
from talkover.turns.events import (
    Command,
    Commit,
    Draft,
    EndOfTurnScore,
    Event,
    HangUp,
    Listen,
    PushToTalk,
    ReplyCommand,
    ScoreEndOfTurn,
    Signal,
    TextInput,
    Transcribe,
    Transcript,
)
from talkover.turns.intents import (
    EXPECTING_ANSWER,
    NO_CONTEXT,
    Intent,
    IntentClassifier,
    IntentContext,
)
from talkover.turns.rules import TurnRules
from talkover.turns.utterance import ONSET_MS, Utterance

PRE_ROLL_MS = 240  # audio before the onset, which may contain soft consonants
PARTIAL_INTERVAL_MS = 1000
MAX_DRAFT_LEAD_MS = 1000  # earlier speculative generation is no faster, and more often wasted
MIN_BARGE_IN_WORDS = 3  # a partial transcript with fewer may still become a backchannel
ANSWER_WINDOW_MS = 1500  # after a question, "yes" is an answer and no backchannel
ECHO_TAIL_MS = 400
MIN_UNCLEAR_SPEECH_MS = 700  # shorter speech without words is usually throat clearing
HANG_UP_DELAY_MS = 3000  # after a goodbye, so that the caller can still add something
TRANSCRIPT_TIMEOUT_MS = 20_000
MAX_TURN_MS = 600_000

Status = Literal["listening", "thinking", "speaking"]


@dataclass
class _ActiveReply:
    """The agent's reply, from its commit until it ends."""

    amendable_turn: Commit | None = None
    """The turn that endpointing committed, which an early barge-in continues."""
    endpoint_wait_ms: int = 0
    is_check_in: bool = False
    is_follow_up: bool = False
    is_paused: bool = False
    audible_ms: int | None = None
    question_ms: int | None = None


class TurnStateMachine:
    """Maps events to commands under `rules`, from the time `now`. `intents` classifies speech."""

    def __init__(self, rules: TurnRules, intents: IntentClassifier, now: int = 0) -> None:
        self.rules = rules
        self._intents = intents
        self._pauses = PauseEstimator()
        self._now = now
        self._utterance: Utterance | None = None
        self._reply: _ActiveReply | None = None
        self._consumed_until_ms = now  # earlier audio belongs to closed utterances
        self._echo_until_ms = now
        self._idle_since_ms = now
        self._check_in_ms = -1
        self._end_requested_ms: int | None = None
        self._is_reply_requested = False
        self._listen: Listen | None = None
        self._quiet_since_ms = now
        self._ask_again_ms: int | None = None
        self._is_closing = False

    @property
    def status(self) -> Status:
        """The agent's state as clients see it. A paused reply counts as listening."""
        if self._reply is None or self._reply.is_paused:
            return "listening"
        return "thinking" if self._reply.audible_ms is None else "speaking"

    @property
    def is_idle(self) -> bool:
        """Whether neither an utterance nor a reply is in progress."""
        return self._utterance is None and self._reply is None

    @property
    def is_caller_speaking(self) -> bool:
        """Whether confirmed speech is in progress, with no active reply."""
        return self._reply is None and bool(self._utterance and self._utterance.speech_spans)

    @property
    def speech_start_ms(self) -> int:
        """The start of the current utterance, or the current time if there is none."""
        return self._utterance.start_ms if self._utterance else self._now

    @property
    def caption(self) -> str:
        """The caller's words that belong to no committed turn yet."""
        return self._utterance.words if self._utterance else ""

    @property
    def transcript_lag_ms(self) -> int:
        """How far the latest transcript, partial or final, is behind the audio."""
        if self._utterance is None or self._utterance.is_finalized:
            return 0
        return self._now - self._utterance.get_transcribed_until_ms(final_only=False)

    @property
    def unfinalized_ms(self) -> int:
        """Duration of the caller's sound that has no final transcript yet."""
        if self._utterance is None or self._utterance.is_finalized:
            return 0
        finalized_ms = self._utterance.get_transcribed_until_ms(final_only=True)
        return self._utterance.sound_end_ms - finalized_ms

    def begin_closing(self) -> None:
        """From now on, only transcribe: commit no turn and start no reply."""
        self._is_closing, self._reply = True, None

    def finish_utterance(self) -> Transcribe | None:
        """Return the request for the final transcript, unless it was made or is not needed."""
        if (utterance := self._utterance) is None:
            return None
        if utterance.speech_end_ms is None and utterance.sound_end_ms > utterance.start_ms:
            # The detector had no time to confirm the speech.
            utterance.speech_end_ms = utterance.sound_end_ms
        utterance.is_end_forced = True
        return next(self._request_transcript(utterance), None)

    def get_unfinished_turn(self) -> Commit | None:
        """Return the turn to store if the call ends now, or None if it has no words."""
        if self._utterance and self._intents.classify(self._utterance.words) is not Intent.NOISE:
            return self._utterance.create_commit(self._utterance.text, self._now)
        return None

    def handle(self, event: Event, now: int) -> list[Command]:
        """Apply `event` at the call time `now`, in ms, and return the commands to run in order."""
        self._now = now
        if self._is_closing and not isinstance(event, Activity | Transcript):
            return []
        commands = list(self._apply_event(event))
        if self._utterance:
            commands += self._request_transcript(self._utterance)
        if self._is_closing:
            return commands
        if self._utterance and self._reply:
            commands += self._resolve_barge_in(self._utterance, self._reply)
        if self._utterance and not self._reply:
            commands += self._detect_end_of_turn(self._utterance)
        if self.is_idle:
            commands += self._handle_idle()
        return commands

    def _apply_event(self, event: Event) -> Iterator[Command]:
        utterance, reply = self._utterance, self._reply
        if self.status == "speaking":
            self._echo_until_ms = self._now + ECHO_TAIL_MS
        match event:
            case Activity.VOICE_LIKE | Activity.SPEECH:
                yield from self._handle_activity(event)
            case Transcript():
                self._handle_transcript(event)
            case EndOfTurnScore(text, score) if utterance and text == utterance.scored_text:
                utterance.score = score
            case TextInput():
                yield from self._interrupt_reply()
                yield from self._commit_text_input(event)
            case PushToTalk(pressed=True):
                yield from self._interrupt_reply()
                utterance = self._open_utterance(self._now)
                utterance.is_push_to_talk_pressed, utterance.is_end_forced = True, False
            case PushToTalk(pressed=False) if utterance and utterance.is_push_to_talk_pressed:
                utterance.is_push_to_talk_pressed, utterance.is_end_forced = False, True
            case Signal.INTERRUPT_BUTTON:
                yield from self._interrupt_reply()
            case Signal.ENTRY_CONTINUED if reply:
                self._clear_reply()
                yield ReplyCommand.WITHDRAW
            case Listen():
                self._listen = event
            case Signal.CALLER_BUSY:
                self._idle_since_ms = self._quiet_since_ms = self._now
            case Signal.UNCLEAR_SPEECH if self._listen:
                yield from self._interrupt_reply()
                self._ask_again_ms = self._now
            case Signal.REPLY_AUDIBLE if reply:
                reply.audible_ms = self._now
            case Signal.QUESTION_ASKED if reply:
                reply.question_ms = self._now
            case Signal.END_REQUESTED:
                self._end_requested_ms = self._now
            case Signal.TOOL_STARTED if reply:
                reply.amendable_turn = None  # a turn with side effects cannot be amended
            case Signal.REPLY_REQUESTED:
                self._is_reply_requested = True
            case Signal.REPLY_ENDED:
                self._clear_reply()

    def _open_utterance(self, start_ms: int) -> Utterance:
        if self._utterance is None:
            start_ms = max(start_ms, self._consumed_until_ms)
            self._utterance = Utterance(start_ms, sound_end_ms=start_ms, requested_ms=start_ms)
        return self._utterance

    def _handle_activity(self, activity: Activity) -> Iterator[Command]:
        utterance = self._open_utterance(self._now - ONSET_MS)
        if utterance.is_end_forced:
            return
        if activity is Activity.SPEECH and utterance.speech_end_ms is not None and utterance.words:
            self._pauses.record_pause(
                self._now - utterance.speech_end_ms,
                get_wait_ms(utterance.end_of_turn_score, self.rules),
            )
        utterance.record_activity(activity, self._now, self.rules.gap_tolerance_ms)
        if self._reply and not self._reply.is_paused:
            self._reply.is_paused = True
            yield ReplyCommand.PAUSE
        if activity is Activity.SPEECH:
            yield from self._discard_draft(utterance)

    def _handle_transcript(self, transcript: Transcript) -> None:
        if transcript.end_ms <= self._consumed_until_ms:
            return
        if self._utterance is None:
            # Accept words that the detector missed, unless they may be echo of the reply.
            if not (transcript.final and transcript.text):
                return
            if transcript.start_ms < max(self._echo_until_ms, self._consumed_until_ms):
                return
            utterance = self._open_utterance(transcript.start_ms)
            utterance.sound_end_ms = utterance.speech_end_ms = min(transcript.end_ms, self._now)
            utterance.run_start_ms, utterance.final_requested_ms = utterance.start_ms, self._now
        elif transcript.end_ms <= self._utterance.start_ms:
            return
        self._open_utterance(self._now).add_transcript(transcript, self._now)

    def _request_transcript(self, utterance: Utterance) -> Iterator[Transcribe]:
        if self._now - utterance.start_ms >= MAX_TURN_MS:
            utterance.is_push_to_talk_pressed, utterance.is_end_forced = False, True
        if utterance.is_finalized or utterance.final_requested_ms >= utterance.sound_end_ms:
            return
        quiet_ms = self._now - utterance.sound_end_ms
        is_final = utterance.is_end_forced or quiet_ms >= self.rules.transcribe_after_ms
        if is_final or self._now - utterance.requested_ms >= PARTIAL_INTERVAL_MS:
            utterance.requested_ms = self._now
            if is_final:
                utterance.final_requested_ms = self._now
            start_ms = max(utterance.start_ms - PRE_ROLL_MS, self._consumed_until_ms)
            yield Transcribe(start_ms, is_final)

    def _resolve_barge_in(self, utterance: Utterance, reply: _ActiveReply) -> Iterator[Command]:
        """Decide an overlap: a barge-in ends `reply`, and a backchannel or a noise resumes it."""
        quiet_ms = self._now - utterance.sound_end_ms
        intent = self._intents.classify(utterance.words, _get_intent_context(utterance, reply))
        is_barge_in = intent not in (Intent.NOISE, Intent.BACKCHANNEL, Intent.RESUME)
        is_confirmed = utterance.is_finalized or len(utterance.words.split()) >= MIN_BARGE_IN_WORDS
        is_sustained = utterance.run_duration_ms > self.rules.interrupt_after_ms
        if (is_barge_in and is_confirmed) or is_sustained:
            yield from self._accept_barge_in(utterance, reply, intent)
            return
        is_false_barge_in = utterance.is_finalized and quiet_ms >= self.rules.quiet_before_resume_ms
        if is_false_barge_in:
            self._close_utterance(utterance)
        if reply.is_paused and (is_false_barge_in or quiet_ms >= self.rules.silent_resume_ms):
            reply.is_paused = False
            yield ReplyCommand.RESUME

    def _accept_barge_in(
        self, utterance: Utterance, reply: _ActiveReply, intent: Intent
    ) -> Iterator[Command]:
        """Interrupt `reply`, or withdraw it if `utterance` continues the turn that it answers."""
        is_early = reply.audible_ms is None or (
            utterance.start_ms - reply.audible_ms < self.rules.repair_ms
        )
        if reply.amendable_turn and is_early and intent not in (Intent.STOP, Intent.WAIT):
            utterance.previous_turn = reply.amendable_turn
            self._pauses.record_pause(
                utterance.start_ms - reply.amendable_turn.end_ms, reply.endpoint_wait_ms
            )
            self._clear_reply()
            yield ReplyCommand.WITHDRAW
        else:
            yield from self._interrupt_reply()

    def _detect_end_of_turn(self, utterance: Utterance) -> Iterator[Command]:
        """Endpointing: score `utterance`, draft a reply, and commit when the wait expires."""
        text, quiet_ms = utterance.text, self._now - utterance.sound_end_ms
        has_words = self._intents.classify(text) is not Intent.NOISE
        if has_words and text != utterance.scored_text:
            utterance.scored_text, utterance.score = text, None
            # Partial transcripts are scored too, which keeps the KV cache warm.
            yield ScoreEndOfTurn(text, amends=utterance.previous_turn is not None)
        if utterance.is_push_to_talk_pressed:
            return
        # A recognizer that lags but still delivers words has not timed out.
        stalled_ms = self._now - max(utterance.sound_end_ms, utterance.transcribed_ms)
        is_final = utterance.is_finalized or stalled_ms >= TRANSCRIPT_TIMEOUT_MS
        if not has_words:
            if is_final and quiet_ms >= self.rules.quiet_before_resume_ms:
                yield from self._discard_draft(utterance)
                self._close_utterance(utterance)
                is_unclear = (
                    utterance.is_finalized
                    and not text
                    and utterance.speech_ms >= MIN_UNCLEAR_SPEECH_MS
                )
                if self._listen and is_unclear:
                    self._ask_again_ms = utterance.sound_end_ms + self.rules.short_wait_ms
            return
        wait_ms = get_wait_ms(utterance.end_of_turn_score, self.rules)
        remaining_ms = (
            utterance.get_end_ms(self._now)
            + wait_ms
            + self._pauses.get_extra_wait_ms(self.rules)
            - self._now
        )
        # A streaming recognizer's last partial often equals its final, and arrives sooner.
        is_fully_transcribed = is_final or (
            utterance.segments and utterance.segments[-1].end_ms >= utterance.sound_end_ms
        )
        if is_final and (utterance.is_end_forced or remaining_ms <= 0):
            turn = utterance.create_commit(text, self._now)
            self._close_utterance(utterance)
            yield from self._commit_turn(turn, None if utterance.is_end_forced else turn, wait_ms)
        elif (
            is_fully_transcribed
            and utterance.end_of_turn_score is not None
            and utterance.drafted_text != text
            and utterance.draft_count < self.rules.drafts_per_turn
            and remaining_ms <= MAX_DRAFT_LEAD_MS
        ):
            utterance.draft_count += 1
            utterance.drafted_text = text
            yield Draft(text, amends=utterance.previous_turn is not None)

    def _handle_idle(self) -> Iterator[Command]:
        """Start a requested reply, hang up, ask again or check in, whichever is due."""
        idle_ms = self._now - self._idle_since_ms
        if self._is_reply_requested:
            self._is_reply_requested, self._reply = False, _ActiveReply(is_follow_up=True)
            yield ReplyCommand.START_REPLY
        elif self._end_requested_ms is not None and idle_ms >= HANG_UP_DELAY_MS:
            yield HangUp("goodbye")
        elif 0 < self.rules.hang_up_after_ms <= idle_ms:
            yield HangUp("idle")
        elif self._ask_again_ms is not None:
            if self._now >= self._ask_again_ms:
                self._ask_again_ms, self._reply = None, _ActiveReply()
                yield ReplyCommand.REPROMPT
        elif self._is_check_in_due(idle_ms):
            self._check_in_ms = self._now
            self._reply = _ActiveReply(is_check_in=True)
            yield ReplyCommand.PROMPT_ON_SILENCE

    def _is_check_in_due(self, idle_ms: int) -> bool:
        if self._listen:
            return self._now - self._quiet_since_ms >= self._listen.timeout_ms
        has_checked_in = self._check_in_ms >= self._idle_since_ms
        return 0 < self.rules.check_in_after_ms <= idle_ms and not has_checked_in

    def _commit_text_input(self, text_input: TextInput) -> Iterator[Command]:
        turn = Commit(text_input.text, self._now, self._now, self._now)
        if utterance := self._utterance:
            if utterance.text:
                utterance.sound_end_ms = utterance.speech_end_ms = self._now
                turn = utterance.create_commit(f"{utterance.text} {text_input.text}", self._now)
            self._close_utterance(utterance)
        turn = replace(turn, client_id=text_input.client_id, keys=text_input.keys)
        yield from self._commit_turn(replace(turn, amends=turn.amends or text_input.amends))

    def _commit_turn(
        self, turn: Commit, amendable_turn: Commit | None = None, endpoint_wait_ms: int = 0
    ) -> Iterator[Command]:
        self._reply = _ActiveReply(amendable_turn, endpoint_wait_ms)
        self._end_requested_ms, self._ask_again_ms, self._is_reply_requested = None, None, False
        self._pauses.end_turn()
        yield turn

    def _discard_draft(self, utterance: Utterance) -> Iterator[Command]:
        if utterance.drafted_text is not None:
            utterance.drafted_text = None
            yield ReplyCommand.DISCARD_DRAFT

    def _close_utterance(self, utterance: Utterance) -> None:
        self._consumed_until_ms = max(utterance.requested_ms, utterance.sound_end_ms)
        self._quiet_since_ms = self._now if utterance.speech_spans else self._quiet_since_ms
        self._utterance = None

    def _interrupt_reply(self) -> Iterator[Command]:
        if self._reply:
            self._clear_reply()
            yield ReplyCommand.INTERRUPT

    def _clear_reply(self) -> None:
        if self._reply and not self._reply.is_check_in:
            self._idle_since_ms = self._now
        self._reply, self._quiet_since_ms = None, self._now


def _get_intent_context(utterance: Utterance, reply: _ActiveReply) -> IntentContext:
    """A backchannel needs audible speech to acknowledge, and after a question it is an answer."""
    if reply.audible_ms is None:
        return NO_CONTEXT if reply.is_follow_up else EXPECTING_ANSWER
    is_answering = (
        reply.question_ms is not None and utterance.start_ms - reply.question_ms <= ANSWER_WINDOW_MS
    )
    return EXPECTING_ANSWER if is_answering else NO_CONTEXT
