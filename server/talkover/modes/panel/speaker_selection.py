"""Speaker selection: each eligible character drafts a reply, and the LLM scores the drafts."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.chat.prompt import Prompt
from talkover.errors import EngineError
from talkover.modes.panel.addressing import SelectionRule
from talkover.modes.panel.prompts import PanelPrompts, describe_character

MAX_SCORE_BY_CRITERION = {"relevance": 4, "consistency": 3, "engagement": 3}
# A slow model drafts only a prefix: a short one while the caller waits, and a longer one while
# another character speaks.
MAX_DRAFT_TOKENS_BY_CUE = {"words": 3, "more": 10}
SCORING_INSTRUCTIONS = (
    "You get what was just said, and then the start of each speaker's reply. Give each reply three "
    "digits: relevance 0-4, consistency with the persona 0-3, engagement 0-3. The speakers:"
)
# There are several, because a small model copies the scores of a single example.
FEW_SHOT_EXAMPLES = {
    "Is it safe?\nA: I like cake\nB: No, it is dangerous\nC: It may be": "011433321",
    "I am hungry.\nA: Let us eat lunch\nB: Hmm\nC: Trains are fast": "432110011",
    "It is raining.\nA: So it is\nB: Seven is odd\nC: Take my umbrella": "221010423",
}
MAX_SCORING_CONTEXT_MESSAGES = 4
SCORING_TIMEOUT_S = 5


@dataclass(frozen=True)
class Candidate:
    """The character `name`, with its `draft` of a reply and the draft's `scores` by criterion."""

    name: str
    draft: str = ""
    is_complete: bool = False
    """Whether `draft` is the whole reply, and not a prefix."""
    scores: Sequence[int] = ()


@dataclass(frozen=True)
class SpeakerSelection:
    """The `ranking` of the candidates, best first, and the method that decided it."""

    ranking: Sequence[Candidate]
    decided_by: SelectionRule | Literal["scores", "tie", "fallback"]

    def serialize(self, speaker: Candidate) -> dict[str, Any]:
        """Return the `contest` field of the message of `speaker`.

        It omits the drafts, because the caller does not hear those of the other candidates.
        """
        return {
            "decided_by": self.decided_by if speaker is self.ranking[0] else "runner_up",
            "scores": [
                {"name": c.name, **dict(zip(MAX_SCORE_BY_CRITERION, c.scores, strict=True))}
                for c in self.ranking
                if c.scores
            ],
        }


async def select_speaker(
    prompts: PanelPrompts, names: Sequence[str], rule: SelectionRule | None
) -> SpeakerSelection:
    """Rank `names` by the scores of the drafts that they generate from `prompts`.

    The order of `names` breaks ties. With a `rule`, it is the ranking, and nothing is drafted.
    """
    if rule:
        needs_prefix = rule == "opens" and not prompts.turn.llm.capabilities.long_instructions
        prefix = prompts.turn.language.panel_opening if needs_prefix else ""
        return SpeakerSelection([Candidate(name, prefix.format(name=name)) for name in names], rule)
    results = await asyncio.gather(
        *(_generate_draft(prompts, name) for name in names), return_exceptions=True
    )
    for result in results:
        if isinstance(result, BaseException) and not isinstance(result, EngineError):
            raise result
    candidates = [r for r in results if isinstance(r, Candidate) and r.draft.strip()]
    if len(candidates) < 2:
        return SpeakerSelection(candidates or [Candidate(names[0])], "fallback")
    try:
        async with asyncio.timeout(SCORING_TIMEOUT_S):
            scored = await _score_candidates(prompts, candidates)
    except EngineError, TimeoutError:
        return SpeakerSelection(candidates, "fallback")
    first, second, *_ = ranking = sorted(scored, key=lambda candidate: -sum(candidate.scores))
    return SpeakerSelection(ranking, "tie" if sum(first.scores) == sum(second.scores) else "scores")


def build_scoring_prompt(prompts: PanelPrompts, candidates: Sequence[Candidate] = ()) -> Prompt:
    """Return the prompt that scores `candidates` as replies to the conversation in `prompts`.

    The parts that vary come last, so that the prefix stays in the KV cache.
    """
    personas = "".join(f"\n{describe_character(c)}: {c.persona}" for c in prompts.cast)
    history = History()
    for example, digits in FEW_SHOT_EXAMPLES.items():
        history = history.append_items(Message(USER, example), Message("judge", digits))
    count = MAX_SCORING_CONTEXT_MESSAGES if prompts.turn.llm.capabilities.fast_prefill else 1
    context = " ".join(message.text for message in prompts.context_messages[-count:])
    drafts = "".join(f"\n{c.name}: {' '.join(c.draft.split())}" for c in candidates)
    history = history.append_items(Message(USER, context + drafts))
    return Prompt(history.messages(SCORING_INSTRUCTIONS + personas), cache_key="(scores)")


async def _generate_draft(prompts: PanelPrompts, name: str) -> Candidate:
    llm, cue = prompts.turn.llm, prompts.turn.cue
    max_tokens = None if llm.capabilities.fast_prefill else MAX_DRAFT_TOKENS_BY_CUE.get(cue)
    text = await llm.generate_text(replace(prompts.build_prompt(name), max_tokens=max_tokens))
    return Candidate(name, prompts.strip_label(text), is_complete=max_tokens is None)


async def _score_candidates(
    prompts: PanelPrompts, candidates: Sequence[Candidate]
) -> list[Candidate]:
    limits = [*MAX_SCORE_BY_CRITERION.values()] * len(candidates)
    digits = iter(
        await prompts.turn.llm.generate_scores(build_scoring_prompt(prompts, candidates), limits)
    )
    return [replace(c, scores=[next(digits) for _ in MAX_SCORE_BY_CRITERION]) for c in candidates]
