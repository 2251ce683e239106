"""Streaming recognition on top of an engine that transcribes whole clips."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import override

from talkover.audio.frames import to_samples
from talkover.audio.pauses import find_split_point
from talkover.engines.audio_buffer import AudioBuffer
from talkover.engines.errors import EngineOutageError
from talkover.engines.protocols import STTStream
from talkover.turns.events import Transcript

# A turn is transcribed again from its start each time, because context improves accuracy.
# Past these lengths its head is finalized, so that the cost stays constant.
SPLIT_PARTIAL_MS, SPLIT_FINAL_MS = 10_000, 15_000
MIN_HEAD_MS, MIN_TAIL_MS = 4000, 2000

type Transcriber = Callable[[bytes, bool], Awaitable[str]]
"""Takes PCM and whether the transcript is final."""


@dataclass(frozen=True)
class _Request:
    start_ms: int
    end_ms: int
    final: bool


class ClipSTTStream(STTStream):
    """An STT stream from `start_ms` on, which calls `transcribe` for each request.

    `transcribe_long` replaces `transcribe` once a turn exceeds `SPLIT_PARTIAL_MS`.
    """

    def __init__(
        self, transcribe: Transcriber, start_ms: int, transcribe_long: Transcriber | None = None
    ) -> None:
        self._transcribe = transcribe
        self._transcribe_long = transcribe_long or transcribe
        self._audio = AudioBuffer(start_ms)
        self._pending_request: _Request | None = None  # only the newest request matters
        self._has_request = asyncio.Event()
        self._job: asyncio.Future[str] | None = None
        self._is_busy = False

    @override
    def push(self, pcm: bytes) -> None:
        self._audio.push(pcm, in_use=self._is_busy or self._pending_request is not None)

    @override
    def request(self, start_ms: int, final: bool) -> None:
        self._pending_request = _Request(start_ms, self._audio.end_ms, final)
        self._audio.last_request_ms = self._audio.end_ms
        self._has_request.set()
        if final and self._job:
            self._job.cancel()  # its result would be stale

    @override
    async def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        while True:
            while self._pending_request is None:
                self._has_request.clear()
                await self._has_request.wait()
            request, self._pending_request, self._is_busy = self._pending_request, None, True
            try:
                self._audio.discard_before(request.start_ms)
                while (split_ms := self._find_split_ms(request)) is not None:
                    text = await self._transcribe_clip(
                        request, self._audio.read_until(split_ms), True
                    )
                    yield Transcript(text, self._audio.start_ms, split_ms, final=True)
                    self._audio.discard_before(split_ms)
                if self._pending_request is None and (
                    transcript := await self._serve_request(request)
                ):
                    yield transcript
            finally:
                self._is_busy = False

    async def _serve_request(self, request: _Request) -> Transcript | None:
        start_ms, clip = self._audio.start_ms, self._audio.read_until(request.end_ms)
        job = self._job = asyncio.ensure_future(self._transcribe_clip(request, clip, request.final))
        try:
            await asyncio.wait([job])
        finally:
            job.cancel()
        if job.cancelled():
            return None
        return Transcript(job.result(), start_ms, request.end_ms, request.final)

    async def _transcribe_clip(self, request: _Request, pcm: bytes, final: bool) -> str:
        """A `CancelledError` that the engine leaks becomes an outage, which is retried."""
        is_long = request.end_ms - request.start_ms > SPLIT_PARTIAL_MS
        try:
            return await (self._transcribe_long if is_long else self._transcribe)(pcm, final)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise EngineOutageError("The speech recognizer cancelled its own request.") from error

    def _find_split_ms(self, request: _Request) -> int | None:
        """Return the time of the quietest pause, if the clip is long enough to need splitting.

        A clip without a pause is split only past `SPLIT_FINAL_MS`, at its quietest point.
        """
        start_ms = self._audio.start_ms
        length_ms = request.end_ms - start_ms
        if length_ms <= (SPLIT_FINAL_MS if request.final else SPLIT_PARTIAL_MS):
            return None
        last_ms = min(length_ms - MIN_TAIL_MS, SPLIT_FINAL_MS)
        samples = to_samples(self._audio.read_until(start_ms + last_ms + MIN_TAIL_MS))
        point = find_split_point(samples, MIN_HEAD_MS, last_ms)
        return start_ms + point.time_ms if point.is_pause or length_ms > SPLIT_FINAL_MS else None
