"""One call's speech recognition stream: restarted on failure, and flushed when the call ends."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

from talkover.audio.frames import FRAME_MS
from talkover.errors import EngineError
from talkover.session.pipeline import Pipeline
from talkover.turns.events import Transcript
from talkover.turns.state_machine import TurnStateMachine

MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 0.5, 15
MIN_FLUSH_TIMEOUT_S, MAX_FLUSH_TIMEOUT_S = 3, 30


class Transcriber:
    """The STT stream of `pipeline` from `start_ms` on, whose progress `turns` tracks.

    `get_buffered_ms` returns the duration of the audio that is received and not yet pushed.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        turns: TurnStateMachine,
        start_ms: int,
        get_buffered_ms: Callable[[], int],
    ) -> None:
        self.stream = pipeline.stt.open_stream(start_ms)
        self._get_buffered_ms = get_buffered_ms
        self.accepts_audio = True
        self._turns = turns
        self._is_enabled = pipeline.has_stt

    async def run(
        self, on_transcript: Callable[[Transcript], None], on_error: Callable[[str], None]
    ) -> None:
        """Pass transcripts to `on_transcript`. After `on_error`, retry with back-off."""
        delay_s = MIN_RETRY_DELAY_S
        while True:
            try:
                async with aclosing(self.stream.stream_transcripts()) as transcripts:
                    async for transcript in transcripts:
                        delay_s = MIN_RETRY_DELAY_S
                        on_transcript(transcript)
            except EngineError as error:
                on_error(str(error))
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, MAX_RETRY_DELAY_S)

    async def wait_for_flush_timeout(self) -> None:
        """Sleep long enough for a recognizer that runs at real time to process what is pending."""
        elapsed_s, timeout_s = 0, 0.0
        while elapsed_s <= timeout_s and elapsed_s < MAX_FLUSH_TIMEOUT_S:
            pending_ms = self._turns.unfinalized_ms + self._get_buffered_ms()
            timeout_s = max(timeout_s, MIN_FLUSH_TIMEOUT_S + pending_ms / 1000)
            await asyncio.sleep(1)
            elapsed_s += 1

    async def wait_until_transcribed(self) -> None:
        """Wait for the final transcript of the audio so far, at most for the flush timeout."""
        timeout_s = MIN_FLUSH_TIMEOUT_S + self._turns.unfinalized_ms / 1000
        with suppress(TimeoutError):
            async with asyncio.timeout(min(timeout_s, MAX_FLUSH_TIMEOUT_S)):
                while self._is_enabled and self._turns.unfinalized_ms:  # noqa: ASYNC110
                    await asyncio.sleep(FRAME_MS / 1000)

    def flush(self) -> bool:
        """Request the final transcript once no audio is buffered. Return whether it has arrived."""
        if self.accepts_audio:
            if self._get_buffered_ms():
                return False
            self.accepts_audio = False
            if request := self._turns.finish_utterance():
                self.stream.request(request.start_ms, request.final)
        return not (self._is_enabled and self._turns.unfinalized_ms)
