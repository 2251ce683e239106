"""Consecutive words lost from long answers, through a call on the local Whisper model.

The call runs in virtual time with a simulated recognizer latency, so the result depends on the
seed and not on the machine's load. The exit status is 1 if any answer exceeds `MAX_DELETION_RUN`.
"""

import asyncio
import random
import sys
from collections.abc import Sequence
from functools import partial

import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from benchmarks import harness
from talkover.audio.frames import IN_BYTES_PER_MS, IN_RATE, IN_SILENCE, Samples, to_pcm
from talkover.audio.vad import SileroDetector
from talkover.chat.items import USER
from talkover.engines.clips import ClipSTTStream
from talkover.engines.failover import STTChain
from talkover.engines.protocols import STT, STTStream
from talkover.inference import models, whisper
from talkover.inference.worker import Job
from talkover.testing import Rehearsal
from talkover.turns.rules import TurnRules

MAX_DELETION_RUN = 3  # words
MAX_PAUSES_S = (0, 0.2, 0.6, 2)  # the answers use these limits in rotation
BASE_LATENCY_S = 0.1
SINGLE_TURN_RULES = TurnRules(short_wait_ms=3000, long_wait_ms=3000)

normalize = EnglishTextNormalizer()


class InProcessWhisper(STT):
    name = "whisper"

    def __init__(self, real_time_factor: float, skip_partials: bool) -> None:
        path = models.get_whisper_path(models.Machine.detect().get_default_whisper_model("en"))
        self._model = whisper.Model(str(path), slots=1, threads=1, language="en")
        self._real_time_factor = real_time_factor
        self._skip_partials = skip_partials

    def open_stream(self, start_ms: int) -> STTStream:
        return ClipSTTStream(self.transcribe, start_ms, partial(self.transcribe, verify=True))

    async def transcribe(self, pcm: bytes, final: bool, verify: bool = False) -> str:
        duration_s = len(pcm) / IN_BYTES_PER_MS / 1000
        await asyncio.sleep(BASE_LATENCY_S + self._real_time_factor * duration_s)
        results: list[object] = []
        if final or not self._skip_partials:
            self._model.transcribe(Job(results.append), pcm, final, [], verify)
        return "".join(map(str, results))


def build_answer(
    clips: Sequence[harness.Clip], duration_s: float, max_pause_s: float, rng: random.Random
) -> tuple[Samples, str]:
    """Join shuffled `clips` until they last `duration_s`. Return the audio and its text."""
    parts, texts = [], []
    for clip in rng.sample(clips, len(clips)):
        if sum(map(len, parts)) >= duration_s * IN_RATE:
            break
        pause = np.zeros(int(rng.uniform(0, max_pause_s) * IN_RATE), np.float32)
        parts += [clip.samples[int(clip.start_s * IN_RATE) : int(clip.end_s * IN_RATE)], pause]
        texts.append(clip.metadata["text"])
    return np.concatenate(parts), " ".join(texts)


def transcribe_in_call(stt: STT, samples: Samples, rules: TurnRules) -> list[str]:
    """Return the text of each user turn that the call stores for `samples`."""
    pcm, frame_bytes = to_pcm(samples), len(IN_SILENCE)
    with Rehearsal(stt=STTChain([stt]), detector=SileroDetector, rules=rules) as call:
        call.wait(1)
        call.send_audio(
            pcm[offset : offset + frame_bytes].ljust(frame_bytes, b"\0")
            for offset in range(0, len(pcm), frame_bytes)
        )
        call.until(lambda: call.call.is_turn_idle)
    return [message.text for message in call.messages if message.speaker == USER]


def find_longest_deletion(alignment: jiwer.WordOutput) -> list[str]:
    """Return the longest run of reference words that `alignment` marks as deleted."""
    runs = (
        alignment.references[0][chunk.ref_start_idx : chunk.ref_end_idx]
        for chunk in alignment.alignments[0]
        if chunk.type == "delete"
    )
    return max(runs, key=len, default=[])


def main() -> int:
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20, help="number of answers")
    parser.add_argument("--seconds", type=float, nargs=2, default=(30, 180), metavar=("MIN", "MAX"))
    parser.add_argument(
        "--real-time-factor", type=float, default=0.06, help="latency per second of a clip"
    )
    parser.add_argument(
        "--skip-partials", action="store_true", help="decode final transcripts only, to save CPU"
    )
    parser.add_argument(
        "--default-rules", action="store_true", help="let pauses end turns, as an assistant does"
    )
    options = parser.parse_args()
    clips, rng = harness.load_clips(options.speech, "utterances"), random.Random(options.seed)
    stt = InProcessWhisper(options.real_time_factor, options.skip_partials)
    rules = TurnRules() if options.default_rules else SINGLE_TURN_RULES
    run_lengths = []
    for index, duration_s in enumerate(np.linspace(*options.seconds, options.count)):
        max_pause_s = MAX_PAUSES_S[index % len(MAX_PAUSES_S)]
        samples, reference = build_answer(clips, duration_s, max_pause_s, rng)
        turns = transcribe_in_call(stt, samples, rules)
        alignment = jiwer.process_words(normalize(reference), normalize(" ".join(turns)))
        deleted = find_longest_deletion(alignment)
        run_lengths.append(len(deleted))
        print(
            f"{len(samples) / IN_RATE:3.0f} s, pauses up to {max_pause_s:.1f} s: "
            f"{len(turns)} turns, WER {alignment.wer:5.1%}, "
            f"longest deletion {len(deleted)} {' '.join(deleted)!r}",
            flush=True,
        )
    failure_count = sum(length > MAX_DELETION_RUN for length in run_lengths)
    print(
        f"{failure_count} of {options.count} answers lack more than {MAX_DELETION_RUN} "
        f"consecutive words; the longest deletion is {max(run_lengths)}"
    )
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
