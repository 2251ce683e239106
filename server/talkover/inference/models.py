"""Resolves model names to paths. Downloads and conversions are cached."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock
from platformdirs import user_cache_path

from talkover.errors import SetupError

WHISPER_FILES = ["*.json", "model*.safetensors", "model.bin", "vocabulary.*"]
CHAT_FILES = ["*.json", "model*.safetensors", "*[qQ]4_0.gguf"]
PIPER_VOICES = "rhasspy/piper-voices"


@dataclass(frozen=True)
class Machine:
    """This machine's physical cores and memory, which determine the default models."""

    cores: int
    memory_gib: float

    @classmethod
    def detect(cls) -> Self:
        """Return the current machine, counting only the cores that this process may use."""
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        return cls(cores, psutil.virtual_memory().total / 2**30)

    @property
    def meets_large_model_requirements(self) -> bool:
        """Whether the larger default models are fast enough and fit in memory."""
        return self.cores >= 8 and self.memory_gib >= 12

    def get_thread_count(self, share: float) -> int:
        """Return the thread count for a model that gets the fraction `share` of the free cores.

        With more threads than free cores, contention makes inference ten times slower.
        """
        return max(1, min(8, int((self.cores - 1) * share)))

    def get_default_whisper_model(self, language: str) -> str:
        """Return the repository of the default Whisper model for the code `language`."""
        size = "small" if self.meets_large_model_requirements else "base"
        return f"openai/whisper-{size}{'.en' if language == 'en' else ''}"

    def get_default_chat_model(self) -> str:
        """Return the repository of the default chat model."""
        size = "1.7B" if self.meets_large_model_requirements else "360M"
        return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def get_whisper_path(name: str, fetch: bool = True) -> Path:
    """Return the CTranslate2 directory for `name`: a size, a hub repository or a directory.

    If `fetch` is false, a model that is not downloaded raises `SetupError`.
    """
    if not _resolve_local_path(name) and "/" not in name:
        name = f"openai/whisper-{name.removeprefix('whisper-')}"

    def prepare(output_directory: Path) -> Path:
        source = _resolve_local_path(name) or _download_snapshot(name, WHISPER_FILES)
        if (source / "model.bin").exists():
            return source
        return _convert_model("convert_whisper", name, source, output_directory)

    return _prepare_cached(name, fetch, prepare)


def get_chat_model_path(name: str, fetch: bool = True) -> Path:
    """Return the GGUF file for `name`: a file, a directory, OWNER/REPO or OWNER/REPO/FILE.gguf.

    If `fetch` is false, a model that is not downloaded raises `SetupError`.
    """

    def prepare(output_directory: Path) -> Path:
        if not (source := _resolve_local_path(name)):
            owner, repository, file = [*name.split("/", 2), "", ""][:3]
            source = (
                _download_snapshot(f"{owner}/{repository}", [file] if file else CHAT_FILES) / file
            )
        gguf_files = [source] if source.is_file() else sorted(source.glob("*.gguf"))
        if len(gguf_files) > 1:
            raise SetupError(
                f"{name} contains several GGUF files. Name one: {name}/{gguf_files[0].name}"
            )
        return (
            gguf_files[0]
            if gguf_files
            else _convert_model("convert_llama", name, source, output_directory) / "model.gguf"
        )

    return _prepare_cached(name, fetch, prepare)


def get_voice_path(name: str, fetch: bool = True) -> Path:
    """Return the ONNX file for `name`: a Piper voice's name, file or directory.

    If `fetch` is false, a voice that is not downloaded raises `SetupError`.
    """
    if source := _resolve_local_path(name):
        files = [source] if source.is_file() else list(source.glob("*.onnx"))
        if len(files) != 1:
            raise SetupError(f"{name} must contain one .onnx voice, and contains {len(files)}.")
        return files[0]
    if not (parts := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", name)):
        raise SetupError(f"{name!r} is neither a file nor a Piper voice like en_US-john-medium.")
    locale, language, speaker, quality = parts.groups()
    file = f"{language}/{locale}/{speaker}/{quality}/{name}.onnx"
    return _prepare_cached(
        name, fetch, lambda _: _download_snapshot(PIPER_VOICES, [file, f"{file}.json"]) / file
    )


def _resolve_local_path(name: str) -> Path | None:
    path = Path(name).expanduser()
    if not path.exists() and name.startswith(("/", ".", "~")):
        raise SetupError(f"There is no model at {path}.")
    return path.resolve() if path.exists() else None


def _prepare_cached(name: str, fetch: bool, prepare: Callable[[Path], Path]) -> Path:
    """Cache the result of `prepare`. The marker is written last, so interrupted work is redone."""
    cache_key = name
    if source := _resolve_local_path(name):
        cache_key = f"{source} {max(p.stat().st_mtime for p in [source, *source.glob('*')])}"
    digest = hashlib.sha256(cache_key.encode()).hexdigest()[:12]
    output_directory = (
        user_cache_path("talkover", ensure_exists=True) / f"{Path(name).name}-{digest}"
    )
    marker_path = Path(f"{output_directory}.ready")
    with FileLock(f"{output_directory}.lock"):
        if (
            marker_path.exists()
            and (cached_path := marker_path.read_text("utf-8"))
            and Path(cached_path).exists()
        ):
            return Path(cached_path)
        if not fetch and not source:
            raise SetupError(f"{name} is not downloaded. Run `talkover models pull`.")
        if not (model := prepare(output_directory)).exists():
            raise SetupError(f"The hub has no {name}. Check the name.")
        temporary_path = Path(f"{output_directory}.draft")
        temporary_path.write_text(str(model), "utf-8")
        temporary_path.replace(marker_path)
    return model


def _download_snapshot(repository: str, patterns: list[str]) -> Path:
    import huggingface_hub

    print(f"Downloading {repository}", file=sys.stderr)
    try:
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # the hub's client does not wrap its HTTP library's errors
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(
            f"{repository} could not be downloaded from the Hugging Face hub. Check the name and "
            f"the network, then run this again, or name a local directory.\n({cause})"
        ) from error


def _convert_model(converter: str, name: str, source: Path, output_directory: Path) -> Path:
    if not any(source.glob("*.safetensors")):
        raise SetupError(f"{name} contains no model that talkover can load. See docs/engines.md.")
    print(f"Preparing {name} (once)", file=sys.stderr)
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    try:
        import_module(f"{__package__}.{converter}").convert(source, output_directory)
    except (KeyError, OSError, ValueError) as error:
        raise SetupError(f"{name} could not be prepared for this engine: {error!r}") from error
    return output_directory
