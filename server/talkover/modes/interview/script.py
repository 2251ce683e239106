"""The schema of an interview script: its questions and their limits."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_QUESTIONS = 100
DEFAULT_SCRIPT_ID = "onboarding"

FollowUpCount = Annotated[int, Field(ge=0, le=5)]
ThinkingSeconds = Annotated[float, Field(ge=2, le=600)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            return {name: value for name, value in fields.items() if value is not None}
        return fields


class Question(_StrictModel):
    """One question of a script, with optional overrides of the script's limits."""

    text: str = Field(min_length=1, max_length=1000)
    goal: str = Field(default="", max_length=1000, description="What it is meant to learn")
    requirement: str = Field(default="", max_length=1000, description="Quoted from a job posting")
    max_follow_ups: FollowUpCount | None = Field(
        default=None, description="By default, the script's"
    )
    thinking_seconds: ThinkingSeconds | None = Field(
        default=None, description="By default, the script's"
    )

    @field_validator("text")
    @classmethod
    def _validate_text(cls, text: str) -> str:
        if not any(map(str.isalnum, text)):
            raise ValueError("a question needs words")
        return " ".join(text.split())


class Script(_StrictModel):
    """The `questions` of an interview, with its intro, outro and default limits."""

    id: str = Field(default="", description="Given by the server")
    title: str = Field(min_length=1, max_length=200)
    consent: str = Field(default="", max_length=4000, description="Added to the consent notice")
    intro: str = Field(default="", max_length=1000, description="Said before the first question")
    outro: str = Field(default="", max_length=1000, description="Said after the last")
    max_follow_ups: FollowUpCount = Field(default=1, description="For each question")
    thinking_seconds: ThinkingSeconds = Field(default=15, description="Silence before a prompt")
    questions: list[Question] = Field(min_length=1, max_length=MAX_QUESTIONS)

    @field_validator("questions", mode="before")
    @classmethod
    def _expand_string_questions(cls, questions: Any) -> Any:
        if isinstance(questions, list):
            return [{"text": item} if isinstance(item, str) else item for item in questions]
        return questions

    def get_max_follow_ups(self, question: Question) -> int:
        """Return the follow-up limit of `question`, which defaults to the script's."""
        return self.max_follow_ups if question.max_follow_ups is None else question.max_follow_ups

    def get_thinking_ms(self, question: Question) -> int:
        """Return the silence timeout of `question`, which defaults to the script's."""
        return round(1000 * (question.thinking_seconds or self.thinking_seconds))
