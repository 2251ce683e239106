"""Semantic endpointing: scores how likely it is that the caller's turn is complete."""

import math

from talkover.agents.protocol import Turn
from talkover.chat.items import ToolCallItem
from talkover.chat.prompt import Prompt
from talkover.turns.endpointing import score_end_of_turn

# The model's end-of-message probabilities that map to the scores 0 and 1.
MIN_END_PROBABILITY, MAX_END_PROBABILITY = 0.003, 0.2
MIN_HEURISTIC_SCORE = 0.5  # a lower heuristic score is more reliable than the model


async def judge_by_heuristics(turn: Turn) -> float:
    """Return the end-of-turn score of `turn`, from 0 to 1, by text heuristics alone."""
    return score_end_of_turn(turn.text, turn.language, turn.intents)


async def judge_by_model(turn: Turn, prompt: Prompt) -> float:
    """Return the end-of-turn score of `turn`, from the model where the text is ambiguous.

    `prompt` is the reply's own prompt, so that this request also does the reply's prefill.
    """
    heuristic_score = await judge_by_heuristics(turn)
    probability = (
        None
        if isinstance(turn.history[-1], ToolCallItem)
        else await turn.llm.compute_end_probability(prompt)
    )
    if probability is None or not MIN_HEURISTIC_SCORE <= heuristic_score < 1:
        return heuristic_score
    ratio = max(probability, MIN_END_PROBABILITY) / MIN_END_PROBABILITY
    return min(1, math.log(ratio, MAX_END_PROBABILITY / MIN_END_PROBABILITY))
