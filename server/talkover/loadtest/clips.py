"""The callers' audio: recordings from a directory, synthetic speech and noise."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import av
import numpy as np
import soxr

from talkover.audio.frames import IN_RATE, IN_SILENCE, Samples, to_pcm, to_samples
from talkover.audio.opus import OpusEncoder
from talkover.errors import SetupError
from talkover.inference import models
from talkover.inference.worker import Job

FRAME_SAMPLES = len(IN_SILENCE) // 2
MAX_CLIP_DURATION_S, MAX_CLIP_COUNT = 600, 500
MIN_SPEECH_TO_PEAK_RATIO = 10 ** (-30 / 20)
VOICE = "en_US-john-medium"
AUDIO_SUFFIXES = {
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".m4a",
    ".mp4",
    ".aac",
    ".webm",
    ".aif",
    ".aiff",
    ".wma",
    ".caf",
    ".amr",
    ".au",
}
QUESTIONS = (
    "What is the tallest mountain in the world?",
    "Can you suggest something to cook for dinner tonight?",
    "Why do the leaves change colour in the autumn?",
    "How long does it take to learn the piano?",
    "What should I pack for a weekend by the sea?",
    "Could you explain how a rainbow is formed?",
)
BACKCHANNELS = "Okay.", "Right.", "I see."


@dataclass
class Clip:
    """Audio at 16 kHz, with the offsets at which its speech starts and ends."""

    samples: Samples
    start_s: float
    end_s: float

    @classmethod
    def from_samples(cls, samples: Samples) -> Self:
        """Return a clip of `samples`, whose speech is what lies within 30 dB of the peak."""
        blocks = np.pad(samples, (0, -len(samples) % 160)).reshape(-1, 160)
        levels = np.sqrt((blocks * blocks).mean(axis=1))
        speech_blocks = np.flatnonzero(levels >= levels.max() * MIN_SPEECH_TO_PEAK_RATIO)
        return cls(samples, speech_blocks[0] / 100, (speech_blocks[-1] + 1) / 100)

    @cached_property
    def packets(self) -> list[bytes]:
        """The clip as Opus packets, cached to reduce the CPU cost of a caller."""
        encoder, pcm = OpusEncoder(IN_RATE), to_pcm(self.samples)
        frame_bytes = len(IN_SILENCE)
        return [
            encoder.encode(pcm[offset : offset + frame_bytes])
            for offset in range(0, len(pcm) + frame_bytes, frame_bytes)
        ]


def read_audio(path: Path) -> Samples:
    """Decode the file at `path`, in any common format, and return it as 16 kHz mono."""
    resampler = av.AudioResampler("flt", "mono", IN_RATE)
    frames, duration_s = [], 0.0
    with av.open(str(path)) as file:
        for frame in file.decode(audio=0):
            duration_s += frame.samples / frame.sample_rate  # a streamed file declares no duration
            if max(duration_s, (file.duration or 0) / av.time_base) > MAX_CLIP_DURATION_S:
                raise ValueError(f"it is longer than {MAX_CLIP_DURATION_S} s")
            frames += resampler.resample(frame)
    frames += resampler.resample(None)
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]).astype(np.float32)


def load_clips(directory: Path) -> list[Clip]:
    """Return a clip for each audio file under `directory`, or raise SetupError."""
    visible_paths = (p for p in sorted(directory.rglob("*")) if not p.name.startswith("."))
    paths = [path for path in visible_paths if path.suffix.lower() in AUDIO_SUFFIXES]
    if not 0 < len(paths) <= MAX_CLIP_COUNT:
        raise SetupError(
            f"{directory} must contain "
            f"1 to {MAX_CLIP_COUNT} audio files, and contains {len(paths)}."
        )
    clips = []
    for path in paths:
        try:
            samples = read_audio(path)
        except (av.FFmpegError, ValueError, IndexError) as error:
            raise SetupError(f"{path} cannot be used as audio: {error}") from error
        if np.abs(samples).max() < 0.001:
            raise SetupError(f"{path} is silent.")
        clips.append(Clip.from_samples(samples))
    return clips


def synthesize_clips() -> tuple[list[Clip], list[Clip]]:
    """Return clips of `QUESTIONS` and of `BACKCHANNELS`, from the local synthesizer."""
    from talkover.inference.piper import VoiceSynthesizer

    synthesizer = VoiceSynthesizer(str(models.get_voice_path(VOICE)), threads=1)
    synthesizer.config.noise_scale = synthesizer.config.noise_w_scale = 0  # deterministic output

    def synthesize_clip(text: str) -> Clip:
        chunks: list[Any] = []
        synthesizer.speak(Job(chunks.append), text)
        samples = to_samples(b"".join(pcm for pcm, _, _ in chunks))
        return Clip.from_samples(soxr.resample(samples, synthesizer.config.sample_rate, IN_RATE))

    return [*map(synthesize_clip, QUESTIONS)], [*map(synthesize_clip, BACKCHANNELS)]


def generate_noise_bursts(seed: int) -> list[Clip]:
    """Return three bursts of exponentially decaying white noise, determined by `seed`."""
    random = np.random.default_rng(seed)
    decays = (np.exp(-np.arange(IN_RATE // 2) / (IN_RATE * s)) for s in (0.03, 0.06, 0.12))
    return [
        Clip.from_samples((random.normal(0, 0.2, len(d)) * d).astype(np.float32)) for d in decays
    ]
