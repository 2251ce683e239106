"""Builds a spoken question for each requirement, from a template for its grammatical form."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, islice

from talkover.modes.interview.postings import lexicon
from talkover.modes.interview.postings.requirements import GrammaticalForm, Requirement
from talkover.modes.interview.script import Question

MIN_CORE_WORDS = 5
MAX_CORE_WORDS = 20
# For each form: the technical templates, then the behavioral ones.
TEMPLATES: dict[GrammaticalForm, tuple[Sequence[str], Sequence[str]]] = {
    "action": (
        (
            "Walk me through how you would {}. What would you watch out for?",
            "In this role you would {}. How have you done that before?",
            "How do you {}? Take me through a recent example.",
        ),
        (
            "Tell me about a time you had to {}. What did you do, and how did it turn out?",
            "Give me an example of when you had to {}. What made it difficult?",
            "Describe a situation where you needed to {}. What would you do differently now?",
        ),
    ),
    "activity": (
        (
            "How do you go about {}? Take me through a recent example.",
            "What have you learned from {}?",
        ),
        ("Tell me about a time you were {}. What did you do, and how did it turn out?",),
    ),
    "experience": (
        (
            "Tell me about your experience {}. What was the hardest problem you solved?",
            "What experience do you have {}? Walk me through one example in detail.",
        ),
        (
            "Tell me about your experience {}. Which situation tested you most?",
            "Think of your experience {}. Tell me about a time it did not go to plan.",
        ),
    ),
    "subject": (
        (
            "Tell me about your experience with {}. What was the hardest problem you solved?",
            "How have you put your knowledge of {} to use? Give me a specific example.",
        ),
        ("Tell me about your experience with {}. Which situation tested you most?",),
    ),
    "quality": (
        (),
        (
            "Tell me about a time when your {} made a difference.",
            "Describe a situation that tested your {}.",
        ),
    ),
    "field": (
        ("Tell me about your {} experience. What was the hardest problem you solved?",),
        ("Tell me about your {} experience. Which situation tested you most?",),
    ),
    "trait": ((), ("The role needs someone who is {}. Tell me about a time you showed that.",)),
    "credential": (('The posting asks for "{}". How have you put that training into practice?',),)
    * 2,
    "other": (
        ('The posting lists "{}". What is your experience there?',),
        ('The posting lists "{}". Tell me about a time you showed that.',),
    ),
}
# For a second question about a requirement, if the posting has too few requirements.
EXTRA_TEMPLATES = (
    'The posting says "{}". Tell me about a time that went wrong for you. What did you do?',
    'The posting says "{}". How would you teach that to a new colleague?',
    'The posting says "{}". How would you know that you were doing it well?',
)
GOALS = "How they do the work, in detail", "How they behaved: the situation, action and result"

_QUALIFIER = re.compile(
    r" ?\([^)]*\)?|\*\*|,? (?:is |are |would be )?(?:an? )?(?:strongly |highly )?"
    r"(?:required|preferred|essential|desirable|plus|bonus|advantage|must|key)$",
    re.IGNORECASE,
)
_CLAUSE_BOUNDARY = re.compile(
    r";| [-–—] |: |,? (?:including|such as|e\.g\.|especially|particularly|while|with emphasis|"
    r"in order to|so that|as well as|which|ensuring)\b"
)
_PHRASE_BOUNDARY = re.compile(r", (?=\w+ing )| (?:to|by|that|using|through|across|via|within) ")
_PRONOUN_REPLACEMENTS = {"our": "the", "us": "the team", "we": "you"}


def build_questions(requirements: Sequence[Requirement], min_count: int) -> list[Question]:
    """Return a question for each of `requirements`, and extra ones to reach `min_count`."""
    use_counts = Counter[Sequence[str]]()
    questions = []
    for r in requirements:
        templates = TEMPLATES[r.form][r.is_behavioral]
        text = templates[use_counts[templates] % len(templates)].format(_inflect_core(r))
        use_counts[templates] += 1
        questions.append(Question(text=text, requirement=r.quote, goal=GOALS[r.is_behavioral]))
    reused = islice(cycle(requirements), max(0, min_count - len(questions)))
    return questions + [
        Question(text=template.format(_shorten_text(r.quote)), requirement=r.quote, goal=GOALS[1])
        for r, template in zip(reused, EXTRA_TEMPLATES, strict=False)
    ]


def _inflect_core(requirement: Requirement) -> str:
    """Return the core of `requirement`, shortened and inflected to fit its template."""
    words = _shorten_text(requirement.core).split()
    if requirement.form in ("credential", "other"):
        return " ".join(words)
    if requirement.core.isupper():
        words = [word.lower() for word in words]
    if requirement.form not in ("subject", "field") and not words[0][1:].isupper():
        words[0] = words[0].lower()
    base_verb = lexicon.get_base_verb(words[0])
    if requirement.form == "action" and base_verb not in (None, words[0].strip(",")):
        words = _convert_to_infinitives(words)
    if requirement.form == "trait":
        text = " ".join(words).replace("your ", "their ")
        return re.sub(r"^(?=team player|self-starter|\w+ learner)", "a ", text)
    return " ".join(_PRONOUN_REPLACEMENTS.get(word, word) for word in words)


def _convert_to_infinitives(words: Sequence[str]) -> list[str]:
    """Convert "plans and leads audits" to "plan and lead audits", but not a final plural noun."""
    converted = list(words)
    for index, word in enumerate(words):
        is_coordinated = (
            index == 0 or words[index - 1] in ("and", "or") or words[index - 1].endswith(",")
        )
        has_object = index + 1 < len(words) and words[index + 1] not in ("for", "of", "in")
        if (index == 0 or (is_coordinated and has_object)) and (
            base := lexicon.get_base_verb(word)
        ):
            converted[index] = base + "," * word.endswith(",")
    return converted


def _shorten_text(text: str) -> str:
    """Return `text` truncated at a clause boundary, so that it is easy to follow when spoken."""
    text = _QUALIFIER.sub("", text) or text
    text = re.sub(r"(?<=\w)- (?!and |or )", "-", text)  # a line was wrapped at a hyphen
    for boundary in _CLAUSE_BOUNDARY.finditer(text):
        if len(text[: boundary.start()].split()) >= (2 if boundary[0] == ";" else 3):
            text = text[: boundary.start()]
            break
    prefixes = [text[: boundary.start()] for boundary in _PHRASE_BOUNDARY.finditer(text)]
    candidates = [
        prefix for prefix in prefixes if MIN_CORE_WORDS <= len(prefix.split()) <= MAX_CORE_WORDS
    ]
    complete = [
        prefix
        for prefix in candidates
        if not re.search(r"(?:ing|ed|able|ability|how|and)$", prefix)
    ]
    if complete and len(text.split()) > MAX_CORE_WORDS:
        text = complete[-1]
    return text.strip(" ,.;")[:700]
