"""Extracts the requirements from a posting's items, and selects those to ask about."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from talkover.modes.interview.localization import load_locale
from talkover.modes.interview.postings import lexicon
from talkover.modes.interview.postings.layout import Item

GrammaticalForm = Literal[
    "action",
    "activity",
    "experience",
    "subject",
    "field",
    "quality",
    "trait",
    "credential",
    "other",
]
MAX_REQUIREMENT_WORDS = 60
MAX_REQUIREMENT_CHARS = 900
MAX_REQUIREMENTS = 200
FORM_WEIGHTS = {"other": -2, "credential": -1.5, "quality": -0.5, "trait": -1, "experience": 1}

# The candidate as the grammatical subject of a requirement.
_SUBJECT = (
    r"(?:you|(?:the|our) (?:ideal |successful |right )?(?:\w+ ){0,2}?"
    r"(?:candidate|applicant|person|incumbent|holder|(?=will ))|some(?:one|body) who|candidates)"
)
_LEVEL_MODIFIERS = (
    r"(?:(?:an?|the|some|strong|excellent|good|great|solid|proven|demonstrated|demonstrable|deep|"
    r"extensive|prior|previous|relevant|recent|basic|working|advanced|outstanding|exceptional|"
    r"hands-on|practical|professional|significant|thorough|sound|at least|minimum(?: of)?|"
    r"(?:\d+|one|two|three|four|five|ten)\+?(?: ?(?:-|–|to) ?\d+)?\+?(?: or more)? "
    r"(?:years?|yrs|months)['’]?(?: of)?),? )*"
)
# The words before the requirement itself, such as "You will" or "Duties include".
_PREFIX = re.compile(
    rf"(?:(?:in this role|as (?:an?|our|the) [^,]{{3,60}}|day to day),? )?"
    rf"(?:{_SUBJECT} ?(?:['’]ll|will|must|should|would|can|also|need to| )*|(?:must|should) )"
    r"(?:(?:have|hold|need|bring|possess|has|(?P<be>be|are|is|['’]re)|['’]ve) )?"
    r"|(?:can|has|have|(?P<is>is|be)) |the [\w /-]{3,40} is (?=responsible for)"
    r"|(?:duties|responsibilities|the (?:job|role|work)) (?:includes?|involves?|is mainly) "
    r"|we(?: are|['’]re)? (?:need|want|looking for) (?:someone|somebody) (?:who can|who|to|with) ",
    re.IGNORECASE,
)
_FORM_PATTERNS: Sequence[tuple[GrammaticalForm, re.Pattern[str]]] = [
    (form, re.compile(_LEVEL_MODIFIERS + pattern, re.IGNORECASE))  # type: ignore[misc]
    for form, pattern in (
        ("action", r"(?:ability|able|capacity|willing(?:ness)?|expected) to (?P<core>.+)"),
        (
            "activity",
            r"(?:responsible for|comfortable|track record (?:of|in)) (?P<core>\w+ing\b.+)",
        ),
        (
            "experience",
            r"(?:[\w-]+ )?(?:experienced?|background) "
            r"(?P<core>(?:in|with|of|as|on|\w+ing|\w+ly) .+)",
        ),
        (
            "subject",
            r"(?:knowledge|understanding|familiarity|familiar|proficiency|proficient|expertise|fluency|"
            r"fluent|skilled|skills|competence|command|grasp|comfortable|confident|well versed|"
            r"responsible|track record) (?:of|in|with|using|for) (?P<core>.+)",
        ),
        (
            "field",
            r"(?P<core>(?:[\w+#/&.-]+,? ){1,6}?)(?:experience|knowledge|expertise)"
            r"(?=$|,| \(| (?:is )?(?:requ|pref|esse|desi))",
        ),
        ("trait", r"(?P<core>(?:team player|self-starter|quick learner|fast learner)\b.*)"),
        (
            "quality",
            r"(?P<core>(?:[\w/&-]+,? ){1,7}?(?:skills|abilities|attitude|ethic|mindset))\b",
        ),
        ("subject", r"knows? (?P<core>.+?)(?: inside out| well)?$"),
        ("experience", r"(?:(?<=years )|(?<=years['’] ))(?P<core>(?:\w+ing|in|on|as|with) .+)"),
        ("quality", r"(?P<core>(?:[\w-]+ ){0,3}communication)$"),
        ("quality", r"(?P<core>(?:attention to|eye for|passion for|commitment to) .+)"),
    )
]


@dataclass(frozen=True)
class Requirement:
    """A verbatim `quote` from a posting, with its grammatical `form` and its ranking `weight`."""

    quote: str
    form: GrammaticalForm
    core: str
    """The part of `quote` that is inserted into a question template."""
    weight: float
    is_explicit: bool
    """Whether its phrasing is specific to job postings, such as "experience with"."""
    item_index: int

    @property
    def is_behavioral(self) -> bool:
        """Whether it gets a behavioral question, and not a technical one."""
        return self.form in ("quality", "trait") or bool(
            lexicon.BEHAVIORAL_KEYWORD.search(self.core)
        )


def extract_requirements(items: Iterable[Item]) -> list[Requirement]:
    """Return up to `MAX_REQUIREMENTS` distinct requirements in `items`, by descending weight."""
    parsed = (r for index, item in enumerate(items) for r in _parse_item(item, index))
    by_quote = {requirement.quote.lower(): requirement for requirement in parsed}
    return sorted(by_quote.values(), key=lambda r: -r.weight)[:MAX_REQUIREMENTS]


def select_requirements(requirements: Sequence[Requirement], count: int) -> list[Requirement]:
    """Greedily select up to `count` of `requirements` by weight.

    The score penalizes shared stems and adjacent items, and rewards alternation between technical
    and behavioral requirements.
    """
    locale = load_locale("en")
    stems = {r: {word[:5] for word in locale.get_content_words(r.core)} for r in requirements}
    remaining, selected = list(requirements), list[Requirement]()

    def compute_score(r: Requirement) -> float:
        overlap = max(
            (len(stems[r] & stems[c]) / (len(stems[r]) or 1) for c in selected), default=0
        )
        neighbor_count = sum(abs(r.item_index - c.item_index) <= 2 for c in selected)
        alternates = r.is_behavioral == bool(len(selected) % 2)
        return r.weight - 4 * overlap - 0.3 * neighbor_count + 1.5 * alternates

    while remaining and len(selected) < count:
        selected.append(max(remaining, key=compute_score))
        remaining.remove(selected[-1])
    return selected


def _parse_item(item: Item, item_index: int) -> Iterator[Requirement]:
    text = item.text.strip(" *_;,.:!")
    if item.section == "ignored" or text.endswith("?"):
        return
    if len(text.split()) > MAX_REQUIREMENT_WORDS or (text.count(";") > 1 and not item.has_bullet):
        for part in text.split("; ") if "; " in text else ():
            yield from _parse_item(Item(part, item.section, item.has_bullet), item_index)
        return
    if len(text) > MAX_REQUIREMENT_CHARS:
        return
    # A label before a colon names the requirement, or else a fact such as the salary.
    label, _, remainder = text.partition(": ")
    has_label = remainder and len(label.split()) <= 6
    if lexicon.BOILERPLATE.search(text) or (has_label and lexicon.IGNORED_HEADING.match(label)):
        return
    text = remainder.strip(" *_") if has_label else text
    prefix = _PREFIX.match(text)
    form, core, is_explicit = _classify_form(text[prefix.end() :] if prefix else text)
    if form == "other" and prefix and (prefix["be"] or prefix["is"]):
        form, is_explicit = "trait", True
    elif form == "other" and prefix and re.search(r"(?i)(includes?|involves?|mainly) $", prefix[0]):
        form, is_explicit = "subject", True
    in_list = item.section == "requirements" and not has_label and not item.text.endswith(":")
    is_prose = re.match(r"(?i)(?:we|our|this|it|the|these|there|they|if|all|at|in|as|for)\b", core)
    is_prose = is_prose or re.search(r"\b(?:is|are|we)\b", core.partition(";")[0])
    is_item = in_list and (item.has_bullet or _is_unmarked_list_item(item))
    if form == "other" and (is_prose or not (is_item or re.match(r"(?i)you must", text))):
        return
    if not core or "following" in core or (len(core.split()) < 2 and not is_explicit):
        return
    word_count = len(core.split())
    weight = (
        FORM_WEIGHTS.get(form, 0)
        + 0.7 * is_explicit
        + (item.section == "requirements")
        + 0.5 * item.has_bullet
        + 0.15 * min(len(load_locale("en").get_content_words(core)), 6)
        - 0.06 * max(0, word_count - 18)
    )
    is_explicit = is_explicit or bool(prefix and form == "action")
    yield Requirement(text, form, core, weight, is_explicit, item_index)


def _is_unmarked_list_item(item: Item) -> bool:
    """Return whether `item` resembles a list item without its bullet."""
    return item.text[-1] not in ".!" and 2 <= len(item.text.split()) <= 14


def _classify_form(text: str) -> tuple[GrammaticalForm, str, bool]:
    """Return the form of `text`, its core, and whether it is an explicit requirement."""
    words = text.split()
    has_adverb = len(words) > 2 and words[0].lower().endswith("ly")
    if has_adverb and (lexicon.get_base_verb(words[1]) or lexicon.is_gerund(words[1])):
        words = words[1:]
    can_start_with_verb = (
        len(words) > 1 and words[1].lower().strip(",") not in lexicon.NOUN_INDICATORS
    )
    is_title = len(words) < 6 and all(word[0].isupper() for word in words) and not text.isupper()
    if (
        can_start_with_verb
        and not is_title
        and not re.search(r"(?i)^(?:\S+ ){1,3}(?:skills|experience)$", text)
    ):
        if lexicon.get_base_verb(words[0]):
            return "action", " ".join(words), False
        if lexicon.is_gerund(words[0]) and words[1].lower() != "knowledge":
            return "activity", " ".join(words), False
    if lexicon.CREDENTIAL.search(" ".join(words[:6])):
        return "credential", text, True
    for form, pattern in _FORM_PATTERNS:
        if match := pattern.match(text):
            return form, match["core"].strip(), True
    return "other", text, False
