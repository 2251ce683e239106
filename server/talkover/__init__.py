"""A self-hosted, real-time voice-agent server that you can talk over."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries read their switches when first imported, and report home unless told not to.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from talkover.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that a model's worker does not import the server."""
    if name[0].isupper() or name in ("serve", "create_app"):
        return getattr(import_module("talkover.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
