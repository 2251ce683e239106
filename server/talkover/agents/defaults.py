"""The defaults for an agent's optional attributes."""

from typing import Any

from talkover.agents import turn_judges
from talkover.agents.interruption_policy import apply_interruption_policy
from talkover.agents.protocol import Agent


def get_pipeline_fields(agent: Agent) -> dict[str, Any]:
    """Return the `Pipeline` fields for `agent`, with a default for each attribute it lacks."""
    return {
        "agent": agent,
        "interruption_policy": getattr(agent, "interruption_policy", apply_interruption_policy),
        "judge": getattr(agent, "judge", turn_judges.judge_by_heuristics),
        "speakers": getattr(agent, "speakers", {"Assistant": None}),
        "speaks_first": getattr(agent, "speaks_first", lambda history: False),
        "plain_digits": getattr(agent, "plain_digits", False),
    }
