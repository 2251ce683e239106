"""The TTS engine's voices, and an audio preview of each."""

import asyncio
from contextlib import aclosing
from urllib.parse import quote

from async_lru import alru_cache
from pydantic import BaseModel, Field

from talkover import languages
from talkover.audio.frames import OUT_RATE, OutputResampler, to_wav
from talkover.engines.protocols import TTS
from talkover.errors import RequestError
from talkover.runtime.context import RequestContext, current_context

LIST_CACHE_TTL_S = 300
MAX_CACHED_PREVIEWS = 64


class ListedVoice(BaseModel):
    """A voice of the TTS engine."""

    id: str
    name: str
    description: str
    preview_url: str = Field(description="A WAV file, relative to the page")


class VoiceCatalog:
    """Caches the voices of `tts`, since a vendor paginates its list and bills each preview."""

    def __init__(self, tts: TTS, language: str) -> None:
        self._tts = tts
        self._language = language
        self.list_voices = alru_cache(maxsize=1, ttl=LIST_CACHE_TTL_S)(self._fetch_voices)
        self.get_preview = alru_cache(maxsize=MAX_CACHED_PREVIEWS)(self._synthesize_preview)

    async def list_ids(self) -> list[str]:
        """Return the ID of every voice."""
        return [voice.id for voice in await self.list_voices()]

    async def check_voice(self, id: str, status: int = 400) -> None:
        """Raise a `RequestError` with the HTTP `status` unless the voice `id` exists."""
        if id not in await self.list_ids():
            raise RequestError(
                status, "unknown_voice", "There is no such voice. See GET /api/voices."
            )

    async def close(self) -> None:
        """Cancel the requests in progress."""
        await asyncio.gather(self.list_voices.cache_close(), self.get_preview.cache_close())

    async def _fetch_voices(self) -> list[ListedVoice]:
        return [
            ListedVoice(**vars(voice), preview_url=f"api/voices/{quote(voice.id, safe='')}/preview")
            for voice in await self._tts.list_voices()
        ]

    async def _synthesize_preview(self, id: str) -> bytes:
        await self.check_voice(id, status=404)
        current_context.set(RequestContext(language=self._language))
        resampler, sentence = OutputResampler(), languages.load_language(self._language).preview
        async with aclosing(self._tts.speak(sentence, id)) as chunks:
            pcm = b"".join([resampler.feed(chunk.pcm, chunk.rate) async for chunk in chunks])
        return to_wav(pcm + resampler.flush(), OUT_RATE)
