"""Pipecat on its own defaults, answering talkover's offer request. It runs in a venv of its own.

Its arguments are a JSON object, with the local models or the scripted texts, and the port.
"""

import asyncio
import json
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
from aiohttp import web
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators import llm_response_universal as aggregators
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services import settings
from pipecat.services.llm_service import LLMService
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_transport import TransportParams
from pipecat.transports.smallwebrtc.connection import SmallWebRTCConnection
from pipecat.transports.smallwebrtc.transport import SmallWebRTCTransport
from pipecat.workers.runner import WorkerRunner

CONFIG = json.loads(sys.argv[1])
SAMPLE_RATE = 24_000
WORD_PCM = (
    (3932 * np.sin(2 * np.pi * 220 * np.arange(SAMPLE_RATE * 3 // 10) / SAMPLE_RATE))
    .astype("<i2")
    .tobytes()
)


class ScriptedSTT(SegmentedSTTService):
    async def run_stt(self, audio):
        yield frames.TranscriptionFrame(CONFIG["question"], "", "")


class ScriptedLLM(LLMService):
    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        outputs = [frame]
        if isinstance(frame, frames.LLMContextFrame):
            words = [frames.LLMTextFrame(f" {word}") for word in CONFIG["answer"].split()]
            outputs = [frames.LLMFullResponseStartFrame(), *words, frames.LLMFullResponseEndFrame()]
        for output in outputs:
            await self.push_frame(output, direction)


class ScriptedTTS(TTSService):
    async def run_tts(self, text, context_id):
        yield frames.TTSAudioRawFrame(
            WORD_PCM * len(text.split()), SAMPLE_RATE, 1, context_id=context_id
        )


def create_empty_settings(settings_class):
    return settings_class(
        **{field.name: None for field in fields(settings_class) if field.name != "extra"}
    )


def create_scripted_services():
    return (
        ScriptedSTT(settings=create_empty_settings(settings.STTSettings)),
        ScriptedLLM(settings=create_empty_settings(settings.LLMSettings)),
        ScriptedTTS(
            settings=create_empty_settings(settings.TTSSettings),
            push_start_frame=True,
            push_stop_frames=True,
        ),
    )


def create_local_services():
    from pipecat.services.openai.llm import OpenAILLMService as Chat
    from pipecat.services.piper.tts import PiperTTSService as Piper
    from pipecat.services.whisper.stt import WhisperSTTService as Whisper

    voice = Path(CONFIG["voice"])
    return (
        Whisper(
            device="cpu", compute_type="int8", settings=Whisper.Settings(model=CONFIG["whisper"])
        ),
        Chat(
            api_key=CONFIG["key"],
            base_url=CONFIG["llm"],
            settings=Chat.Settings(model="local", max_tokens=80),
        ),
        Piper(download_dir=voice.parent, settings=Piper.Settings(voice=voice.stem)),
    )


async def run_pipeline(connection, stt, llm, tts):
    transport = SmallWebRTCTransport(
        connection, TransportParams(audio_in_enabled=True, audio_out_enabled=True)
    )
    user_aggregator, assistant_aggregator = aggregators.LLMContextAggregatorPair(
        LLMContext([{"role": "system", "content": CONFIG["prompt"]}]),
        user_params=aggregators.LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer()),
    )
    worker = PipelineWorker(
        Pipeline(
            [
                transport.input(),
                stt,
                user_aggregator,
                llm,
                tts,
                transport.output(),
                assistant_aggregator,
            ]
        )
    )

    @transport.event_handler("on_client_disconnected")
    async def cancel_worker(*_):
        await worker.cancel()

    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


async def handle_offer(request):
    offer, connection = await request.json(), SmallWebRTCConnection(ice_servers=[])
    engines = create_local_services() if "llm" in CONFIG else create_scripted_services()
    await connection.initialize(offer["sdp"], offer["type"])
    CALL_TASKS.add(task := asyncio.create_task(run_pipeline(connection, *engines)))
    task.add_done_callback(CALL_TASKS.discard)
    return web.json_response(connection.get_answer())


async def handle_readiness(request):
    return web.Response()


CALL_TASKS = set()
logger.configure(handlers=[{"sink": sys.stderr, "level": "ERROR"}])
app = web.Application()
app.add_routes([web.get("/readyz", handle_readiness), web.post("/api/calls", handle_offer)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), print=None, shutdown_timeout=1)
