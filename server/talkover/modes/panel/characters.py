"""The schema of a panel's characters."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from talkover.chat.items import TOOL, USER

BUILT_IN_AVATARS = "amber", "slate", "coral", "moss", "plum", "sky", "sand", "rose"
MAX_PANEL_SIZE = 3


class Traits(BaseModel):
    """The editable fields of a character."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    name: Annotated[str, StringConstraints(min_length=1, max_length=40)]
    role: Annotated[str, StringConstraints(max_length=80)] = ""
    persona: Annotated[str, StringConstraints(max_length=1000)] = ""
    voice: str | None = Field(None, max_length=200, description="An id from /api/voices")
    avatar: str | None = Field(None, max_length=64, description="A built-in face, or an upload")

    @field_validator("name", "role")
    @classmethod
    def _collapse_whitespace(cls, text: str) -> str:
        return " ".join(text.split())

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if name.lower() in (USER, TOOL, "you") or not any(map(str.isalnum, name)):
            raise ValueError("choose a name that a caller can say, other than user, you or tool")
        return name


class Character(Traits):
    """A stored character: its traits and its `id`."""

    id: str
