"""The engine registry: from `KIND[:MODEL]` names in the settings to engines.

Only this module chooses implementations. The built-in registrations are at its end.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talkover import languages
from talkover.engines.failover import Engines, LLMChain, STTChain, TTSChain
from talkover.engines.local import LocalLLM, LocalSTT, LocalTTS
from talkover.engines.protocols import Engine
from talkover.engines.scripted import ScriptedLLM, ScriptedSTT, ScriptedTTS
from talkover.errors import SetupError, import_extra
from talkover.inference import models
from talkover.inference.process import WorkerProcess
from talkover.settings import Settings

ROLES = ("stt", "llm", "tts")
LOCAL_CONTEXT_SIZE = 1536  # tokens
LLM_SLOT_COUNT = 6  # KV caches; a panel takes four
# So that a final transcript never waits for a partial one, nor a new reply for a cancelled one.
SPEECH_SLOT_COUNT = 2


@dataclass(frozen=True)
class EngineSpec:
    """The argument of an engine factory."""

    role: str
    model: str
    """The MODEL of `KIND:MODEL`, or an empty string."""
    options: Mapping[str, Any]
    """Those of `model`, `timeout_s`, `url`, `key`, `context` (LLM) and `voice` (TTS) that are set
    for this engine, as keyword arguments for a vendor's class."""
    settings: Settings
    allows_download: bool


type EngineFactory = Callable[[EngineSpec], Engine]

_factories: dict[str, dict[str, EngineFactory]] = {role: {} for role in ROLES}


def register_engine(role: str, kind: str, factory: EngineFactory) -> Callable[[], object]:
    """Make the setting `role` accept `kind[:MODEL]`, and create such engines with `factory`.

    Return a function that removes the registration.
    """
    if role not in ROLES:
        raise ValueError(f"role must be one of {', '.join(ROLES)}, not {role!r}.")
    if not re.fullmatch(r"[a-z0-9_-]+", kind):
        raise ValueError(f"kind must consist of a-z, 0-9, '_' and '-', not {kind!r}.")
    if kind in _factories[role]:
        raise ValueError(f"The {role} kind {kind!r} is already registered.")
    _factories[role][kind] = factory
    return lambda: _factories[role].pop(kind, None)


@dataclass(frozen=True)
class VendorClass:
    """A factory that imports its class, and so the vendor's SDK, on first use.

    `module` names both a module of this package and the extra that installs the SDK.
    """

    module: str
    class_name: str

    def import_class(self) -> Callable[..., Engine]:
        """Return the class, or raise `SetupError` if its SDK is not installed."""
        module = import_extra(self.module, f"{__package__}.{self.module}")
        engine_class: Callable[..., Engine] = getattr(module, self.class_name)
        return engine_class

    def __call__(self, spec: EngineSpec) -> Engine:
        """Return an instance of the class, constructed with the options of `spec`."""
        return self.import_class()(**spec.options)


def get_vendor_classes() -> dict[str, VendorClass]:
    """Return the registered vendor classes by class name, without importing them."""
    factories = (factory for by_kind in _factories.values() for factory in by_kind.values())
    return {each.class_name: each for each in factories if isinstance(each, VendorClass)}


def create_engines(settings: Settings, overrides: Mapping[str, Sequence[Any]] = {}) -> Engines:
    """Return the engines that `settings` names, except for the roles that `overrides` supplies.

    Local models are downloaded and converted if necessary.
    """
    languages.load_language(settings.language)
    keys = [
        (role, name)
        for role in ROLES
        if role not in overrides
        for name in get_engine_names(settings, role)
    ]
    # Local engines last: a missing API key should not be reported only after a long download.
    creation_order = sorted(keys, key=lambda key: parse_engine_name(key[1])[0] == "local")
    engines = {key: create_engine(settings, *key) for key in creation_order}
    stt, llm, tts = (
        overrides.get(role, [engines[key] for key in keys if key[0] == role]) for role in ROLES
    )
    return Engines(STTChain(stt), LLMChain(llm), TTSChain(tts))


def get_engine_names(settings: Settings, role: str) -> list[str]:
    """Return the distinct `KIND[:MODEL]` names that `settings` has for `role`, primary first."""
    names = [name.strip() for name in (getattr(settings, role) or settings.engines).split(",")]
    kinds = {parse_engine_name(name)[0] for name in names}
    if getattr(settings, f"{role}_url") and kinds == {"local"}:
        raise SetupError(f"--{role}-url needs --{role} openai:MODEL, to name the model to request.")
    return list(dict.fromkeys(names))


def parse_engine_name(name: str) -> tuple[str, str]:
    """Split `name` into its lowercase kind and its model, which may be empty."""
    kind, _, model = name.partition(":")
    return kind.lower(), model


def create_engine(settings: Settings, role: str, name: str, fetch: bool = True) -> Any:
    """Return the engine `name` for `role`, configured by `settings` and not yet started.

    If `fetch` is false, a local model that is not downloaded raises `SetupError`.
    """
    kind, model = parse_engine_name(name)
    if not (factory := _factories[role].get(kind)):
        kinds = ", ".join(_factories[role])
        raise SetupError(f"--{role} {name} is unknown. Use one of {kinds}, optionally with :MODEL.")
    return factory(EngineSpec(role, model, _get_options(settings, role, name), settings, fetch))


def _get_options(settings: Settings, role: str, name: str) -> dict[str, Any]:
    kind, model = parse_engine_name(name)
    names = get_engine_names(settings, role)
    options: dict[str, Any] = {"model": model, "timeout_s": settings.engine_timeout_s}
    # In a chain, the URL and its key are for the compatible server, or else for the first vendor.
    kinds = [parse_engine_name(each)[0] for each in names]
    first_vendor = next((each for each in kinds if each not in ("local", "scripted")), None)
    if kind == ("openai" if "openai" in kinds else first_vendor):
        url, key = getattr(settings, f"{role}_url"), getattr(settings, f"{role}_key")
        options |= {"url": url and str(url).rstrip("/"), "key": key and key.get_secret_value()}
    if role == "llm":
        options["context"] = settings.llm_context
    if role == "tts" and name == names[0]:
        options["voice"] = settings.voice
    return {option: value for option, value in options.items() if value}


def _create_local_stt(spec: EngineSpec) -> LocalSTT:
    machine, language = models.Machine.detect(), languages.load_language(spec.settings.language)
    model = spec.model or machine.get_default_whisper_model(language.code)
    path = models.get_whisper_path(model, spec.allows_download)
    options = {
        "path": str(path),
        "threads": machine.get_thread_count(0.4),
        "language": language.code,
    }
    return LocalSTT(_create_worker(Path(model).name, "whisper", SPEECH_SLOT_COUNT, options))


def _create_local_llm(spec: EngineSpec) -> LocalLLM:
    machine, context_size = models.Machine.detect(), spec.settings.llm_context or LOCAL_CONTEXT_SIZE
    model = spec.model or machine.get_default_chat_model()
    path = models.get_chat_model_path(model, spec.allows_download)
    options = {"path": str(path), "threads": machine.get_thread_count(0.6), "context": context_size}
    worker = _create_worker(Path(model).name, "llama", LLM_SLOT_COUNT, options)
    return LocalLLM(worker, context_size, model_byte_count=path.stat().st_size)


def _create_local_tts(spec: EngineSpec) -> LocalTTS:
    settings = spec.settings
    is_primary = parse_engine_name(get_engine_names(settings, "tts")[0])[0] == "local"
    default_voice = spec.model or (settings.voice if is_primary else None)
    voices = [default_voice] if default_voice else []
    if not (default_voice and Path(default_voice).expanduser().exists()):
        voices += languages.load_language(settings.language).voices
    paths = {
        Path(each).stem: str(models.get_voice_path(each, spec.allows_download)) for each in voices
    }
    options = {"paths": paths, "threads": models.Machine.detect().get_thread_count(0.3)}
    worker = _create_worker(next(iter(paths)), "piper", SPEECH_SLOT_COUNT, options)
    return LocalTTS(worker, list(paths))


def _create_worker(
    model: str, module: str, slot_count: int, options: Mapping[str, Any]
) -> WorkerProcess:
    return WorkerProcess(f"local:{model}", f"talkover.inference.{module}", slot_count, options)


def _create_scripted_engine(spec: EngineSpec) -> Engine:
    if spec.model:
        raise SetupError(f"--{spec.role} scripted:{spec.model} is unknown. Omit the model.")
    classes: dict[str, type[Engine]] = {"stt": ScriptedSTT, "llm": ScriptedLLM, "tts": ScriptedTTS}
    return classes[spec.role]()


register_engine("stt", "local", _create_local_stt)
register_engine("stt", "deepgram", VendorClass("deepgram", "Deepgram"))
register_engine("stt", "openai", VendorClass("openai", "OpenAITranscription"))
register_engine("stt", "scripted", _create_scripted_engine)

register_engine("llm", "local", _create_local_llm)
register_engine("llm", "openai", VendorClass("openai", "OpenAI"))
register_engine("llm", "claude", VendorClass("claude", "Claude"))
register_engine("llm", "anthropic", VendorClass("claude", "Claude"))
register_engine("llm", "bedrock", VendorClass("claude", "Bedrock"))
register_engine("llm", "scripted", _create_scripted_engine)

register_engine("tts", "local", _create_local_tts)
register_engine("tts", "cartesia", VendorClass("cartesia", "Cartesia"))
register_engine("tts", "elevenlabs", VendorClass("elevenlabs", "ElevenLabs"))
register_engine("tts", "openai", VendorClass("openai", "OpenAISpeech"))
register_engine("tts", "scripted", _create_scripted_engine)
