"""Errors whose messages are shown to users. Each message names the cause and the remedy."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from pydantic import ValidationError


class SetupError(Exception):
    """The server cannot start as configured."""


class EngineError(Exception):
    """An engine failed during a call. The caller is notified, and the call continues."""


class InvalidInputError(Exception):
    """User-supplied input is invalid."""


class ToolError(Exception):
    """Raised by a tool to pass its message to the model. Other exceptions are only logged."""


class RequestError(Exception):
    """A request failed with the HTTP `status`, the machine-readable `code` and `message`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def import_extra(extra: str, module: str) -> Any:
    """Import and return `module`, or raise a `SetupError` that names the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", f"talkover[{extra}]"])
        raise SetupError(f"This needs the `{extra}` extra: {command}") from error


@contextmanager
def report_key_errors(file_name: str) -> Iterator[None]:
    """Raise `SetupError` if the block finds a missing or unknown key in the file `file_name`."""
    try:
        yield
    except (KeyError, TypeError) as error:
        message = f"{file_name} has a missing or unknown key: {error}. Compare it with en.toml."
        raise SetupError(message) from error


def format_validation_error(error: ValidationError) -> str:
    """Return the first three failures of `error`, each with its field path."""
    details = (
        ": ".join(filter(None, [".".join(map(str, detail["loc"]))[:80], detail["msg"][:240]]))
        for detail in error.errors()[:3]
    )
    return "; ".join(details)
