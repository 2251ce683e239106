"""Speech-to-text (STT), chat model (LLM) and text-to-speech (TTS) engines.

Every vendor class in `registry` is an attribute of this package. Its SDK is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # only for editors and type checkers
    from talkover.engines.cartesia import Cartesia as Cartesia
    from talkover.engines.claude import Bedrock as Bedrock
    from talkover.engines.claude import Claude as Claude
    from talkover.engines.deepgram import Deepgram as Deepgram
    from talkover.engines.elevenlabs import ElevenLabs as ElevenLabs
    from talkover.engines.openai import OpenAI as OpenAI
    from talkover.engines.openai import OpenAISpeech as OpenAISpeech
    from talkover.engines.openai import OpenAITranscription as OpenAITranscription


def __getattr__(name: str) -> Any:
    # `from talkover.engines import MODULE` also calls this, and must not import the registry.
    if name[:1].isupper() or name == "__all__":
        vendor_classes = import_module(f"{__name__}.registry").get_vendor_classes()
        if name == "__all__":
            return sorted(vendor_classes)
        if name in vendor_classes:
            return vendor_classes[name].import_class()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
