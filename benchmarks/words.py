"""Word error rate through a real call, and of the same model on whole clips at its full window."""

import asyncio
import time
from contextlib import suppress

import jiwer
import uvloop
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks import harness
from talkover.inference import models, whisper
from talkover.loadtest.caller import open_call


async def transcribe_through_call(url: str, clips: list[harness.Clip]) -> list[str]:
    """Return the transcript of each clip, spoken over the reply to the previous one."""
    transcripts = []
    async with open_call(url) as caller:
        for clip in clips:
            start_time = await caller.say(clip.samples)
            end = time.monotonic()
            with suppress(TimeoutError):
                await caller.wait_until(lambda end=end: caller.find_first_sound(end), 6)
            await asyncio.sleep(1.2)
            turns = (
                m["text"]
                for m in harness.get_final_messages(caller, start_time)
                if m["speaker"] == "user"
            )
            transcripts.append(" ".join(turns))
            print(f"{clip.metadata['text']}\n  {transcripts[-1]}", flush=True)
    return transcripts


def format_error_rate(clips: list[harness.Clip], transcripts: list[str]) -> str:
    normalize = EnglishTextNormalizer()
    references = [normalize(clip.metadata["text"]) for clip in clips]
    return f"{jiwer.wer(references, list(map(normalize, transcripts))):.1%}"


if __name__ == "__main__":
    options = harness.create_argument_parser(__doc__).parse_args()
    clips = harness.load_clips(options.speech, "utterances")
    with harness.start_server() as (url, _):
        call_transcripts = uvloop.run(transcribe_through_call(url, clips))
    model = whisper.Model(
        str(models.get_whisper_path(models.Machine.detect().get_default_whisper_model("en"))),
        1,
        1,
        "en",
    )
    clip_transcripts = [model.transcribe_full_window(clip.samples) for clip in clips]
    print(
        f"through a call: {format_error_rate(clips, call_transcripts)}; "
        f"whole clips: {format_error_rate(clips, clip_transcripts)}"
    )
