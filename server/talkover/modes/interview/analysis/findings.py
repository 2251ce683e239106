"""The findings of one interview, computed from its decisions and answers without a model."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from talkover.chat.items import Message
from talkover.modes.interview.analysis.quotes import Quote, extract_quotes
from talkover.modes.interview.analysis.themes import TermExtractor, ThemeIndex
from talkover.modes.interview.localization import Locale
from talkover.modes.interview.progress import QuestionState, Status, get_progress
from talkover.modes.interview.script import Script
from talkover.text.sentences import ends_sentence

MAX_KEY_POINTS = 3
MAX_QUOTES = 3  # for a question or a requirement
MIN_DETAILED_ANSWER_WORDS = 40
MIN_ANSWER_STEMS = 3  # with fewer after a follow-up, an answer is reported as a gap
GAP_EXPLANATIONS = {
    "skipped": "It was skipped.",
    "unanswered": "No answer came.",
    "unclear": "The audio was unclear twice.",
    "not_reached": "The interview did not get this far.",
    "answered": "The answer stayed short or vague.",
}


class Answered(BaseModel):
    """The result of one question: its status, follow-ups, key points and quotes."""

    number: int
    text: str
    goal: str
    status: Status
    follow_ups: list[str]
    key_points: list[str]
    quotes: list[Quote]


class Theme(BaseModel):
    """A recurring topic, with quotes as its `evidence`."""

    name: str
    evidence: list[Quote]


class Gap(BaseModel):
    """A question without a usable answer, and the explanation in `why`."""

    number: int
    text: str
    status: Status
    why: str


class Feedback(BaseModel):
    """The assessment of the answers about one `requirement` of a job posting."""

    requirement: str
    questions: list[int]
    evidence: Literal["strong", "partial", "weak", "none"] = Field(
        description="How many parts of a good answer were there, and not whether it was right"
    )
    feedback: str
    quotes: list[Quote]


class Coverage(BaseModel):
    """The number of `questions` in the script, and how many were `asked` and `answered`."""

    questions: int
    asked: int
    answered: int
    finished: bool


class Findings(BaseModel):
    """The analysis of one interview."""

    coverage: Coverage
    questions: list[Answered]
    themes: list[Theme]
    unanswered: list[Gap] = Field(description="Unanswered, skipped, unclear or thin")
    requirements: list[Feedback] = Field(description="Of a mock interview")

    @property
    def summary(self) -> str:
        """The `coverage` in one or two sentences."""
        coverage = self.coverage
        suffix = "" if coverage.finished else " The interview is not finished."
        return f"{coverage.answered} of {coverage.questions} questions were answered.{suffix}"


def compute_findings(script: Script, messages: Sequence[Message], locale: Locale) -> Findings:
    """Return the findings in `messages`, an interview on `script` in the language of `locale`."""
    progress, extractor = get_progress(script, messages, locale.is_answer), TermExtractor(locale)
    exchanges = progress.exchanges
    theme_index = ThemeIndex[Quote](extractor)
    for exchange in exchanges:
        for quote in (quote for answer in exchange.answers for quote in extract_quotes(answer)):
            theme_index.add_text(exchange.number, quote.text, quote)
    requirements = dict.fromkeys(
        e.question.requirement for e in exchanges if e.question.requirement
    )
    return Findings(
        coverage=Coverage(
            questions=len(exchanges),
            asked=sum(e.status != "not_reached" for e in exchanges),
            answered=sum(e.status == "answered" for e in exchanges),
            finished=progress.is_finished,
        ),
        questions=[_summarize_exchange(exchange, extractor) for exchange in exchanges],
        themes=[
            Theme(name=theme.name, evidence=list(theme.evidence.values()))
            for theme in theme_index.find_themes()
        ],
        unanswered=[
            Gap(
                number=e.number,
                text=e.question.text,
                status=e.status,
                why=GAP_EXPLANATIONS[e.status],
            )
            for e in exchanges
            if not e.answers
            or (e.follow_ups and len(extractor.get_stems(e.text)) < MIN_ANSWER_STEMS)
        ],
        requirements=[
            _build_feedback(
                [e for e in exchanges if e.question.requirement == requirement], extractor, locale
            )
            for requirement in requirements
        ],
    )


def _summarize_exchange(exchange: QuestionState, extractor: TermExtractor) -> Answered:
    sentences = [
        sentence for answer in exchange.answers for sentence in _split_sentences(answer.text)
    ]
    return Answered(
        number=exchange.number,
        text=exchange.question.text,
        goal=exchange.question.goal,
        status=exchange.status,
        follow_ups=[decision.asks for decision in exchange.follow_ups],
        key_points=[
            sentences[i] for i in _select_informative_indexes(sentences, extractor, MAX_KEY_POINTS)
        ],
        quotes=_select_quotes([exchange], extractor),
    )


def _build_feedback(
    exchanges: Sequence[QuestionState], extractor: TermExtractor, locale: Locale
) -> Feedback:
    requirement, text = exchanges[0].question.requirement, " ".join(e.text for e in exchanges)
    criteria = (
        (
            len(text.split()) >= MIN_DETAILED_ANSWER_WORDS,
            "went into detail",
            "Say more: set the scene, and then go step by step.",
        ),
        (
            bool(extractor.get_stems(text) & extractor.get_stems(requirement)),
            "spoke to the requirement",
            "Tie your example to the requirement, in the posting's own terms.",
        ),
        (
            locale.first_person_phrases.search(text),
            "named your own part",
            "Say what you did yourself.",
        ),
        (
            locale.outcome_phrases.search(text),
            "gave the result",
            "End with the result, and a number if you can.",
        ),
    )
    strengths = [praise for is_met, praise, _ in criteria if is_met]
    advice = [advice for is_met, _, advice in criteria if not is_met]
    praise = [f"You {re.sub(r', (?=[^,]*$)', ' and ', ', '.join(strengths))}."] if strengths else []
    evidence: Literal["strong", "partial", "weak", "none"] = (
        "strong" if not advice else "partial" if len(strengths) >= 2 else "weak"
    )
    if not text.strip():
        evidence, praise, advice = (
            "none",
            [GAP_EXPLANATIONS[exchanges[0].status]],
            ["Prepare one example."],
        )
    return Feedback(
        requirement=requirement,
        questions=[exchange.number for exchange in exchanges],
        evidence=evidence,
        feedback=" ".join(praise + advice),
        quotes=_select_quotes(exchanges, extractor),
    )


def _select_quotes(exchanges: Sequence[QuestionState], extractor: TermExtractor) -> list[Quote]:
    quotes = [quote for e in exchanges for answer in e.answers for quote in extract_quotes(answer)]
    return [
        quotes[i]
        for i in _select_informative_indexes([q.text for q in quotes], extractor, MAX_QUOTES)
    ]


def _select_informative_indexes(
    texts: Sequence[str], extractor: TermExtractor, max_count: int
) -> list[int]:
    """Return the sorted indexes of up to `max_count` `texts` that each add the most new stems."""
    stems, selected = [extractor.get_stems(text) for text in texts], list[int]()
    while texts and len(selected) < max_count:
        best_index = max(range(len(texts)), key=lambda index: len(stems[index]))
        if selected and not stems[best_index]:
            break
        selected.append(best_index)
        stems = [text_stems - stems[best_index] for text_stems in stems]
    return sorted(selected)


def _split_sentences(text: str) -> list[str]:
    delimited_words = (word + ("\n" if ends_sentence(word) else " ") for word in text.split())
    return [sentence.strip() for sentence in "".join(delimited_words).splitlines()]
