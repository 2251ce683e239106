"""An LLM's review of a transcript, made in chunks so that any length fits any context window.

The LLM selects lines by number and the code copies their text, so no quote is hallucinated.
"""

import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from talkover.analysis.quote_verification import QUOTE_MARK, has_only_verbatim_quotes
from talkover.chat.items import USER, Message
from talkover.chat.prompt import ChatMessage, Prompt
from talkover.text.sentences import ends_sentence

MAX_LINE_CHARS = 400  # a longer message is split into several lines
SMALL_CHUNK_CHARS, LARGE_CHUNK_CHARS = 1800, 6000
MAX_POINTS = 5
SYSTEM_PROMPT = (
    "You are a speaking coach. You review a conversation for the user. Write in {language}."
)
SELECTION_PROMPT = (
    "Give the numbers of three lines: the most important one, "
    "the user's best line, and the user's weakest line."
)
# Each is a request, and a response prefix that keeps a small model from copying the transcript.
SUMMARY_PROMPT = "Summarise this conversation in two sentences.", "The conversation is about"
KEY_MOMENT_PROMPT = (
    'Why does this line matter? "{}" Answer in one sentence.',
    "This line matters because",
)
STRENGTH_PROMPT = (
    'I said: "{}" What is good about that? Answer in one sentence.',
    "This works well because",
)
IMPROVEMENT_PROMPT = (
    'I said: "{}" What should I add? Answer in one sentence.',
    "You could make this stronger by",
)
FEEDBACK_PROMPT = "These are notes on how I spoke. Give me a paragraph of feedback.", "Overall, you"


class ReviewPoint(BaseModel):
    """A comment on one line of the transcript."""

    text: str
    speaker: str
    quote: str = Field(description="Verbatim from the transcript")
    message_id: int
    start_ms: int


class Review(BaseModel):
    """The fields of an analysis that the LLM writes."""

    summary: str = ""
    strengths: list[ReviewPoint] = []
    areas_to_improve: list[ReviewPoint] = []
    key_moments: list[ReviewPoint] = []
    feedback: str = ""


@dataclass(frozen=True)
class ReviewContext:
    """A review's access to the LLM, whose requests yield to live calls."""

    generate_text: Callable[[Prompt], Awaitable[str]]
    decide: Callable[[Sequence[ChatMessage], type[BaseModel]], Awaitable[Any]]
    """Returns structured output: an instance of the given model."""
    on_progress: Callable[[float], None]
    """Takes the completed fraction, from 0 to 1."""
    language_name: str
    is_small_model: bool


class Reviewer:
    """Reviews the transcript `messages` with the LLM of `context`."""

    def __init__(self, context: ReviewContext, messages: Sequence[Message]) -> None:
        self._context = context
        self._messages = messages
        self._transcript = " ".join(message.text for message in messages)

    async def create_review(self, topic: str) -> Review:
        """Return the review of a conversation on `topic`, by map-reduce over its chunks."""
        lines = [
            replace(message, text=text)
            for message in self._messages
            for text in textwrap.wrap(message.text, MAX_LINE_CHARS)
        ]
        chunk_chars = SMALL_CHUNK_CHARS if self._context.is_small_model else LARGE_CHUNK_CHARS
        chunks = list(_split_into_batches(lines, chunk_chars, lambda line: len(line.text) + 20))
        user_chunks = [chunk for chunk in chunks if any(m.speaker == USER for m in chunk)]
        sampled_chunks = _sample_evenly(user_chunks or chunks)
        review, summaries = Review(), []
        for index, chunk in enumerate(chunks):
            self._context.on_progress(index / (len(chunks) + 1))
            text = "\n".join(f"{n}. {m.speaker}: {m.text}" for n, m in enumerate(chunk, 1))
            summaries.append(await self._generate_paragraph(text, *SUMMARY_PROMPT, 70))
            if any(chunk is sampled for sampled in sampled_chunks):
                await self._add_points(review, chunk, text)
        self._context.on_progress(len(chunks) / (len(chunks) + 1))
        while len(summaries) > 1:
            summaries = [
                await self._generate_paragraph(" ".join(batch), *SUMMARY_PROMPT, 110)
                for batch in _split_into_batches(summaries, chunk_chars, len, min_count=2)
            ]
        review.summary = "".join(summaries)
        if points := [p.text for p in review.strengths[:3] + review.areas_to_improve[:3]]:
            notes = "\n".join([topic, review.summary, *points]).strip()
            review.feedback = await self._generate_paragraph(notes, *FEEDBACK_PROMPT, 140)
        return review

    async def _add_points(self, review: Review, chunk: Sequence[Message], chunk_text: str) -> None:
        numbers = range(1, len(chunk) + 1)
        user_numbers = [n for n in numbers if chunk[n - 1].speaker == USER]
        best_candidates = weakest_candidates = user_numbers
        if self._context.is_small_model:  # unconstrained, it selects "um, I guess" as the best line
            user_numbers.sort(key=lambda n: len(chunk[n - 1].text))
            middle = len(user_numbers) // 2
            best_candidates = user_numbers[middle:]
            weakest_candidates = user_numbers[: max(1, middle)]
        choices = {"most_important": numbers} | (
            {"best": best_candidates, "weakest": weakest_candidates} if user_numbers else {}
        )
        fields: Any = {name: (Literal[tuple(values)], ...) for name, values in choices.items()}
        schema = create_model("Lines", __config__=ConfigDict(extra="forbid"), **fields)
        prompt_messages = self._create_prompt_messages(f"{chunk_text}\n\n{SELECTION_PROMPT}")
        selection = await self._context.decide(prompt_messages, schema)
        categories = (
            (review.key_moments, KEY_MOMENT_PROMPT),
            (review.strengths, STRENGTH_PROMPT),
            (review.areas_to_improve, IMPROVEMENT_PROMPT),
        )
        for (_, number), (points, (request, prefix)) in zip(selection, categories, strict=False):
            line = chunk[number - 1]
            excerpt = "\n".join(
                f"{m.speaker}: {m.text}" for m in chunk[max(0, number - 2) : number]
            )
            generate = partial(
                self._generate_paragraph, excerpt, request.format(line.text), prefix, 50
            )
            # A comment is empty if each of its sentences had a hallucinated quote: retry once.
            if comment := await generate() or await generate():
                points.append(_create_point(comment, line))

    async def _generate_paragraph(
        self, source_text: str, request: str, prefix: str, max_tokens: int
    ) -> str:
        """Return the first paragraph's complete sentences, except those with a false quote."""
        prefix = prefix if self._context.language_name == "English" else ""
        prompt_messages = self._create_prompt_messages(f"{source_text}\n\n{request}")
        prompt = Prompt(prompt_messages, prefix=prefix, max_tokens=max_tokens)
        text = (prefix + await self._context.generate_text(prompt)).strip().partition("\n")[0]
        sentences, sentence = list[str](), ""
        for word in text.split():
            sentence += f"{word} "
            is_in_quote = len(QUOTE_MARK.findall(sentence)) % 2
            if ends_sentence(word) and not is_in_quote:
                sentences, sentence = [*sentences, sentence], ""
        return "".join(
            s for s in sentences or [sentence] if has_only_verbatim_quotes(s, self._transcript)
        ).strip()

    def _create_prompt_messages(self, request: str) -> list[ChatMessage]:
        system_prompt = SYSTEM_PROMPT.format(language=self._context.language_name)
        return [{"role": "system", "content": system_prompt}, {"role": "user", "content": request}]


def _create_point(text: str, line: Message) -> ReviewPoint:
    return ReviewPoint(
        text=text, speaker=line.speaker, quote=line.text, message_id=line.id, start_ms=line.start_ms
    )


def _split_into_batches[T](
    items: Sequence[T], max_size: int, get_size: Callable[[T], int], min_count: int = 1
) -> Iterator[list[T]]:
    batch: list[T] = []
    for item in items:
        if len(batch) >= min_count and sum(map(get_size, [*batch, item])) > max_size:
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def _sample_evenly[T](items: Sequence[T]) -> list[T]:
    count = min(len(items), MAX_POINTS)
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]
