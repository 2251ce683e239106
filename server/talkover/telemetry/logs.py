"""Structured logging. A call's records have its ID, and no record has a transcript or a secret."""

import logging
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import structlog
from pydantic import SecretStr
from structlog.typing import EventDict, Processor

from talkover.runtime.context import get_request_context
from talkover.settings import Settings

REDACTED = "[redacted]"
MIN_SECRET_LENGTH = 12  # a shorter value may be an ordinary word, which redaction would reveal
CREDENTIAL_PATTERN = re.compile(
    r"""
      \b(?:inv|ek)_[\w-]{16,}              # an invitation or a client secret
    | \beyJ[\w.-]{32,}                     # a JWT
    | (?<=/sign-in/)[\w%-]+                # the token of a sign-in link
    | (?<=[Bb]earer[ .])[\w.~+/=-]{16,}
    | (?<=://)[^\s/]+(?=@)                 # the user and password of a URL
    | (?<=password=)[^\s&]+
    """,
    re.VERBOSE,
)


def configure_logging(settings: Settings) -> None:
    """Log to stderr in the format and at the level in `settings`, with its secrets redacted."""
    render: Processor = structlog.processors.JSONRenderer()
    if settings.log_format == "text":
        render = structlog.dev.ConsoleRenderer(colors=False, pad_event_to=0, sort_keys=False)
    handler = logging.StreamHandler()
    handler.formatter = structlog.stdlib.ProcessorFormatter(
        processor=render,
        foreign_pre_chain=[
            structlog.processors.TimeStamper("iso"),
            structlog.stdlib.add_log_level,
            _add_call_id,
            structlog.stdlib.ExtraAdder(),
            structlog.processors.format_exc_info,  # omits locals, which may contain transcripts
            partial(_redact_secrets, _get_secrets(settings)),
        ],
    )
    logging.basicConfig(handlers=[handler])
    logging.getLogger("talkover").setLevel(settings.log_level.upper())


def print_line(text: str, file: TextIO | None = None) -> None:
    """Print and flush `text`. Errors from a closed terminal or pipe are ignored."""
    with suppress(OSError):
        print(text, file=file, flush=True)


def discard_unwritable_output() -> None:
    """Redirect a standard stream that cannot be flushed, which would fail a fork or the exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with Path(os.devnull).open("wb") as null_device:
                os.dup2(null_device.fileno(), stream.fileno())


def _get_secrets(settings: Settings) -> list[str]:
    secrets = [value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)]
    return [secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH]


def _redact_secrets(
    secrets: Sequence[str], logger: object, level: str, record: EventDict
) -> EventDict:
    for key, value in record.items():
        if isinstance(value, str):
            for secret in secrets:
                value = value.replace(secret, REDACTED)
            record[key] = CREDENTIAL_PATTERN.sub(REDACTED, value)
    return record


def _add_call_id(logger: object, level: str, record: EventDict) -> EventDict:
    call_id = get_request_context().call_id
    return {**record, "call_id": call_id} if call_id else record
