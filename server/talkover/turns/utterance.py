"""The caller's utterance in progress: its timestamps and its transcript so far."""

from dataclasses import dataclass, field

from talkover.audio.activity import Activity
from talkover.audio.frames import FRAME_MS
from talkover.chat.items import WordTimes
from talkover.turns.events import Commit, Transcript

ONSET_MS = 2 * FRAME_MS  # detection latency: how long a sound has lasted when it is reported
WORD_GAP_MS = 140  # longer than the gaps inside words
ONSET_PADDING_MS = 60  # the start of a word, before it is loud enough to detect
SPEECH_HANGOVER_MS = 500  # the detector often misses a last word that fades out


@dataclass
class Utterance:
    """Caller audio from `start_ms` to `sound_end_ms` that belongs to no committed turn yet."""

    start_ms: int
    sound_end_ms: int
    speech_end_ms: int | None = None
    """None until the sound is confirmed to be speech."""
    confirmed_ms: int = 0
    run_start_ms: int = 0
    """The start of the latest run of speech with no gap above the tolerance."""
    span_start_ms: int | None = None
    speech_spans: dict[int, int] = field(default_factory=dict)
    """Maps the start of each span of sound that contained speech to its end."""

    requested_ms: int = 0
    """When a transcript was last requested."""
    final_requested_ms: int = -1
    transcribed_ms: int = 0
    segments: list[Transcript] = field(default_factory=list)
    words: str = ""
    previous_turn: Commit | None = None
    """The turn that endpointing ended too early, and that this utterance continues."""

    scored_text: str = ""
    score: float | None = None
    draft_count: int = 0
    drafted_text: str | None = None

    is_push_to_talk_pressed: bool = False
    is_end_forced: bool = False
    """Whether the turn ends without endpointing: by push-to-talk, its length or a hang-up."""

    @property
    def text(self) -> str:
        """The transcript, after the text of `previous_turn` if there is one."""
        return (
            f"{self.previous_turn.text} {self.words}".strip() if self.previous_turn else self.words
        )

    @property
    def run_duration_ms(self) -> int:
        """The duration of the latest run of speech."""
        return 0 if self.speech_end_ms is None else self.speech_end_ms - self.run_start_ms

    @property
    def speech_ms(self) -> int:
        """The total duration of `speech_spans`."""
        return sum(end - start for start, end in self.speech_spans.items())

    @property
    def is_finalized(self) -> bool:
        """Whether a final transcript covers all the sound, or there is no speech to transcribe."""
        if not self.segments:
            return self.speech_end_ms is None
        return any(
            segment.final and segment.end_ms >= self.sound_end_ms for segment in self.segments
        )

    def get_transcribed_until_ms(self, final_only: bool) -> int:
        """Return the end of the transcribed audio, ignoring partial transcripts if `final_only`."""
        ends = (segment.end_ms for segment in self.segments if segment.final or not final_only)
        return max(ends, default=self.start_ms)

    @property
    def end_of_turn_score(self) -> float | None:
        """The end-of-turn score: the recognizer's, else the judge's, else None."""
        scores = (p.end_of_turn_score for p in reversed(self.segments) if p.text)
        return self.score if (stt_score := next(scores, None)) is None else stt_score

    def record_activity(self, activity: Activity, now: int, gap_tolerance_ms: int) -> None:
        """Add a frame of `activity` at `now`. A gap above `gap_tolerance_ms` starts a new run."""
        is_contiguous = (
            self.speech_end_ms == self.sound_end_ms and now - self.sound_end_ms < WORD_GAP_MS
        )
        if self.span_start_ms is None or now - self.sound_end_ms >= WORD_GAP_MS:
            self.span_start_ms = now - ONSET_MS
        self.sound_end_ms = now
        if activity is Activity.SPEECH:
            self.speech_spans[self.span_start_ms] = now
            if self.speech_end_ms is None or now - self.speech_end_ms > gap_tolerance_ms:
                self.run_start_ms = now
            self.speech_end_ms = self.confirmed_ms = now
        elif is_contiguous and now - self.confirmed_ms <= SPEECH_HANGOVER_MS:
            self.speech_end_ms = now

    def add_transcript(self, transcript: Transcript, now: int) -> None:
        """Add `transcript`, received at `now`, in place of the segments that it covers."""
        self.segments = [p for p in self.segments if p.start_ms < transcript.start_ms] + [
            transcript
        ]
        words = " ".join(segment.text for segment in self.segments if segment.text)
        self.transcribed_ms = now if words != self.words else self.transcribed_ms
        self.words = words

    def get_end_ms(self, now: int) -> int:
        """Return the end of the speech, or else of the sound, at most `now`."""
        return min(self.speech_end_ms or self.sound_end_ms, now)

    def create_commit(self, text: str, now: int) -> Commit:
        """Return the command that commits this utterance as a turn with `text` at `now`."""
        return Commit(
            text,
            start_ms=(self.previous_turn or self).start_ms,
            end_ms=self.get_end_ms(now),
            transcribed_ms=self.transcribed_ms,
            amends=self.previous_turn is not None,
            word_times=self._get_word_times(),
        )

    def _get_word_times(self) -> WordTimes:
        """Each segment begins in a pause, so its first word starts with the next speech span."""
        previous = self.previous_turn
        word_times, index = (
            ([*previous.word_times], len(previous.text.split())) if previous else ([], 0)
        )
        for segment in filter(lambda segment: segment.text, self.segments):
            span_starts = (
                s for s, end in self.speech_spans.items() if end > segment.start_ms + WORD_GAP_MS
            )
            word_times.append(
                (index, max(next(span_starts, self.start_ms) - ONSET_PADDING_MS, segment.start_ms))
            )
            index += len(segment.text.split())
        return word_times
