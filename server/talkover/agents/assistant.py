"""The default agent: a chat model with a system prompt and optional tools."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any

from talkover.agents import turn_judges
from talkover.agents.protocol import Step, Turn
from talkover.chat.items import USER
from talkover.chat.prompt import Prompt
from talkover.text.key_masks import contains_mask

MASK_INSTRUCTIONS = (
    "Text such as [keypad entry 1, 4 keys] stands for keys that the caller pressed, which are "
    "hidden from you. To give them to a tool, pass that text unchanged as the argument."
)


@dataclass(frozen=True)
class Assistant:
    """An agent that replies with the chat model, which may call `tools`."""

    prompt: str | None = None
    """The system prompt. The default is the language's."""
    tools: Sequence[Any] = ()
    plain_digits: bool = False
    """Store keypad entries of any length, and send them to the model, unmasked."""

    def __call__(self, turn: Turn) -> AsyncGenerator[Step]:
        """Return the steps of the model's reply to `turn`."""
        return turn.llm.generate(self._build_prompt(turn))

    async def judge(self, turn: Turn) -> float:
        """Return the probability, from 0 to 1, that the caller has finished `turn`."""
        return await turn_judges.judge_by_model(turn, self._build_prompt(turn))

    def _build_prompt(self, turn: Turn) -> Prompt:
        system = turn.instructions or self.prompt or turn.language.prompt
        if turn.tools and any(m.speaker == USER and contains_mask(m.text) for m in turn.history):
            system = f"{system}\n\n{MASK_INSTRUCTIONS}"
        return Prompt(turn.history.messages(system), turn.tools)
