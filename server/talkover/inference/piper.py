"""Streaming Piper TTS with word timestamps. Runs in a worker.

Most of the computation is in the vocoder, which turns frames into samples and depends only on
nearby frames. So the model is split before the vocoder, which then runs chunk by chunk.
"""

import json
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.utils import Extractor
from piper_tts import PiperConfig, PiperVoice
from piper_tts.patch_voice_with_alignment import add_alignment_output

from talkover.audio.frames import Samples, to_pcm
from talkover.inference.worker import Job
from talkover.text.sentences import ends_sentence

TARGET_RMS = 0.065
MIN_AUDIBLE_AMPLITUDE = 0.01
LEAD_IN_S = 0.005
SENTENCE_PAUSE_S, CLAUSE_PAUSE_S, WORD_PAUSE_S = 0.28, 0.14, 0.02
FIRST_CHUNK_FRAMES, CHUNK_FRAMES, CONTEXT_FRAMES = 32, 128, 12  # a frame is about 12 ms


class Model:
    """The Piper voices in `paths`, by voice ID, each on `threads` threads. `slots` is unused."""

    def __init__(self, paths: dict[str, str], slots: int, threads: int) -> None:
        self._synthesizers = {name: VoiceSynthesizer(path, threads) for name, path in paths.items()}

    def speak(self, job: Job, phrase: str, voice: str) -> None:
        """Emit to `job` the audio of `phrase` in the voice with the ID `voice`."""
        self._synthesizers[voice].speak(job, phrase)


class VoiceSynthesizer:
    """The Piper voice in the ONNX file `path`, on `threads` threads."""

    def __init__(self, path: str, threads: int) -> None:
        self._acoustic_model, self._vocoder = (
            _create_session(part, threads) for part in _split_model(path)
        )
        self.config = PiperConfig.from_dict(json.loads(Path(f"{path}.json").read_bytes()))
        self._voice = PiperVoice(self._acoustic_model, self.config)
        sample = np.concatenate([*self.vocode(self.encode_phrase("12345.")[0])])
        self._gain = TARGET_RMS / float(sample.std())

    def speak(self, job: Job, phrase: str) -> None:
        """Emit to `job` the audio of `phrase`, as `[pcm, sample_rate, word_starts_ms]` chunks.

        The model's silences vary, so the leading one is trimmed and the trailing one is replaced.
        """
        rate = self.config.sample_rate
        vocoder_inputs, gaps = self.encode_phrase(phrase)
        buffer, has_started = np.zeros(0, np.float32), False
        for chunk in self.vocode(vocoder_inputs):
            if job.cancelled:
                return
            buffer = np.concatenate([buffer, chunk * self._gain])
            if not len(audible := np.flatnonzero(np.abs(buffer) > MIN_AUDIBLE_AMPLITUDE)):
                continue
            first = 0 if has_started else max(0, int(audible[0] - LEAD_IN_S * rate))
            gaps_ms = [
                (share, max(0, sample_index - first) * 1000 // rate) for share, sample_index in gaps
            ]
            starts_ms = [] if has_started else _align_word_starts(phrase.split(), gaps_ms)
            job.emit([to_pcm(buffer[first : audible[-1] + 1]), rate, starts_ms])
            buffer, has_started = buffer[audible[-1] + 1 :], True
        pause_s = WORD_PAUSE_S if phrase[-1].isalnum() else CLAUSE_PAUSE_S
        pause_s = SENTENCE_PAUSE_S if ends_sentence(phrase) else pause_s
        job.emit([to_pcm(np.zeros(int(pause_s * rate), np.float32)), rate, []])

    def encode_phrase(self, phrase: str) -> tuple[list[Samples], list[tuple[float, int]]]:
        """Return the vocoder inputs of `phrase`, and its word gaps as (fraction, sample)."""
        config = self.config
        phonemes = [p for sentence in self._voice.phonemize(phrase) for p in [" ", *sentence]][1:]
        ids = self._voice.phonemes_to_ids(phonemes)
        scales = config.noise_scale, config.length_scale, config.noise_w_scale
        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array(scales, np.float32),
            **({"sid": np.array([config.default_speaker_id])} if config.num_speakers > 1 else {}),
        }
        frames, *vocoder_inputs = self._acoustic_model.run(None, inputs)
        ends = np.cumsum(frames) * config.hop_length
        spaces = np.flatnonzero(np.isin(ids, config.phoneme_id_map[" "]))
        spaces = spaces[:-1] if phonemes[-1:] == [" "] else spaces
        return vocoder_inputs, [(int(space) / len(ids), int(ends[space + 1])) for space in spaces]

    def vocode(
        self, vocoder_inputs: list[Samples], first_frames: int = FIRST_CHUNK_FRAMES
    ) -> Iterator[Samples]:
        """Yield the samples for `vocoder_inputs` in chunks, the first of `first_frames` frames."""
        frames, *speaker = vocoder_inputs
        names, hop = [input.name for input in self._vocoder.get_inputs()], self.config.hop_length
        start, end = 0, first_frames
        while start < frames.shape[2]:
            left_context = min(start, CONTEXT_FRAMES)
            window = frames[:, :, start - left_context : end + CONTEXT_FRAMES]
            (samples,) = self._vocoder.run(None, dict(zip(names, [window, *speaker], strict=True)))
            yield samples.ravel()[left_context * hop : (left_context + end - start) * hop]
            start, end = end, end + CHUNK_FRAMES


def _split_model(path: str) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    model = onnx.load(path)
    graph = model.graph
    durations = graph.output[1].name if len(graph.output) > 1 else add_alignment_output(model)
    boundary_tensors = [
        node.input[0]
        for weight in ("dec.conv_pre.weight", "dec.cond.weight")  # the frames, and the speaker
        for node in graph.node
        if weight in node.input
    ]
    graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in boundary_tensors
    )
    extract_model = Extractor(model).extract_model
    inputs = [input.name for input in graph.input]
    return extract_model(inputs, [durations, *boundary_tensors]), extract_model(
        boundary_tensors, [graph.output[0].name]
    )


def _create_session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _align_word_starts(words: list[str], gaps: list[tuple[float, int]]) -> list[int]:
    """Match written words to the gaps between spoken ones, given as (share of the phrase, ms).

    The counts differ when "$3.50" becomes five words, or "of the" one.
    """
    if len(gaps) == len(words) - 1:
        return [0, *(ms for _, ms in gaps)]
    if not gaps:
        return []
    sizes = [len(word) + 1 + 4 * sum(map(str.isdigit, word)) for word in words]
    shares = (size / sum(sizes) for size in accumulate(sizes[:-1]))
    return [0, *(min(gaps, key=lambda gap: abs(gap[0] - share))[1] for share in shares)]
