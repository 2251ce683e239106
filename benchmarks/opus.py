"""Audio quality and encoding CPU time of talkover's Opus settings and of aiortc's defaults."""

import time

import av
import numpy as np
import soxr
from aiortc.codecs import opus as aiortc_opus
from aiortc.codecs.base import EncoderConfig
from pesq import pesq
from pystoi import stoi

from benchmarks import harness
from talkover.audio.frames import IN_RATE, OUT_RATE, to_pcm, to_samples
from talkover.audio.opus import OpusDecoder, OpusEncoder
from talkover.inference import models, piper
from talkover.inference.worker import Job
from talkover.loadtest.clips import QUESTIONS

FRAME_SAMPLES = OUT_RATE // 50


def encode_with_talkover(frames: list[bytes]) -> list[bytes]:
    return [*map(OpusEncoder(OUT_RATE).encode, frames)]


def encode_with_aiortc(frames: list[bytes]) -> list[bytes]:
    encoder, packets = aiortc_opus.OpusEncoder(), []
    for index, pcm in enumerate(frames):
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = OUT_RATE, index * FRAME_SAMPLES
        packets += encoder.encode(frame, config=EncoderConfig(max_payload_size=1200))[0]
    return packets


def print_scores(name: str, clips: list[np.ndarray]) -> None:
    for label, encode in (("stock", encode_with_aiortc), ("ours", encode_with_talkover)):
        scores, cpu_s, byte_count = [], 0.0, 0
        for clip in clips:
            samples = np.pad(clip, (0, 5 * FRAME_SAMPLES - len(clip) % FRAME_SAMPLES))
            frames, start_time = (
                [to_pcm(frame) for frame in samples.reshape(-1, FRAME_SAMPLES)],
                time.process_time(),
            )
            packets = encode(frames)
            cpu_s, byte_count = (
                cpu_s + time.process_time() - start_time,
                byte_count + sum(map(len, packets)),
            )
            decoded = to_samples(b"".join(map(OpusDecoder(IN_RATE).decode, packets)))
            reference = soxr.resample(clip, OUT_RATE, IN_RATE)
            decoded = decoded[
                np.correlate(decoded[: len(reference) + 300], reference, "valid").argmax() :
            ][: len(reference)]
            scores.append(
                (pesq(IN_RATE, reference, decoded, "wb"), stoi(reference, decoded, IN_RATE))
            )
        seconds, (quality, intelligibility) = (
            sum(map(len, clips)) / OUT_RATE,
            np.mean(scores, axis=0),
        )
        cost = (
            f"{1000 * cpu_s / seconds:.1f} CPU ms a second, {byte_count / seconds / 125:.0f} kbit/s"
        )
        print(f"{name}, {label}: PESQ {quality:.2f}, STOI {intelligibility:.3f}, {cost}")


def synthesize(synthesizer: piper.VoiceSynthesizer, text: str) -> np.ndarray:
    chunks = []
    synthesizer.speak(Job(chunks.append), text)
    return soxr.resample(to_samples(b"".join(c[0] for c in chunks)), chunks[0][1], OUT_RATE)


if __name__ == "__main__":
    recordings = harness.load_clips(
        harness.create_argument_parser(__doc__).parse_args().speech, "utterances"
    )
    print_scores("people", [soxr.resample(clip.samples, IN_RATE, OUT_RATE) for clip in recordings])
    voice = piper.VoiceSynthesizer(str(models.get_voice_path("en_US-ljspeech-medium")), 1)
    print_scores("the default voice", [synthesize(voice, text) for text in QUESTIONS])
