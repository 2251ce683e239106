"""The real local models."""

import asyncio
import os
import signal

import numpy as np
import pytest

from talkover.app import Server
from talkover.audio.frames import IN_RATE, to_pcm
from talkover.chat.history import History
from talkover.chat.items import Message
from talkover.chat.prompt import Prompt
from talkover.engines import registry
from talkover.errors import SetupError
from talkover.inference import models, whisper
from talkover.inference.worker import Job
from talkover.loadtest.caller import open_call
from talkover.settings import Settings
from talkover.text.language import split_words


@pytest.fixture
def start_engine(stack):
    async def start_engine(role):
        engine = registry.create_engine(Settings(), role, "local")
        stack.push_async_callback(engine.stop)
        await engine.start(print)
        return engine

    return start_engine


@pytest.fixture(scope="module")
def whisper_model():
    path = models.get_whisper_path(models.Machine.detect().get_default_whisper_model("en"))
    return whisper.Model(str(path), slots=1, threads=1, language="en")


async def test_whisper_transcribes_speech_but_not_silence(start_engine, synthesize_speech):
    stt = await start_engine("stt")
    question = to_pcm(synthesize_speech("What is the capital of France?"))
    assert "capital of france" in (await stt.transcribe(question, True)).lower()
    assert await stt.transcribe(bytes(32_000), True) in ("", "you")


@pytest.mark.parametrize(
    ("truncated_text", "verify"),
    [("I", False), ("", False), ("Bees gather nectar every morning.", True)],
)
def test_speech_that_whisper_omits_is_decoded_again(
    whisper_model, synthesize_speech, monkeypatch, truncated_text, verify
):
    sentences = ["Bees gather nectar every morning.", "Then they fly back home."]
    samples, decode = np.concatenate([*map(synthesize_speech, sentences)]), whisper_model._decode

    def truncate_whole_clip(encoded, seconds, *arguments, **options):
        if seconds * IN_RATE > len(samples) - 1:
            return truncated_text, False
        return decode(encoded, seconds, *arguments, **options)

    monkeypatch.setattr(whisper_model, "_decode", truncate_whole_clip)
    results = []
    whisper_model.transcribe(Job(results.append), to_pcm(samples), True, [], verify)
    assert split_words(results[0])[1:] == split_words(" ".join(sentences))[1:]


@pytest.mark.parametrize(
    ("decoded", "expected"),
    [
        ("(coughs) Yes. [BLANK_AUDIO]", "Yes."),
        ("Yes. (clears throat", "Yes."),
        ("It was (I think so anyway", "It was I think so anyway"),
        ("So 5 * 3 is what we paid", "So 5 * 3 is what we paid"),
    ],
)
def test_only_sound_names_are_removed(decoded, expected):
    assert whisper.remove_sound_names(decoded) == expected


async def test_the_chat_model_answers_at_the_end_of_a_very_long_call(start_engine):
    llm = await start_engine("llm")
    filler = [Message(("user", "Assistant")[n % 2], "Nice day. " * 150) for n in range(200)]
    history = History([*filler, Message("user", "What is the capital of France?")])
    assert "".join([token async for token in llm.stream(history.messages("Be brief."))])


async def test_interrupted_replies_in_the_prompt_do_not_truncate_the_next_reply(start_engine):
    llm, history = await start_engine("llm"), History()
    for topic in ["volcanoes", "bees", "jazz", "glaciers", "rivers", "owls"] * 2:
        history = history.append_items(
            Message("user", f"Describe {topic}."), Message("A", f"Well, {topic}")
        )
    history = history.append_items(Message("user", "Describe trains."))
    reply = "".join([token async for token in llm.stream(history.messages("Be brief."))])
    assert len(reply.split()) > 2


async def test_end_probability_is_higher_for_a_finished_turn(start_engine):
    llm = await start_engine("llm")
    finished, unfinished = [
        await llm.compute_end_probability(Prompt([{"role": "user", "content": text}]))
        for text in ("What is the capital of France?", "I would like to book a.")
    ]
    assert finished > 0.2 > 0.02 > unfinished


def test_chunked_vocoding_matches_a_single_pass(voice):
    vocoder_inputs, gaps = voice.encode_phrase("Bees gather nectar every morning.")
    chunks, (whole,) = (
        list(voice.vocode(vocoder_inputs)),
        voice.vocode(vocoder_inputs, first_frames=10_000),
    )
    assert len(chunks) > 1
    assert np.abs(np.concatenate(chunks) - whole).max() < 1e-4
    assert len(gaps) == 4


async def test_a_killed_worker_is_restarted_and_reported_to_the_caller(stack, tmp_path):
    settings = Settings(engines="scripted", tts="local", auth=False, port=0, data_dir=tmp_path)
    server = Server(settings)
    async with server.serving() as url, open_call(url) as caller:
        os.kill(server.engines.tts.pids[0], signal.SIGKILL)
        await caller.wait_until(lambda: caller.get_events("error"))
        assert "being restarted" in caller.get_events("error")[0]["message"]
        caller.send("user:text", text="Hello?")
        await caller.wait_until(lambda: caller.sounds, timeout_s=60)


async def test_a_load_error_names_the_model(serve, tmp_path):
    await asyncio.to_thread((tmp_path / "broken.onnx").write_text, "not a model")
    with pytest.raises(SetupError, match="broken could not be loaded"):
        await serve(tts=f"local:{tmp_path}/broken.onnx")


def test_an_interrupted_download_is_retried_and_a_finished_one_is_cached(monkeypatch, tmp_path):
    attempts = []

    def download(repository, allow_patterns):
        attempts.append(repository)
        if len(attempts) == 1:
            raise ConnectionError("reset")
        (tmp_path / "chat.gguf").touch()
        return tmp_path

    monkeypatch.setattr(models, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with pytest.raises(SetupError, match="run this again"):
        models.get_chat_model_path("owner/chat")
    assert models.get_chat_model_path("owner/chat") == models.get_chat_model_path("owner/chat")
    assert len(attempts) == 2


def test_a_larger_machine_defaults_to_larger_models():
    small, large = models.Machine(2, 8), models.Machine(16, 32)
    assert "360M" in small.get_default_chat_model() and "1.7B" in large.get_default_chat_model()
    assert (small.get_default_whisper_model("en"), large.get_default_whisper_model("de")) == (
        "openai/whisper-base.en",
        "openai/whisper-small",
    )
