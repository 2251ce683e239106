"""Registers the built-in modes. No other module outside their packages imports them."""

from talkover.modes.assistant.mode import AssistantMode
from talkover.modes.interview.mode import InterviewMode
from talkover.modes.panel.mode import PanelMode
from talkover.modes.registry import MODE_CLASSES, ModeContext, ModeSet, register_mode
from talkover.store.seeds import SeedRows

register_mode(AssistantMode)
register_mode(PanelMode)
register_mode(InterviewMode)


def create_modes(context: ModeContext) -> ModeSet:
    """Instantiate every registered mode with `context`."""
    return ModeSet(mode_class(context) for mode_class in MODE_CLASSES.values())


def load_seed_rows() -> list[SeedRows]:
    """Return the seed rows of every registered mode, for `Store.open`."""
    return [seed for mode_class in MODE_CLASSES.values() for seed in mode_class.load_seed_rows()]
