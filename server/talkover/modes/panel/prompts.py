"""Each character's prompt: its persona, and the conversation from its point of view."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from talkover.agents.protocol import Turn
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.chat.prompt import Prompt
from talkover.modes.panel.characters import Character

PERSONA_TEMPLATE = "You are {character}. {persona}\nThe topic: {topic}\n"
INSTRUCTIONS = """\
You are on a spoken panel with the user{others}. A colleague's line starts with their name.
Stay in character, and answer what was just said in one or two short sentences of {language}."""
# With longer instructions, a small model talks about them.
SHORT_INSTRUCTIONS = "Answer in one or two short spoken sentences{in_language}."
DEFAULT_TOPIC = "Everyday life."
OPENING_REQUEST = "Hello! Please start by asking me one question about this: {topic}"
# The context is truncated for a slow model, which prefills each message once for every character.
# A small model also repeats text from a long context.
MIN_CONTEXT_MESSAGES = 2
TRUNCATION_STEP_MESSAGES = 4


@dataclass(frozen=True)
class PanelPrompts:
    """Builds the prompts with which the characters of `cast` reply to `turn` about `topic`."""

    cast: Sequence[Character]
    topic: str
    turn: Turn

    def build_prompt(self, name: str) -> Prompt:
        """Return the prompt for the character `name`, with a KV cache key of its own."""
        (character,) = (c for c in self.cast if c.name == name)
        language = self.turn.language.name
        if self.turn.llm.capabilities.long_instructions:
            instructions, messages = INSTRUCTIONS, self._build_labeled_messages(name)
        else:
            instructions, messages = SHORT_INSTRUCTIONS, self._build_two_party_messages(character)
        others = (c for c in self.cast if c is not character)
        system = (PERSONA_TEMPLATE + instructions).format(
            character=describe_character(character),
            persona=character.persona,
            topic=self.topic or DEFAULT_TOPIC,
            others="".join(f" and {describe_character(other)}" for other in others),
            language=language,
            in_language="" if language == "English" else f" of {language}",
        )
        return Prompt(History(messages).messages(system), cache_key=name)

    @property
    def context_messages(self) -> list[Message]:
        """The utterances that the prompts include. An empty one is a caller's upcoming turn."""
        messages = [m for m in self.turn.history.get_utterances() if m.text or m.speaker == USER]
        if self.turn.llm.capabilities.fast_prefill:
            return messages
        excess_count = max(0, len(messages) - MIN_CONTEXT_MESSAGES)
        return messages[excess_count - excess_count % TRUNCATION_STEP_MESSAGES :]

    def strip_label(self, text: str) -> str:
        """Return the model's `text` without a leading speaker label or stage direction."""
        names = "|".join(re.escape(character.name) for character in self.cast)
        return re.sub(rf"^\W*(?:{names})(?: said| \(.*?\))?\**:\**|^\s*\(.*?\)", "", text)

    def _build_opening_request(self) -> Message:
        return Message(USER, OPENING_REQUEST.format(topic=self.topic or DEFAULT_TOPIC))

    def _build_labeled_messages(self, name: str) -> list[Message]:
        """Return the context, with characters other than `name` as labeled user messages."""
        messages = (
            m if m.speaker in (name, USER) else Message(USER, f"\n{m.speaker}: {m.text}\n")
            for m in self.context_messages
        )
        return [self._build_opening_request(), *messages]

    def _build_two_party_messages(self, character: Character) -> list[Message]:
        """Return the context for a small model, which can follow only a two-party chat.

        The message to answer becomes a user message, and no speaker is labeled.
        """
        *earlier, last = self.context_messages or [self._build_opening_request()]
        introduction = Message(character.name, f"I'm {describe_character(character)}.")
        return [Message(USER, "Who are you?"), introduction, *earlier, Message(USER, last.text)]


def describe_character(character: Character) -> str:
    """Return the name of `character`, followed by its role if it has one."""
    return f"{character.name}, {character.role}" if character.role else character.name
