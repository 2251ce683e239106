"""Deepgram streaming STT: Nova, and Flux, which has its own endpointing."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any, override

from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from websockets.asyncio.client import ClientConnection, connect

from talkover.audio.frames import IN_BYTES_PER_MS, IN_RATE
from talkover.engines.audio_buffer import AudioBuffer
from talkover.engines.hosted import HostedEngine, VendorStreamError, get_websocket_options
from talkover.engines.protocols import STT, STTStream
from talkover.runtime import event_loop
from talkover.runtime.context import get_request_context
from talkover.turns.events import Transcript

SEND_INTERVAL_MS = 80
MAX_SEND_MS = 1000
KEEP_ALIVE_INTERVAL_S = 4
POLL_INTERVAL_S = 0.1
FORCE_FINAL_DELAY_S = 0.7  # after a request for a final transcript that has no response
MAX_UNPROCESSED_MS = 300  # of audio, for the interim transcript to count as final
FINALIZE_TOLERANCE_MS = 100  # a finalized transcript that ends this close to a request satisfies it
EAGER_THRESHOLD, EAGER_END_PROBABILITY = 0.4, 0.5
COMMON_OPTIONS: Any = {"encoding": "linear16", "sample_rate": IN_RATE, "mip_opt_out": "true"}


class Deepgram(HostedEngine, STT):
    """Streaming speech recognition by `model` of Deepgram.

    `key` is the API key, `url` replaces the API's base URL, and `timeout_s` applies to each final
    transcript. `options`, such as `keyterm`, are added to the request.
    """

    kind, key_variable = "deepgram", "DEEPGRAM_API_KEY"

    def __init__(
        self,
        model: str = "nova-3",
        *,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float = 4,
        **options: Any,
    ) -> None:
        super().__init__(model, timeout_s)
        url = (url or os.environ.get("DEEPGRAM_BASE_URL") or "https://api.deepgram.com").rstrip("/")
        http_url, socket_url = (
            url.replace("ws", "http", url.startswith("ws")),
            url.replace("http", "ws", 1),
        )
        get_websocket_options(socket_url)  # loads the certificates before the first call
        environment = DeepgramClientEnvironment(
            base=http_url, production=socket_url, agent="", agent_rest=""
        )
        client = AsyncDeepgramClient(
            api_key=self.resolve_key(key),
            environment=environment,
            transport_factory=_WebSocketTransport,
        )
        self._is_flux = model.startswith("flux")
        self._api: Any = client.listen.v2 if self._is_flux else client.listen.v1
        self._options = options

    def open_socket(self) -> AbstractAsyncContextManager[Any]:
        """Return a context manager that opens a WebSocket for the current call's language."""
        language, model = get_request_context().language, self.model
        options: dict[str, Any] = {"eager_eot_threshold": EAGER_THRESHOLD}
        if not self._is_flux:
            # Not smart_format, which delays a final transcript while a number may continue.
            options = {"language": language, "interim_results": "true", "punctuate": "true"}
        elif model == "flux":
            model = "flux-general-en" if language == "en" else "flux-general-multi"
        options = {"model": model, **COMMON_OPTIONS, **options, **self._options}
        connecting: AbstractAsyncContextManager[Any] = self._api.connect(**options)
        return connecting

    @override
    async def probe(self) -> None:
        async with self.open_socket() as socket:
            await socket.send_close_stream()

    @override
    def open_stream(self, start_ms: int) -> STTStream:
        return (_FluxStream if self._is_flux else _NovaStream)(self, start_ms)


class _DeepgramStream:
    """One WebSocket. If it fails, the chain opens another and replays the pending audio."""

    def __init__(self, engine: Deepgram, start_ms: int) -> None:
        self._engine = engine
        self._origin_ms = self._final_ms = start_ms
        self._unsent = AudioBuffer(start_ms)
        self._has_data_to_send = asyncio.Event()
        self._must_finalize = False
        self._requested_ms: int | None = None
        """The time that the requested final transcript must reach."""
        self._requested_at = self._received_at = 0.0

    def push(self, pcm: bytes) -> None:
        self._unsent.push(pcm, in_use=True)
        if self._unsent.end_ms - self._unsent.start_ms >= SEND_INTERVAL_MS:
            self._has_data_to_send.set()

    def request(self, start_ms: int, final: bool) -> None:
        if final:
            self._requested_ms, self._requested_at = self._unsent.end_ms, event_loop.get_time()
            self._must_finalize = True
            self._has_data_to_send.set()

    async def stream_transcripts(self) -> AsyncGenerator[Transcript]:
        with self._engine.translate_errors():
            async with self._engine.open_socket() as socket:
                sender = asyncio.create_task(self._send_audio(socket))
                try:
                    while not sender.done():
                        if transcript := await self._receive_transcript(socket):
                            self._record_transcript(transcript)
                            yield transcript
                    sender.result()
                finally:
                    sender.cancel()
                    await asyncio.gather(sender, return_exceptions=True)

    async def _send_audio(self, socket: Any) -> None:
        while True:
            try:
                async with asyncio.timeout(KEEP_ALIVE_INTERVAL_S):
                    await self._has_data_to_send.wait()
            except TimeoutError:
                await self._send_keep_alive(socket)
            self._has_data_to_send.clear()
            must_finalize, self._must_finalize = self._must_finalize, False
            while pcm := self._unsent.read_until(until_ms := self._unsent.start_ms + MAX_SEND_MS):
                self._unsent.discard_before(until_ms)
                await socket.send_media(pcm)
                self._engine.record_usage("audio_ms", len(pcm) // IN_BYTES_PER_MS)
            if must_finalize:
                await self._send_finalize(socket)

    async def _receive_transcript(self, socket: Any) -> Transcript | None:
        poll_timeout = asyncio.timeout(POLL_INTERVAL_S)
        try:
            async with poll_timeout:
                message = await socket.recv()
        except TimeoutError:
            if not poll_timeout.expired():
                raise
        else:
            self._received_at = event_loop.get_time()
            if getattr(message, "type", None) == "Error":
                raise VendorStreamError(code=getattr(message, "code", None))
            if transcript := self._parse_message(message):
                return transcript
        if (
            self._requested_ms is None
            or event_loop.get_time() - self._requested_at < FORCE_FINAL_DELAY_S
        ):
            return None
        if (
            event_loop.get_time() - max(self._requested_at, self._received_at)
            > self._engine.timeout_s
        ):
            raise TimeoutError
        return await self._force_final(socket, self._requested_ms)

    def _record_transcript(self, transcript: Transcript) -> None:
        if transcript.is_stable:
            self._final_ms = transcript.end_ms
            if self._requested_ms is not None and transcript.end_ms >= self._requested_ms:
                self._requested_ms = None

    def _to_call_ms(self, seconds: float) -> int:
        return self._origin_ms + round(seconds * 1000)

    async def _send_keep_alive(self, socket: Any) -> None: ...

    async def _send_finalize(self, socket: Any) -> None: ...

    def _parse_message(self, message: Any) -> Transcript | None:
        raise NotImplementedError

    async def _force_final(self, socket: Any, requested_ms: int) -> Transcript | None:
        raise NotImplementedError


class _NovaStream(_DeepgramStream):
    _interim: Transcript | None = None
    _processed_ms = 0

    @override
    async def _send_keep_alive(self, socket: Any) -> None:
        await socket.send_keep_alive()

    @override
    async def _send_finalize(self, socket: Any) -> None:
        await socket.send_finalize()

    @override
    def _parse_message(self, message: Any) -> Transcript | None:
        if getattr(message, "type", None) != "Results":
            return None
        best, final = message.channel.alternatives[0], bool(message.is_final)
        text, start_ms = best.transcript, self._to_call_ms(message.start)
        end_ms = self._processed_ms = self._to_call_ms(message.start + message.duration)
        if words := best.words:
            # Words that `_force_final` has returned must not be repeated.
            new_words = [
                w for w in words if self._to_call_ms((w.start + w.end) / 2) >= self._final_ms
            ]
            text = (
                text
                if new_words == words
                else " ".join(w.punctuated_word or w.word for w in new_words)
            )
            start_ms = self._to_call_ms(new_words[0].start) if new_words else start_ms
        # It must start no later than the interim that it replaces.
        start_ms = max(self._interim.start_ms if self._interim else start_ms, self._final_ms)
        if (
            message.from_finalize
            and self._requested_ms
            and self._requested_ms - end_ms < FINALIZE_TOLERANCE_MS
        ):
            end_ms = max(end_ms, self._requested_ms)
        if end_ms <= self._final_ms or not (text or final):
            return None
        transcript = Transcript(text, start_ms, end_ms, final)
        self._interim = None if final else transcript
        return transcript

    @override
    async def _force_final(self, socket: Any, requested_ms: int) -> Transcript | None:
        """Finalize may get no response. Once all audio is processed, the interim text is final."""
        if self._processed_ms < requested_ms - MAX_UNPROCESSED_MS:
            return None
        interim, self._interim = self._interim, None
        text, start_ms = (interim.text, interim.start_ms) if interim else ("", self._final_ms)
        return Transcript(text, start_ms, max(requested_ms, interim.end_ms if interim else 0), True)


class _FluxStream(_DeepgramStream):
    """Flux does its own endpointing. A turn's end is forced only some time into a pause."""

    _text = ""
    _changed_at = 0.0
    _forced_ms = 0

    @override
    def _parse_message(self, message: Any) -> Transcript | None:
        kind = getattr(message, "type", None)
        if kind == "Warning" and message.code == "FORCE_END_TURN_NO_ACTIVE_TURN":
            return Transcript("", self._final_ms, max(self._final_ms, self._forced_ms), True)
        if kind != "TurnInfo":
            return None
        text, start_ms = message.transcript, self._to_call_ms(message.audio_window_start)
        end_ms = self._to_call_ms(message.audio_window_end)
        has_changed, self._text = text != self._text, "" if message.event == "EndOfTurn" else text
        self._changed_at = event_loop.get_time() if has_changed else self._changed_at
        match message.event:
            case "EndOfTurn" if message.trigger == "manual":
                return Transcript(text, start_ms, max(end_ms, self._forced_ms), True)
            case "EndOfTurn":
                return Transcript(text, start_ms, end_ms, True, end_of_turn_score=1)
            case "EagerEndOfTurn":
                return Transcript(
                    text, start_ms, end_ms, True, end_of_turn_score=EAGER_END_PROBABILITY
                )
        if has_changed or message.event == "TurnResumed":
            return Transcript(text, start_ms, end_ms, False)
        return None

    @override
    async def _force_final(self, socket: Any, requested_ms: int) -> Transcript | None:
        if (
            requested_ms > self._forced_ms
            and event_loop.get_time() - self._changed_at > FORCE_FINAL_DELAY_S / 2
        ):
            self._forced_ms = requested_ms
            await socket.send_force_end_turn()
        return None


class _WebSocketTransport:
    """Replaces the SDK's, which loads certificates for each socket and can take 40 s to close."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        connecting = connect(
            url, additional_headers=headers, open_timeout=5, **get_websocket_options(url)
        )
        self._connecting: asyncio.Future[ClientConnection] = asyncio.ensure_future(connecting)

    async def send(self, data: str | bytes) -> None:
        await (await self._wait_for_socket()).send(data)

    async def recv(self) -> str | bytes:
        return await (await self._wait_for_socket()).recv()

    async def __aiter__(self) -> AsyncIterator[str | bytes]:
        async for message in await self._wait_for_socket():
            yield message

    async def close(self) -> None:
        self._connecting.cancel()
        (socket,) = await asyncio.gather(self._connecting, return_exceptions=True)
        if isinstance(socket, ClientConnection):
            await socket.close()

    async def _wait_for_socket(self) -> ClientConnection:
        # After a cancellation, asyncio.shield logs the exception, whose response can quote the key.
        if not self._connecting.done():
            await asyncio.wait([self._connecting])
        return self._connecting.result()
