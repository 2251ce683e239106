"""A committed reply during playback, and the message that results from it."""

import asyncio
from dataclasses import dataclass, replace

from talkover.audio.frames import FRAME_MS
from talkover.chat.items import Message
from talkover.session.reply import Reply
from talkover.text.sentences import ends_sentence
from talkover.turns import latency
from talkover.turns.events import Commit


@dataclass
class Playback:
    """The playback of `reply`, which `task` generates. `commit` is the turn that it answers."""

    reply: Reply
    task: asyncio.Task[None]
    message_id: int
    commit: Commit | None
    is_paused: bool = False
    has_started_tool: bool = False
    start_ms: int = 0
    end_ms: int = 0

    @property
    def has_played_sentence(self) -> bool:
        """Whether the caller has heard a whole sentence."""
        buffer = self.reply.buffer
        return bool(buffer.heard_words) and (
            buffer.is_fully_heard or any(map(ends_sentence, buffer.heard_words))
        )

    @property
    def has_continuation(self) -> bool:
        """Whether the reply's text is complete, and the agent asked to be called again."""
        reply = self.reply
        return reply.has_more and reply.buffer.is_complete and not (reply.ends_call or reply.error)

    def pull_frame(self, now_ms: int) -> bytes | None:
        """Return the frame to play at `now_ms`, or None if there is none yet."""
        had_started = self.reply.buffer.has_started
        if frame := self.reply.buffer.pull_frame():
            self.start_ms = self.start_ms if had_started else now_ms
            self.end_ms = now_ms + FRAME_MS
        return frame

    def create_message(self, words: list[str]) -> Message:
        """Return the reply's message up to `words`, with the agent state that they commit."""
        message = Message(
            self.reply.speaker.name,
            " ".join(words),
            self.start_ms,
            self.end_ms,
            id=self.message_id,
            speaker_selection=self.reply.speaker.selection,
            is_control=self.reply.is_control,
        )
        if self.reply.state and words:
            preceding_word_count, state = self.reply.state
            if len(words) >= preceding_word_count or self.reply.buffer.is_fully_heard:
                return replace(message, state=state)
        return message

    def create_final_message(self) -> Message:
        """Return the message of the words that were heard, with the unheard remainder."""
        buffer = self.reply.buffer
        return replace(
            self.create_message(buffer.heard_words),
            interrupted=not buffer.is_fully_heard or self.reply.error is not None,
            unheard=buffer.get_unheard_text(),
        )

    def get_latencies(self, commit: Commit) -> dict[str, int]:
        """Return the duration in ms of each stage between `commit` and the first frame."""
        now = asyncio.get_running_loop().time()
        text_ms, audio_ms = (
            self.start_ms - round((now - (timestamp or now)) * 1000)
            for timestamp in (self.reply.first_text_at, self.reply.first_audio_at)
        )
        return latency.compute_stage_latencies(commit, text_ms, audio_ms, self.start_ms)
