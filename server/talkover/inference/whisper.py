"""Whisper on CTranslate2, made fast for short clips. Runs in a worker.

Whisper expects 30 s of audio, and encoding that takes most of its time. Given less, the decoder
lacks the trailing silence that makes it stop, and repeats itself. So we encode only the clip, and
append a subsampled copy of the encoder's output for the rest of a full window. If the text still
looks like a loop, the clip is decoded again with the full window.

Whisper also omits whole phrases, most often next to a pause or a change of voice. So the text of
a long turn is aligned with its audio, and a clip with uncovered speech is split and decoded again.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import ctranslate2
import numpy as np
from faster_whisper.feature_extractor import FeatureExtractor
from tokenizers import Tokenizer

from talkover.audio.frames import IN_RATE, Samples, to_samples
from talkover.inference.coverage import (
    Span,
    SpeechActivity,
    estimate_speech_ms,
    has_too_little_text,
)
from talkover.inference.worker import Job
from talkover.text.language import split_words

FULL_WINDOW_S = 30.0
MIN_WINDOW_S = 4.0
PADDING_S = 1.5
TAIL_STRIDE = 5
SAMPLES_PER_POSITION = IN_RATE // 50  # samples to one encoder output
MAX_TOKENS_PER_S = 9
# A sneeze may decode to a few words, but a sound name is then almost as likely as the first one.
MAX_NOISE_TOKENS, SOUND_LIKELIHOOD_THRESHOLD = 5, 0.2

MAX_SPLIT_DEPTH = 3
MIN_RECOVERED_MS = 360  # a smaller gain is a different spelling, decoded with less context
MIN_FORCED_SPEECH_MS = 500  # with this much detected speech, an empty transcript is decoded again

# Whisper names the sounds that are not speech, "(coughing)". If suppressed, it hallucinates.
# An unclosed bracket is a sound name only if at most two words follow it.
_SOUND_NAME = re.compile(
    r"\([^()]*\)|\[[^\[\]]*\]|\*[^*]*\*|♪[^♪]*♪|[(\[*♪]\S+(?: \S+)?\s*$|[(\[♪]|>>|^\s*- "
)


class Model:
    """The CTranslate2 model at `path` for `language`, with `slots` jobs of `threads` threads."""

    def __init__(self, path: str, slots: int, threads: int, language: str) -> None:
        self._model = ctranslate2.models.Whisper(
            path, compute_type="int8", inter_threads=slots, intra_threads=threads
        )
        self._tokenizer = Tokenizer.from_file(str(Path(path) / "tokenizer.json"))
        self._features = FeatureExtractor(feature_size=self._model.n_mels)
        task = [f"<|{language}|>", "<|transcribe|>"] if self._model.is_multilingual else []
        if not task and language != "en":
            raise ValueError(
                f"it supports only English. Name a multilingual model for {language!r}."
            )
        self._prompt = ["<|startoftranscript|>", *task, "<|notimestamps|>"]
        config = json.loads((Path(path) / "config.json").read_bytes())
        self._supports_alignment = bool(config.get("alignment_heads"))
        self._end_of_text = self._tokenizer.token_to_id("<|endoftext|>")
        vocabulary = self._tokenizer.get_vocab().items()  # Ġ is a leading space
        self._sound_name_start_ids = [
            id for token, id in vocabulary if re.match(r"Ġ?[(\[*]", token)
        ]
        noise = np.random.default_rng(0).normal(0, 0.1, IN_RATE).astype(np.float32)
        self._silent_window = self._encode(noise, FULL_WINDOW_S)
        self._decode(self._encode_short(noise), 1)
        SpeechActivity(noise)  # loads the VAD model

    def transcribe(
        self, job: Job, pcm: bytes, final: bool, names: list[str], verify: bool = False
    ) -> None:
        """Emit to `job` the text of `pcm`, biased toward the spelling of `names`.

        Without `verify`, a `final` is checked for omissions only if it has far too little text.
        """
        samples = to_samples(pcm)
        text, encoded = self._decode_clip(job, samples, final, names)
        if final and (verify or has_too_little_text(samples, text)):
            text = self._recover_omissions(job, samples, encoded, text, names, MAX_SPLIT_DEPTH)
        job.emit(text)

    def _decode_clip(
        self, job: Job, samples: Samples, final: bool, names: list[str]
    ) -> tuple[str, Samples]:
        """Return the text and the encoder's output."""
        encoded = self._encode_short(samples)
        text, hit_token_limit = (
            ("", False) if job.cancelled else self._decode(encoded, _get_duration_s(samples), names)
        )
        if hit_token_limit or _has_repetition(text):
            text = self.transcribe_full_window(samples) if final and not job.cancelled else ""
        return text, encoded

    def _recover_omissions(
        self,
        job: Job,
        samples: Samples,
        encoded: Samples,
        text: str,
        names: list[str],
        split_depth: int,
    ) -> str:
        """Return `text`, or a more complete one from splitting up to `split_depth` times."""
        if job.cancelled:
            return text
        activity = SpeechActivity(samples)
        if not text and activity.speech_ms >= MIN_FORCED_SPEECH_MS:
            text, hit_token_limit = self._decode(
                encoded, _get_duration_s(samples), names, force_words=True
            )
            text = "" if hit_token_limit or _has_repetition(text) else text
        if not split_depth:
            return text
        omission = activity.find_omission(self._align_words(encoded, len(samples), text))
        if omission is None or job.cancelled:
            return text
        parts = np.split(samples, [omission.split_ms * IN_RATE // 1000])
        results = [self._decode_clip(job, part, True, names) for part in parts]
        texts = [part_text for part_text, _ in results]
        # Drawn-out words look like short omissions: stop at the first split that adds nothing.
        if _has_more_words(texts, text) or not all(texts) or omission.is_long:
            texts = [
                self._recover_omissions(job, part, part_encoded, part_text, names, split_depth - 1)
                for part, (part_text, part_encoded) in zip(parts, results, strict=True)
            ]
        is_better = _has_more_words(texts, text) or _has_repetition(text)
        return " ".join(filter(None, texts)) if is_better else text

    def _align_words(self, encoded: Samples, sample_count: int, text: str) -> list[Span]:
        """Return one span per word of `text`, timed by the decoder's cross-attention."""
        if not (text and self._supports_alignment):
            return [Span(0, text)]
        encoding = self._tokenizer.encode(f" {text}", add_special_tokens=False)
        (result,) = self._model.align(
            ctranslate2.StorageView.from_array(np.ascontiguousarray(encoded)),
            [self._tokenizer.token_to_id(token) for token in self._prompt[:-1]],
            [encoding.ids],
            min(sample_count, int(FULL_WINDOW_S * IN_RATE)) // self._features.hop_length,
        )
        first_positions = dict(reversed(result.alignments))
        word_indexes = [i for i, token in enumerate(encoding.tokens) if token.startswith("Ġ")]
        return [
            Span(
                first_positions[start] * SAMPLES_PER_POSITION * 1000 // IN_RATE,
                self._tokenizer.decode(encoding.ids[start:end]),
            )
            for start, end in pairwise([*word_indexes, len(encoding.ids)])
        ]

    def transcribe_full_window(self, samples: Samples) -> str:
        """Return the text of `samples`, decoded with the standard 30 s window."""
        text, hit_token_limit = self._decode(
            self._encode(samples, FULL_WINDOW_S), _get_duration_s(samples)
        )
        return "" if hit_token_limit and len(set(split_words(text))) <= 2 else text

    def _encode_short(self, samples: Samples) -> Samples:
        window_s = min(max(MIN_WINDOW_S, _get_duration_s(samples) + PADDING_S), FULL_WINDOW_S)
        clip = self._encode(samples, window_s)
        tail = self._silent_window[:, clip.shape[1] :][:, ::-TAIL_STRIDE]
        return np.concatenate([clip, tail], axis=1)

    def _encode(self, samples: Samples, window_s: float) -> Samples:
        length = int(window_s * IN_RATE) // SAMPLES_PER_POSITION * SAMPLES_PER_POSITION
        padded = np.pad(samples, (0, max(0, length - len(samples))))[:length]
        features = np.ascontiguousarray(self._features(padded, padding=0)[None])
        return np.array(self._model.encode(ctranslate2.StorageView.from_array(features)))

    def _decode(
        self,
        encoded: Samples,
        duration_s: float,
        names: Sequence[str] = (),
        force_words: bool = False,
    ) -> tuple[str, bool]:
        """Return the text, and whether it has more tokens than can be spoken in `duration_s`.

        `force_words` suppresses sound names, which Whisper also gives to unclear speech.
        """
        token_limit = min(12 + int(duration_s * MAX_TOKENS_PER_S), 220)
        # Names that occur in the previous-text prompt are spelled correctly.
        previous_text = self._tokenizer.encode(
            f" I am talking with {', '.join(names)}.", add_special_tokens=False
        )
        hint = ["<|startofprev|>", *previous_text.tokens] if names else []
        (result,) = self._model.generate(
            ctranslate2.StorageView.from_array(np.ascontiguousarray(encoded)),
            [hint + self._prompt],
            beam_size=1,
            max_length=min(
                2 * token_limit + len(hint), 448
            ),  # CTranslate2 generates up to half of this
            suppress_tokens=self._sound_name_start_ids if force_words else [],
            return_logits_vocab=True,
        )
        tokens = result.sequences_ids[0]
        if not force_words and 0 < len(tokens) <= MAX_NOISE_TOKENS:
            logits = np.array(result.logits[0][0]).ravel()
            if (
                np.exp(logits[self._sound_name_start_ids] - logits.max()).sum()
                > SOUND_LIKELIHOOD_THRESHOLD
            ):
                return "", False
        text = self._tokenizer.decode([token for token in tokens if token < self._end_of_text])
        return remove_sound_names(text), len(tokens) >= token_limit


def remove_sound_names(text: str) -> str:
    """Return `text` without annotations of non-speech sounds, such as "(coughing)"."""
    return " ".join(_SOUND_NAME.sub(" ", text).split())


def _get_duration_s(samples: Samples) -> float:
    return len(samples) / IN_RATE


def _has_more_words(part_texts: Sequence[str], whole_text: str) -> bool:
    gain_ms = estimate_speech_ms(" ".join(part_texts)) - estimate_speech_ms(whole_text)
    return gain_ms >= MIN_RECOVERED_MS


def _has_repetition(text: str) -> bool:
    """Whether all of `text`, or three or more words, repeat. People do repeat one or two words."""
    words = " ".join(split_words(text)) + " "
    return re.search(r"(?<!\S)((?:\S+ ){3,40}?)\1|^((?:\S+ ){1,2})\2+$", words) is not None
