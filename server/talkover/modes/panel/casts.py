"""The built-in casts, from `casts.toml`."""

import tomllib
from functools import cache
from importlib.resources import files

from pydantic import BaseModel

from talkover.modes.panel.characters import Character


class Cast(BaseModel):
    """A built-in panel: its `title`, its `topic` and its `characters`."""

    title: str
    topic: str
    characters: list[Character]


@cache
def load_default_casts() -> list[Cast]:
    """Return the built-in casts. The list is cached and shared."""
    text = files(__package__).joinpath("casts.toml").read_text("utf-8")
    return [Cast.model_validate(cast) for cast in tomllib.loads(text)["casts"]]


def load_default_characters() -> list[Character]:
    """Return the characters of all the built-in casts."""
    return [character for cast in load_default_casts() for character in cast.characters]
