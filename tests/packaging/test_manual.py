from pathlib import Path

from talkover import TurnRules
from talkover.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


def test_every_setting_is_in_the_manual():
    page = (DOCS / "settings.md").read_text("utf-8")
    assert [name for name in Settings.model_fields if f"`{name}`" not in page] == []


def test_every_rule_is_in_the_manual_with_its_default():
    page = (DOCS / "turn-taking.md").read_text("utf-8")
    assert [name for name, value in TurnRules() if f"| `{name}` | {value:,} |" not in page] == []
