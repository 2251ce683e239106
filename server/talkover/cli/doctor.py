"""`talkover doctor`: checks each dependency of a call once, and reports how to fix failures."""

import asyncio
import shutil
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import psutil
import soxr

from talkover import languages
from talkover.audio.frames import IN_RATE, IN_SILENCE, to_pcm, to_samples
from talkover.engines import registry
from talkover.engines.protocols import LLM, STT, TTS
from talkover.errors import EngineError, SetupError
from talkover.modes.builtin import load_seed_rows
from talkover.runtime.context import RequestContext, current_context
from talkover.settings import Settings, is_loopback
from talkover.store import Store

RESPONSE_TIMEOUT_S = 60
MIN_FREE_MB = 100


def run_diagnostics(settings: Settings) -> None:
    """Print the result of each check of `settings`, and exit with status 1 if any failed."""
    if not asyncio.run(_Diagnostics(settings).run_checks()):
        sys.exit(1)


class _Diagnostics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sentence = languages.load_language(settings.language).preview
        self._speech_pcm = IN_SILENCE * 50  # replaced by the output of the TTS check

    async def run_checks(self) -> bool:
        current_context.set(RequestContext(language=self._settings.language))
        checks: dict[str, Callable[[], Awaitable[str]]] = {
            "http": self._check_port,
            "webrtc": self._check_network,
            "data": self._check_store,
            "disk": partial(asyncio.to_thread, self._check_disk_space),
            "credentials": partial(asyncio.to_thread, self._check_credentials),
        }
        for role in ("tts", "stt", "llm"):
            for name in registry.get_engine_names(self._settings, role):
                checks[f"{role} {name}"] = partial(self._check_engine, role, name)
        is_healthy = True
        for title, check in checks.items():
            try:
                print(f"ok    {title:22} {await check()}", flush=True)
            except (SetupError, EngineError, OSError) as error:
                print(f"FAIL  {title:22} {str(error) or 'The request timed out.'}", flush=True)
                is_healthy = False
        return is_healthy

    async def _check_port(self) -> str:
        host, port = self._settings.host, self._settings.port
        try:
            (await asyncio.get_running_loop().create_server(asyncio.Protocol, host, port)).close()
        except OSError as error:
            raise SetupError(
                f"Port {port} is not free. Stop the process that uses it, or see --port."
            ) from error
        return f"port {port} is free"

    async def _check_network(self) -> str:
        interface_addresses = (
            entry for entries in psutil.net_if_addrs().values() for entry in entries
        )
        addresses = [
            entry.address for entry in interface_addresses if entry.family == socket.AF_INET
        ]
        if not (external := [address for address in addresses if not is_loopback(address)]):
            raise SetupError("WebRTC needs an address besides loopback. Join any network.")
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind((external[0], 0))
        return f"UDP ports open on {external[0]}"

    async def _check_store(self) -> str:
        store = Store(self._settings)
        try:
            await store.open(load_seed_rows())
        finally:
            await store.close()
        return str(self._settings.data_dir)

    def _check_disk_space(self) -> str:
        reports = []
        for location in (str(self._settings.data_dir), self._settings.recordings):
            if not location or location.startswith("s3://"):
                continue
            path = Path(location).expanduser().absolute()
            free_bytes = shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free
            if free_bytes < MIN_FREE_MB * 1e6:
                raise SetupError(
                    f"{path} has {free_bytes / 1e6:.0f} MB free, less than {MIN_FREE_MB} MB. "
                    "Free some space, or see --data-dir, --recordings and --keep-days."
                )
            reports.append(f"{free_bytes / 1e9:.1f} GB free for {path}")
        return "; ".join(reports)

    def _check_credentials(self) -> str:
        if not self._settings.auth:
            return "off (--no-auth): every program on this machine is the admin"
        if self._settings.admin_token:
            return "on; the admin token is the admin_token setting (TALKOVER_ADMIN_TOKEN)"
        path = self._settings.data_dir.expanduser().absolute() / "admin-token"
        if not path.exists():
            return f"on; the next start writes the admin token to {path}"
        if sys.platform != "win32" and path.stat().st_mode & 0o007:
            raise SetupError(f"{path} is open to other users. Run: chmod 600 {path}")
        return f"on; the admin token is in {path}"

    async def _check_engine(self, role: str, name: str) -> str:
        engine = registry.create_engine(self._settings, role, name, fetch=False)
        try:
            await engine.start(lambda message: None)  # the request below reports any failure
            async with asyncio.timeout(RESPONSE_TIMEOUT_S):
                return f"{engine.name}: {await getattr(self, f'_check_{role}')(engine)}"
        finally:
            await engine.stop()

    async def _check_tts(self, tts: TTS) -> str:
        started_at = time.monotonic()
        chunks = [(time.monotonic(), c) async for c in tts.speak(self._sentence) if c.pcm]
        if not chunks:
            raise EngineError(f"{tts.name} gave no audio.")
        samples = to_samples(b"".join(chunk.pcm for _, chunk in chunks))
        pcm = to_pcm(soxr.resample(samples, chunks[0][1].rate, IN_RATE))
        self._speech_pcm = pcm + bytes(-len(pcm) % len(IN_SILENCE))
        return f"first audio in {1000 * (chunks[0][0] - started_at):.0f} ms"

    async def _check_stt(self, stt: STT) -> str:
        started_at, stream = time.monotonic(), stt.open_stream(0)
        stream.push(self._speech_pcm)
        stream.request(0, final=True)
        async with aclosing(stream.stream_transcripts()) as transcripts:
            text = await anext(t.text async for t in transcripts if t.final)
        return f"heard {text!r} in {1000 * (time.monotonic() - started_at):.0f} ms"

    async def _check_llm(self, llm: LLM) -> str:
        started_at = time.monotonic()
        async with aclosing(llm.stream([{"role": "user", "content": "Say hello."}])) as tokens:
            if await anext(tokens, None) is None:
                raise EngineError(f"{llm.name} gave an empty reply.")
            return f"first token in {1000 * (time.monotonic() - started_at):.0f} ms"
