"""Imports the agent that `--agent module:name` refers to."""

import inspect
import sys
from importlib import import_module
from pathlib import Path

from talkover.agents.protocol import Agent
from talkover.errors import SetupError


def load_agent(reference: str) -> Agent:
    """Return the agent at `reference`, `module:name` or `file.py:name`, or raise `SetupError`."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise SetupError(f"--agent {reference} must have the form module:name or file.py:name.")
    path = Path(location)
    directory, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), location)
    sys.path.insert(0, str(directory.resolve()))
    try:
        agent: Agent | None = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise SetupError(f"--agent {reference} cannot be imported: {error}.") from error
    if not callable(agent) or inspect.iscoroutinefunction(agent) or inspect.isclass(agent):
        raise SetupError(
            f"--agent {reference} must name an Assistant, or an async generator function."
        )
    return agent
