import asyncio
import json
import re
import sys
import time
from pathlib import Path
from random import Random

import av
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from aiortc import RTCSessionDescription

from talkover.audio.frames import IN_RATE, to_pcm, to_samples, to_wav
from talkover.audio.opus import OpusDecoder, OpusEncoder
from talkover.cli import main
from talkover.errors import SetupError
from talkover.loadtest import clips, target
from talkover.loadtest.network import NetworkEmulator
from talkover.loadtest.plan import Objectives, Plan
from talkover.loadtest.stages import LoadTest
from talkover.loadtest.statistics import Statistics, are_callers_overloaded
from talkover.loadtest.target import Target
from talkover.transports.clock import FrameClock
from talkover.transports.webrtc.aiortc_internals import IceSettings
from talkover.transports.webrtc.connection import create_peer_connection
from tests.support import create_tone

REPLY_S, SILENCE_S = 0.9, 0.4


class FixedLatencyPeer:
    """Plays a tone `REPLY_S` after a sound ends, and stops `SILENCE_S` after the next starts."""

    def __init__(self, clock):
        self.peer, self._pipe = create_peer_connection(self._on_packet, IceSettings())
        self._decoder, self._encoder = OpusDecoder(IN_RATE), OpusEncoder(IN_RATE)
        self._onset = self._end = None
        self._is_replying = False
        clock.add(self.on_tick)

    def _on_packet(self, sequence, payload):
        if np.abs(to_samples(self._decoder.decode(payload))).max() > 0.05:
            now = time.monotonic()
            self._onset, self._end = (
                now if not self._end or now - self._end > 0.2 else self._onset,
                now,
            )

    def on_tick(self, is_late):
        now = time.monotonic()
        if self._end:
            self._is_replying = now - self._end > REPLY_S or (
                self._is_replying and now - self._onset < SILENCE_S
            )
        self._pipe.send(
            self._encoder.encode(
                to_pcm(create_tone(0.02, IN_RATE, 200)) if self._is_replying else None
            )
        )


@pytest.fixture
def audio_directory(tmp_path):
    (tmp_path / "beeps").mkdir()
    (tmp_path / "beeps/BEEP.WAV").write_bytes(
        to_wav(to_pcm(np.pad(create_tone(1, 8000), 800)), 8000)
    )
    return tmp_path / "beeps"


async def run_loadtest_process(*flags):
    command = "-m", "talkover", "loadtest", "--json=out.json", *map(str, flags)
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdout=asyncio.subprocess.PIPE
    )
    output = (await process.communicate())[0].decode()
    return (
        process.returncode,
        json.loads(await asyncio.to_thread(Path("out.json").read_text)),
        output,
    )


async def test_known_latencies_and_refusals_are_measured(stack, audio_directory):
    clock, server_peers = FrameClock(), []

    async def handle_offer(request):
        if len(server_peers) == 2:
            return web.Response(status=503)
        server_peers.append(server_peer := FixedLatencyPeer(clock))
        stack.push_async_callback(server_peer.peer.close)
        stack.callback(clock.remove, server_peer.on_tick)
        await server_peer.peer.setRemoteDescription(
            RTCSessionDescription((await request.json())["sdp"], "offer")
        )
        await server_peer.peer.setLocalDescription(await server_peer.peer.createAnswer())
        return web.json_response({"sdp": server_peer.peer.localDescription.sdp})

    app = web.Application()
    app.router.add_post("/api/calls", handle_offer)
    url = (await stack.enter_async_context(TestServer(app))).make_url("/")
    flags = (
        "--scenario=barge-in",
        "--calls=3",
        "--processes=2",
        "--duration=10",
        f"--audio={audio_directory}",
    )
    status, results, output = await run_loadtest_process(f"--url={url}", *flags)
    (stage,) = results["stages"]
    assert stage["reply_p50_ms"] == pytest.approx(1000 * REPLY_S, abs=120)
    assert stage["silence_p50_ms"] == pytest.approx(1000 * SILENCE_S, abs=120)
    assert stage["refused"] == stage["dialled"] - 2 > 0
    assert status == 1 and "failed_pct" in output


async def test_unanswered_turn_is_recorded_at_the_reply_timeout(serve, audio_directory):
    status, results, _ = await run_loadtest_process(
        f"--url={await serve()}", f"--audio={audio_directory}", "--loss=100", "--turns=1"
    )
    assert (
        status,
        results["stages"][0]["unanswered_pct"],
        results["stages"][0]["reply_p50_ms"],
    ) == (1, 100, 10_000)


@pytest.mark.integration
@pytest.mark.parametrize(
    "flags",
    [
        "--ramp=1,2 --html=report.html --loss=3 --jitter-ms=10 --reorder=2",
        "--scenario=noise --protocol=realtime --max-false-stop-pct=100",
        "--scenario=echo --protocol=realtime-webrtc --max-false-stop-pct=0",
        "--scenario=churn --mode=interview --duration=14",
    ],
)
async def test_scenario_runs_against_a_started_server_and_writes_reports(flags):
    common_flags = ["--engines=scripted", "--duration=4"] + ["--max-late-pct=100"] * (
        "noise" not in flags
    )
    status, results, output = await run_loadtest_process(*common_flags, *flags.split())
    assert status == 0, output
    assert "scripted" in results["engines"] and "scripted" in output
    assert all(stage["turns"] and stage["cpu_ms_per_call_s"] for stage in results["stages"])
    if "html" in flags:
        page = await asyncio.to_thread(Path("report.html").read_text)
        assert page.count("<svg") >= 4 and not re.search(r'(src|href)="http', page)


@pytest.mark.parametrize("limit", [0, 3, 37, 10_000])
def test_capacity_search_converges(limit, monkeypatch):
    def generate_load(self, stage):
        stage.statistics.counts.update(turns=10, frames=100, frames_late=stage.calls > limit)

    monkeypatch.setattr(LoadTest, "_generate_load", generate_load)
    monkeypatch.setattr(Target, "get_usage", lambda self: None)
    load_test = LoadTest(Target(""), Plan(find_capacity=True), None, Objectives())
    assert len(list(load_test.run_stages())) < 14
    assert 0.9 * min(limit, 500) <= load_test.capacity <= limit
    assert load_test.passed == bool(limit)


def test_caller_overload_is_detected():
    statistics = Statistics()
    statistics.counts.update(frames_sent=1000, frames_sent_late=2)
    assert not are_callers_overloaded(statistics.summarize())
    statistics.counts.update(frames_sent_late=30)
    assert are_callers_overloaded(statistics.summarize())


def test_seeded_impairments_are_reproducible_and_match_their_rates():
    first, second = (
        NetworkEmulator(Random(7), loss=0.05, jitter_s=0.01, reorder=0.1) for _ in range(2)
    )
    delays = [first.sample_delay_s() for _ in range(5000)]
    assert delays == [second.sample_delay_s() for _ in delays]
    assert delays.count(None) == pytest.approx(250, abs=50)
    assert sum(delay > 0.02 for delay in filter(None, delays)) == pytest.approx(475, abs=60)


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp3", "mp3"), ("flac", "flac"), ("m4a", "aac"), ("ogg", "libopus")]
)
def test_common_audio_formats_are_decoded(tmp_path, suffix, codec):
    frame = av.AudioFrame.from_ndarray(
        np.tile(np.pad(create_tone(1, 48_000), 24_000), (2, 1)), "fltp", "stereo"
    )
    frame.sample_rate = 48_000
    with av.open(tmp_path / f"turn.{suffix}", "w") as file:
        stream = file.add_stream(codec, 48_000)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    (clip,) = clips.load_clips(tmp_path)
    assert (clip.start_s, clip.end_s) == pytest.approx((0.5, 1.5), abs=0.06)
    (tmp_path / f"broken.{suffix}").write_text("no audio")
    with pytest.raises(SetupError, match="broken"):
        clips.load_clips(tmp_path)


def test_wav_with_a_latin1_tag_is_read(tmp_path):
    wav = to_wav(to_pcm(np.pad(create_tone(1, 8000), 4000)), 8000)
    tag = b"INFOINAM\x06\0\0\0" + "Ren\xe9e\0".encode("latin-1")
    body = wav[8:36] + b"LIST" + len(tag).to_bytes(4, "little") + tag + wav[36:]
    (tmp_path / "turn.wav").write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    (clip,) = clips.load_clips(tmp_path)
    assert (clip.start_s, clip.end_s) == pytest.approx((0.5, 1.5), abs=0.02)


def test_webm_without_a_duration_is_refused_at_the_length_limit(tmp_path, monkeypatch):
    frame = av.AudioFrame.from_ndarray(create_tone(7, 48_000)[None], "flt", "mono")
    frame.sample_rate = 48_000
    with av.open(tmp_path / "turn.webm", "w", options={"live": "1"}) as file:
        stream = file.add_stream("libopus", 48_000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(tmp_path / "turn.webm") as file:
        assert file.duration is None
    assert clips.load_clips(tmp_path)[0].end_s == pytest.approx(7, abs=0.1)
    monkeypatch.setattr(clips, "MAX_CLIP_DURATION_S", 6)
    with pytest.raises(SetupError, match=r"turn\.webm.*longer than 6 s"):
        clips.load_clips(tmp_path)


@pytest.mark.integration
async def test_started_server_ignores_the_deployment_but_keeps_its_engines(
    audio_directory, monkeypatch
):
    def write_production_config():
        Path("talkover.toml").write_text(
            'engines = "scripted"\ndata_dir = "production"\nkeep_days = 1\n'
            'public_url = "https://voice.example"\ntls_cert = "unreadable.pem"\nudp_ports = "1-1"'
        )
        Path(".env").write_text(
            "TALKOVER_RECORDINGS=production\nTALKOVER_ADMIN_TOKEN=the-production-token"
        )

    await asyncio.to_thread(write_production_config)
    monkeypatch.delenv("TALKOVER_AUTH")
    monkeypatch.setenv("TALKOVER_DATABASE_URL", "postgresql://talkover@127.0.0.1:1/production")
    _, results, output = await run_loadtest_process(
        f"--audio={audio_directory}", "--turns=1", "--duration=4", "--max-late-pct=100"
    )
    assert "scripted" in results["engines"]
    assert (results["stages"][0]["refused"], results["stages"][0]["failed_pct"]) == (0, 0), output
    assert not await asyncio.to_thread(Path("production").exists)


@pytest.mark.integration
def test_started_server_requires_its_own_token_and_honors_a_store_flag(tmp_path):
    with target.start_talkover(["--engines=scripted", f"--data-dir={tmp_path / 'kept'}"]) as server:
        assert not server.is_unauthorized()
        assert Target(server.url).is_unauthorized()
    assert (tmp_path / "kept/talkover.db").exists()


@pytest.mark.parametrize(("token", "problem"), [("", "requires a"), ("wrong", "rejected the")])
async def test_missing_or_wrong_token_names_the_variable(serve, monkeypatch, token, problem):
    url = await serve(admin_token="the-right-admin-token")
    monkeypatch.setenv("TALKOVER_TOKEN", token)

    def run_loadtest():
        with pytest.raises(SystemExit, match=f"{problem} token. Set TALKOVER_TOKEN"):
            main.main(["loadtest", f"--url={url}"])

    await asyncio.to_thread(run_loadtest)
