"""Withdrawal of recording consent during a call, by event or by a request in a turn."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from talkover.agents.protocol import Cue, Step, Turn
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.chat.prompt import Say
from talkover.session.events import EmitEvent, RecordingStopped
from talkover.session.pipeline import Pipeline
from talkover.text.recording_requests import RequestMatch
from talkover.turns.intents import IntentClassifier


class RecordingConsent:
    """Detects requests to stop recording with `intents`, and reports the first to `emit`."""

    def __init__(self, intents: IntentClassifier, emit: EmitEvent) -> None:
        self.needs_confirmation = False
        """Whether the next reply is the fixed confirmation, instead of the agent's."""
        self._match_request = intents.match_recording_request
        self._emit = emit
        self._is_withdrawn = False

    def withdraw(self) -> None:
        """Emit `RecordingStopped`, once per call."""
        if not self._is_withdrawn:
            self._is_withdrawn = True
            self._emit(RecordingStopped())

    def is_control_text(self, text: str) -> bool:
        """Return whether `text` is a request to stop recording and nothing else."""
        return self._match_request(text) is RequestMatch.FULL

    def inspect_caption(self, caption: str) -> None:
        """Withdraw if the partial `caption` has a request, so that the rest is not recorded."""
        if not self._is_withdrawn and self._match_request(caption, True) is not RequestMatch.NONE:
            self.withdraw()

    def inspect_turn(self, message: Message) -> Message:
        """Return `message`, marked as a control message if it is only a request to stop."""
        match = self._match_request(message.text)
        if match is not RequestMatch.NONE:
            self.withdraw()
        self.needs_confirmation = match is RequestMatch.FULL
        return replace(message, is_control=self.needs_confirmation)


async def _confirm_withdrawal(turn: Turn) -> AsyncGenerator[Step]:
    yield Say(turn.language.recording_stopped)


def create_confirmation(pipeline: Pipeline) -> tuple[Pipeline, Turn]:
    """Return the inputs of a reply that confirms the withdrawal without calling the agent."""
    turn = Turn(History(), pipeline.language, pipeline.llm)
    return replace(
        pipeline, agent=_confirm_withdrawal, interruption_policy=None, is_control=True
    ), turn


def get_resume_cue(pipeline: Pipeline, history: History) -> Cue | None:
    """Return the cue for the reply that the request preempted, if it preempted one."""
    history = history.without_control_messages()
    if history and history[-1].speaker == USER:
        return "words" if pipeline.auto_reply else None
    was_interrupted = not history or (isinstance(history[-1], Message) and history[-1].interrupted)
    return "more" if was_interrupted and pipeline.speaks_first(history) else None
