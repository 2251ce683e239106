from hypothesis import example, given, settings
from hypothesis import strategies as st

from talkover.audio.activity import Activity
from talkover.languages import load_language
from talkover.turns.events import (
    Commit,
    Draft,
    EndOfTurnScore,
    PushToTalk,
    ReplyCommand,
    ScoreEndOfTurn,
    Signal,
    TextInput,
    Transcribe,
    Transcript,
)
from talkover.turns.phrase_classifier import get_intent_classifier
from talkover.turns.rules import TurnRules
from talkover.turns.state_machine import TurnStateMachine

RULES = TurnRules(check_in_after_ms=0, hang_up_after_ms=0)
WORDS = st.sampled_from(["", "okay", "stop", "um", "What time is it?", "I want a"])
STEPS = st.one_of(
    st.tuples(st.sampled_from(Activity), st.integers(1, 60), WORDS),
    st.sampled_from([TextInput("Hello"), PushToTalk(True), PushToTalk(False)]),
    st.sampled_from([Signal.INTERRUPT_BUTTON, Signal.REPLY_ENDED, Signal.QUESTION_ASKED]),
)


class SessionSimulator:
    """Executes the state machine's commands, and asserts that each is valid in its state."""

    def __init__(self, delay_ms):
        self.turns = TurnStateMachine(RULES, get_intent_classifier(load_language("en")))
        self.delay_ms = delay_ms
        self.now, self.words, self.reply, self.scheduled_events = 0, "", None, []

    def dispatch(self, event):
        if event is Signal.REPLY_ENDED:
            if self.reply == "paused":
                return
            self.reply = None
        for command in self.turns.handle(event, self.now):
            self.execute_command(command, event)

    def execute_command(self, command, event):
        match command:
            case Transcribe(start_ms, final):
                self.schedule_event(Transcript(self.words, start_ms, self.now, final))
            case ScoreEndOfTurn(text):
                self.schedule_event(EndOfTurnScore(text, 0.5))
            case Draft():
                assert self.reply is None
            case Commit():
                assert self.reply is None, "two replies at once"
                assert command.text
                assert command.start_ms <= command.end_ms <= self.now
                self.reply = "playing"
                self.schedule_event(Signal.REPLY_AUDIBLE)
            case ReplyCommand.PAUSE:
                assert self.reply == "playing"
                self.reply = "paused"
            case ReplyCommand.RESUME:
                assert self.reply == "paused"
                assert event not in (Activity.SPEECH, Activity.VOICE_LIKE)
                self.reply = "playing"
            case ReplyCommand.INTERRUPT | ReplyCommand.WITHDRAW:
                assert self.reply
                self.reply = None

    def schedule_event(self, event):
        self.scheduled_events.append((self.now + self.delay_ms, event))

    def send_frames(self, activity, frame_count):
        for _ in range(frame_count):
            self.now += 20
            while self.scheduled_events and self.scheduled_events[0][0] <= self.now:
                self.dispatch(self.scheduled_events.pop(0)[1])
            had_reply = self.reply
            self.dispatch(activity)
            if activity is not Activity.QUIET and had_reply:
                assert self.reply != "playing", "the reply plays during caller speech"


@settings(max_examples=300)
@given(st.lists(STEPS, max_size=25), st.sampled_from([20, 200, 1500]))
@example([TextInput("Hello"), (Activity.SPEECH, 10, "okay")], 200)
def test_commands_are_valid_and_no_reply_or_turn_stays_pending(steps, delay_ms):
    simulator = SessionSimulator(delay_ms)
    for step in [*steps, PushToTalk(False), (Activity.QUIET, 400, "")]:
        if isinstance(step, tuple):
            simulator.words = step[2] or simulator.words
            simulator.send_frames(*step[:2])
        else:
            simulator.dispatch(step)
    assert simulator.reply != "paused"
    assert simulator.turns.get_unfinished_turn() is None
