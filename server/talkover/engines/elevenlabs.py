"""ElevenLabs TTS, over its streaming HTTP endpoint."""

import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, override
from urllib.parse import quote

import httpx
from elevenlabs.client import AsyncElevenLabs

from talkover.audio.frames import OUT_RATE
from talkover.engines.hosted import KEEP_ALIVE_S, HostedTTS
from talkover.engines.protocols import AudioChunk, Voice
from talkover.runtime.context import get_request_context

DEFAULT_VOICE = "JBFqnCBsd6RMkjVDRZzb"
NO_RETRIES: Any = {"max_retries": 0}


class ElevenLabs(HostedTTS):
    """Speech synthesis by `model` of ElevenLabs, by default in the voice with the ID `voice`.

    `key` is the API key, `url` replaces the API's base URL, and `timeout_s` applies to each chunk.
    """

    kind, key_variable = "elevenlabs", "ELEVENLABS_API_KEY"

    def __init__(
        self,
        model: str = "eleven_flash_v2_5",
        *,
        voice: str = DEFAULT_VOICE,
        key: str | None = None,
        url: str | None = None,
        timeout_s: float = 4,
    ) -> None:
        super().__init__(model, timeout_s, voice)
        self._http = httpx.AsyncClient(limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_S))
        client = AsyncElevenLabs(
            api_key=self.resolve_key(key), base_url=url, httpx_client=self._http
        )
        self._speech, self._voices = client.text_to_speech, client.voices  # imported on first use

    @override
    async def probe(self) -> None:
        await self._voices.search(page_size=1, request_options=NO_RETRIES)

    @override
    async def stop(self) -> None:
        await self._http.aclose()

    @override
    async def synthesize(self, phrase: str, voice: str) -> AsyncGenerator[AudioChunk]:
        # Only these models accept a language code.
        language: Any = (
            {"language_code": get_request_context().language} if "v2_5" in self.model else {}
        )
        chunks: Any = self._speech.stream_with_timestamps(
            quote(voice, safe=""),  # the SDK does not escape it in the path
            text=phrase,
            model_id=self.model,
            output_format="pcm_24000",
            request_options=NO_RETRIES,
            **language,
        )
        in_word, timestamp_count = False, 0
        async with aclosing(chunks):
            async for chunk in chunks:
                starts_ms = []
                if alignment := chunk.alignment:
                    characters = zip(
                        alignment.characters, alignment.character_start_times_seconds, strict=True
                    )
                    for character, start_s in characters:
                        starts_ms += (
                            [] if in_word or character.isspace() else [round(start_s * 1000)]
                        )
                        in_word = not character.isspace()
                timestamp_count += len(starts_ms)
                yield AudioChunk(base64.b64decode(chunk.audio_base_64 or ""), OUT_RATE, starts_ms)
        if 0 < timestamp_count < len(phrase.split()):  # nothing else marks the stream's end
            raise EOFError

    @override
    async def list_voices(self) -> list[Voice]:
        return [voice async for voice in self.guard_stream(self._stream_voices())]

    async def _stream_voices(self) -> AsyncGenerator[Voice]:
        page_token, has_more = None, True
        while has_more:
            page = await self._voices.search(
                page_size=100, next_page_token=page_token, request_options=NO_RETRIES
            )
            page_token, has_more = (
                page.next_page_token,
                bool(page.has_more and page.next_page_token),
            )
            for voice in page.voices:
                yield Voice(voice.voice_id, voice.name or voice.voice_id, voice.description or "")
