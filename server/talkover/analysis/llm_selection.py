"""Decides whether a task is given to the LLM or to a rule-based fallback."""

from talkover.engines.protocols import LLM


def is_capable_llm(llm: LLM) -> bool:
    """Return whether `llm` is a real model that gives better results than rules."""
    return llm.capabilities.long_instructions and llm.capabilities.schemas


def is_interactive_llm(llm: LLM) -> bool:
    """Return whether `llm` is capable, and also fast enough for a user to wait for."""
    return is_capable_llm(llm) and llm.capabilities.fast_prefill
