"""Speaker selection on a panel: whether the addressed agent answers. The caller is synthetic."""

import asyncio
from itertools import product

import uvloop

from benchmarks import harness
from benchmarks.panel import CAST, QUESTION_TEMPLATES
from talkover.audio.frames import Samples
from talkover.inference import models, piper
from talkover.loadtest.caller import open_call
from tests.support import create_synthesizer

VOICES = "en_US-john-medium", "en_US-kristin-medium"


async def measure_speaker_selection(url: str, questions: list[tuple[str, Samples]]) -> None:
    correct_count = 0
    async with open_call(url, agent_ids=list(CAST)) as caller:
        for name, samples in questions:
            await caller.wait_until(lambda: caller.get_silence_duration() < 0.1)
            caller.send("user:interrupt")
            await asyncio.sleep(0.2)
            start_time = await caller.say(samples)
            await caller.wait_until(lambda: caller.get_silence_duration() < 0.1)
            speaker = caller.get_events("agent:speaking")[-1]["speaker"]
            correct_count += speaker == name
            if speaker != name:
                print(
                    f"  {speaker} answered:",
                    [m["text"] for m in harness.get_final_messages(caller, start_time)],
                )
    print(f"by name: {correct_count} of {len(questions)}")


if __name__ == "__main__":
    _, flags = harness.create_argument_parser(__doc__).parse_known_args()
    voices = [
        create_synthesizer(piper.VoiceSynthesizer(str(models.get_voice_path(v)), threads=1))
        for v in VOICES
    ]
    questions = [
        (name, synthesize(template.format(name)))
        for synthesize, template, name in product(voices, QUESTION_TEMPLATES, CAST.values())
    ]
    with harness.start_server(*flags) as (url, _):
        uvloop.run(measure_speaker_selection(url, questions))
