"""The supported languages, one TOML file each."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from talkover.errors import SetupError, report_key_errors
from talkover.text.language import Language, Phrases
from talkover.text.recording_requests import RecordingRequestGrammar


def list_language_codes() -> list[str]:
    """Return the code of each language file, sorted."""
    names = (file.name for file in files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


@cache
def load_language(code: str) -> Language:
    """Return the language with `code`, or raise `SetupError` if it has no file."""
    if code not in list_language_codes():
        raise SetupError(
            f"There is no language {code!r}. Choose one of: {', '.join(list_language_codes())}."
        )
    data = tomllib.loads(files(__name__).joinpath(f"{code}.toml").read_text("utf-8"))
    with report_key_errors(f"languages/{code}.toml"):
        fields: dict[str, Any] = {
            **{name: Phrases(text.split(",")) for name, text in data.pop("phrases").items()},
            **{name: frozenset(text.split()) for name, text in data.pop("words").items()},
            "script_commands": {
                name: Phrases(text.split(",")) for name, text in data.pop("script_commands").items()
            },
            "stop_recording": RecordingRequestGrammar(data.pop("stop_recording")),
        }
        return Language(code=code, **data, **fields)
