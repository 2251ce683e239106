"""The panel agent: up to three characters, with speaker selection before each reply."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from talkover.agents import turn_judges
from talkover.agents.protocol import More, Speaker, Step, Turn
from talkover.chat.history import History
from talkover.chat.prompt import Say
from talkover.errors import EngineError
from talkover.modes.panel.addressing import allows_next_speaker, get_eligible_speakers
from talkover.modes.panel.characters import Character
from talkover.modes.panel.prompts import PanelPrompts
from talkover.modes.panel.speaker_selection import Candidate, build_scoring_prompt, select_speaker
from talkover.text.sentences import ends_sentence

TARGET_REPLY_WORDS = 15  # a reply ends with the sentence that reaches this count


@dataclass(frozen=True)
class Panel:
    """An agent in which the characters of `cast` discuss `topic` with the caller."""

    cast: Sequence[Character]
    topic: str = ""

    def speaks_first(self, history: History) -> bool:
        """Return whether the panel opens the call, which it does if `history` is empty."""
        return not history

    @property
    def speakers(self) -> dict[str, str | None]:
        """The voice ID of each character, by name."""
        return {character.name: character.voice for character in self.cast}

    async def judge(self, turn: Turn) -> float:
        """Return the probability that the caller's `turn` is complete, for endpointing.

        It also prefills the KV cache of each possible speaker and of the scoring prompt, so that
        little prefill remains at the end of the turn.
        """
        prompts = PanelPrompts(self.cast, self.topic, turn)
        eligible_names, rule = get_eligible_speakers(turn.history, list(self.speakers))
        if rule and turn.text:
            return await turn_judges.judge_by_model(turn, prompts.build_prompt(eligible_names[0]))
        names = eligible_names if turn.text else self.speakers
        requests = [*map(prompts.build_prompt, names), build_scoring_prompt(prompts)]
        probabilities = await asyncio.gather(
            *(turn_judges.judge_by_model(turn, prompt) for prompt in requests)
        )
        return max(probabilities[:-1])

    async def __call__(self, turn: Turn) -> AsyncGenerator[Step]:
        """Yield the reply to `turn` of the highest-ranked candidate that produces any text."""
        prompts, names = PanelPrompts(self.cast, self.topic, turn), list(self.speakers)
        selection = await select_speaker(prompts, *get_eligible_speakers(turn.history, names))
        for candidate in selection.ranking:
            reply = ""
            try:
                async with aclosing(_stream_reply(prompts, candidate)) as chunks:
                    async for chunk in chunks:
                        if not reply:
                            yield Speaker(candidate.name, selection.serialize(candidate))
                        reply += chunk
                        yield Say(chunk)
            except EngineError:
                if reply or candidate is selection.ranking[-1]:
                    raise
            if reply:
                if allows_next_speaker(turn.history, names, candidate.name, reply):
                    yield More()
                return
        raise EngineError("Nobody on the panel had anything to say. Try again.")


async def _stream_reply(prompts: PanelPrompts, candidate: Candidate) -> AsyncGenerator[str]:
    """Yield the draft of `candidate` and its continuation, up to the first line break.

    After a line break, the model would write another character's reply.
    """
    text, offset = candidate.draft, 0
    if not candidate.is_complete and "\n" not in text.lstrip():
        tokens = prompts.turn.llm.stream_tokens(
            replace(prompts.build_prompt(candidate.name), prefix=text)
        )
        async with aclosing(tokens):
            async for token in tokens:
                can_end = ends_sentence(text) and len(text.split()) >= TARGET_REPLY_WORDS
                if (can_end and token[:1].isspace()) or "\n" in (text := text + token).lstrip():
                    break
                if not offset:
                    text = prompts.strip_label(text)
                if offset or (len(text.split()) > 2 and text.lstrip()[0] != "("):  # past any label
                    yield text[offset:]
                    offset = len(text)
    if (first_line := re.match(r"\s*[^\n]*", text)) and first_line[0][offset:].strip():
        yield first_line[0][offset:]
