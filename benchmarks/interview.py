"""The interviewer on the local engines: cut-offs, a three-minute answer, and its two deciders."""

import asyncio
import io
import json
import time
from pathlib import Path

import aiohttp
import av
import jiwer
import numpy as np
import uvloop
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks import harness
from talkover import languages
from talkover.agents.protocol import Turn
from talkover.audio.frames import IN_RATE, to_pcm
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.engines.registry import create_engine
from talkover.loadtest.caller import open_call
from talkover.modes.interview import deciders
from talkover.modes.interview.analysis.quotes import extract_quotes
from talkover.modes.interview.progress import QuestionState
from talkover.modes.interview.script import Question
from talkover.settings import Settings

SCRIPT = {"title": "Bench", "intro": "Hi.", "max_follow_ups": 0, "questions": ["And then?"] * 100}
normalize = EnglishTextNormalizer()


async def create_script(url: str) -> str:
    async with (
        aiohttp.ClientSession(url) as http,
        http.post("/api/scripts", json=SCRIPT) as response,
    ):
        return (await response.json())["id"]


async def measure_cut_offs(url: str, directory: Path) -> None:
    turns = [
        clip
        for clip in harness.load_clips(directory, "turns")
        if clip.metadata["label"] == "complete"
    ]
    cut_off_count, reply_times = 0, []
    async with open_call(url, script_id=await create_script(url)) as caller:
        for clip in turns:
            await caller.wait_until(lambda: 0.6 < caller.get_silence_duration() < 60)
            start_time = await caller.say(clip.samples)
            end = start_time + clip.end_s
            await caller.wait_until(lambda end=end: caller.find_first_sound(end), 30)
            cut_off_count += caller.find_first_sound(start_time + clip.start_s) < end
            reply_times.append(caller.find_first_sound(end) - end)
    print(
        f"cut off: {cut_off_count} of {len(turns)}; reply {harness.format_percentiles(reply_times)}"
    )


async def measure_long_answer(url: str, directory: Path) -> None:
    parts, reference_texts = [], []
    for index, clip in enumerate(harness.load_clips(directory, "utterances")):
        if sum(map(len, parts)) < 180 * IN_RATE:
            speech = clip.samples[int(clip.start_s * IN_RATE) : int(clip.end_s * IN_RATE)]
            parts += [speech, np.zeros(int(IN_RATE * (0.3, 0.6, 2.0)[index % 3]), np.float32)]
            reference_texts.append(clip.metadata["text"])
    speech = np.concatenate(parts[:-1])
    async with open_call(url, script_id=await create_script(url)) as caller:
        await caller.wait_until(lambda: 0.6 < caller.get_silence_duration() < 60)
        start_time = await caller.say(speech)
        await caller.wait_until(lambda: caller.find_first_sound(start_time))
        reply_s = caller.find_first_sound(start_time) - start_time - len(speech) / IN_RATE
        await asyncio.sleep(2)
        answers = [
            event for event in harness.get_final_messages(caller, 0) if event["speaker"] == USER
        ]
    async with aiohttp.ClientSession(url) as http:
        audio = await (
            await http.get(f"/api/conversations/{caller.conversation_id}/recording")
        ).read()
    word_error_rate = jiwer.wer(
        normalize(" ".join(reference_texts)), normalize(" ".join(a["text"] for a in answers))
    )
    print(
        f"{len(speech) / IN_RATE:.0f} s answer: {len(answers)} turn, WER {word_error_rate:.1%}, "
        f"reply {reply_s:.2f} s"
    )
    messages = [
        Message(USER, a["text"], a["start_ms"], a["end_ms"], word_times=a["marks"]) for a in answers
    ]
    await check_quotes(messages, audio)


async def check_quotes(answers: list[Message], recording: bytes) -> None:
    """Print the delay to the first sound at each quote's offset, and the transcript from there."""
    resampler = av.AudioResampler("fltp", "stereo", IN_RATE)
    with av.open(io.BytesIO(recording)) as file:
        frames = [out for frame in file.decode(audio=0) for out in resampler.resample(frame)]
    caller_channel = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    stt = create_engine(Settings(), "stt", "local")
    await stt.start(print)
    for quote in (quote for answer in answers for quote in extract_quotes(answer)):
        clip = caller_channel[quote.start_ms * IN_RATE // 1000 :][: 3 * IN_RATE]
        levels = np.abs(clip).reshape(-1, IN_RATE // 100).max(axis=1)
        onset_ms = 10 * int(np.argmax(levels > levels.max() / 10))
        transcript = await stt.transcribe(to_pcm(clip), True)
        print(f"  sound after {onset_ms:4} ms  {quote.text[:32]!r:36} heard {transcript[:32]!r}")
    await stt.stop()


async def compare_deciders() -> None:
    cases = json.loads(Path(__file__).with_name("answers.json").read_text("utf-8"))
    llm = create_engine(Settings(), "llm", "local")
    await llm.start(print)
    for name, decide in deciders.DECIDERS.items():
        correct_count, non_fallback_count, durations = 0, 0, []
        for question, answer, expected in cases:
            message = Message(USER, answer)
            turn = Turn(History([message]), languages.load_language("en"), llm)
            exchange = QuestionState(
                1, Question(text=question), lambda text: True, caller_messages=[message]
            )
            start_time = time.monotonic()
            decision = await decide(exchange, turn)
            durations.append(time.monotonic() - start_time)
            correct_count += (decision.action == "ask_followup") == expected
            non_fallback_count += decision.decided_by == name
        print(
            f"{name}: {correct_count} of {len(cases)} as labeled, "
            f"{non_fallback_count} without fallback, {harness.format_percentiles(durations)}"
        )
    await llm.stop()


if __name__ == "__main__":
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("part", choices=["cut_offs", "long_answer", "deciders"])
    options = parser.parse_args()
    if options.part == "deciders":
        uvloop.run(compare_deciders())
    else:
        parts = {"cut_offs": measure_cut_offs, "long_answer": measure_long_answer}
        with harness.start_server() as (url, _):
            uvloop.run(parts[options.part](url, options.speech))
