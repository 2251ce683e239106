"""Handles "stop", "go on", goodbyes and the return to an interrupted reply, around any agent."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import takewhile

from talkover.agents.protocol import Agent, End, More, Speaker, Step, Turn
from talkover.chat.items import USER, Message
from talkover.chat.prompt import Say
from talkover.turns.intents import Intent, IntentContext

MAX_RESUME_ATTEMPTS = 2  # a caller who keeps interrupting the same text does not want it


@dataclass(frozen=True)
class _InterruptedReply:
    speaker: str
    unheard: str
    topic: str
    """The request, and the whole reply to it."""
    later_intents: list[Intent]
    """Of the caller's turns between the interruption and the current turn."""
    is_expired: bool
    """Whether it is resumed only on request."""


def apply_interruption_policy(agent: Agent) -> Agent:
    """Return `agent`, wrapped so that it needs no prompt or code to handle interruptions."""

    async def run_agent(turn: Turn) -> AsyncGenerator[Step]:
        language, messages = turn.language, turn.history.get_utterances()
        if turn.cue == "silence":
            for message in [m for m in messages if m.speaker != USER][-1:]:
                yield Speaker(message.speaker)
            yield Say(language.check_in)
            return
        if turn.cue == "more" and (deferred := _find_deferred_reply(messages[:-1], turn)):
            yield Speaker(deferred.speaker)  # another speaker has answered the aside
            yield Say(f"{language.bridge} {deferred.unheard}")
            return
        text = turn.text if turn.cue == "words" else ""
        intent = turn.intents.classify(text)
        if intent in (Intent.STOP, Intent.WAIT):
            return
        if (interrupted := _find_interrupted_reply(messages[:-1], turn)) and not turn.results:
            is_waiting = interrupted.later_intents[-1:] == [Intent.WAIT]
            if intent is Intent.RESUME or (is_waiting and intent is Intent.BACKCHANNEL):
                yield Speaker(interrupted.speaker)
                yield Say(interrupted.unheard)
                return
        speaker, has_question = None, False
        async with aclosing(agent(turn)) as steps:
            async for step in steps:
                speaker = step.name if isinstance(step, Speaker) else speaker
                has_question = has_question or (isinstance(step, Say) and "?" in step.text)
                yield step
        if intent is Intent.GOODBYE:
            yield End()
        elif text and (deferred := _find_deferred_reply(messages, turn)):
            if speaker in (None, deferred.speaker):
                yield Say(f"\n{language.bridge} {deferred.unheard}")
            elif not has_question:
                yield More()

    return run_agent


def _find_deferred_reply(messages: Sequence[Message], turn: Turn) -> _InterruptedReply | None:
    """Return the interrupted reply, if the last of `messages` is only the caller's aside to it."""
    if not messages or messages[-1].speaker != USER:
        return None
    reply = _find_interrupted_reply(messages[:-1], turn)
    if not reply or reply.is_expired or Intent.STOP in reply.later_intents:
        return None
    intent = turn.intents.classify(messages[-1].text, IntentContext(interrupted_topic=reply.topic))
    return reply if intent is Intent.ANSWER else None


def _find_interrupted_reply(messages: Sequence[Message], turn: Turn) -> _InterruptedReply | None:
    bridge, later_intents = turn.language.bridge, list[Intent]()
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.speaker == USER:
            later_intents.insert(0, turn.intents.classify(message.text))
        elif message.text != turn.language.check_in:
            # If the answer to an aside is interrupted too, the older reply is the one to resume.
            if not (unheard := message.unheard.rpartition(bridge)[2].strip()):
                return None
            request = messages[index - 1].text if index else ""
            attempt_count = _count_resume_attempts(messages[: index + 1], bridge)
            is_expired = attempt_count >= MAX_RESUME_ATTEMPTS or _is_understood_question(
                unheard, message.text
            )
            topic = f"{request} {message.text} {unheard}"
            return _InterruptedReply(message.speaker, unheard, topic, later_intents, is_expired)
    return None


def _count_resume_attempts(messages: Sequence[Message], bridge: str) -> int:
    replies = (f"{m.text} {m.unheard}" for m in reversed(messages) if m.speaker != USER)
    return len(list(takewhile(lambda reply: bridge in reply, replies)))


def _is_understood_question(unheard: str, heard: str) -> bool:
    """A caller who interrupts the second half of a lone question is answering it."""
    words = unheard.split()
    first_half = " ".join(words[: (len(words) + 1) // 2])
    return unheard.endswith("?") and not re.search(r"[.!?] ", unheard) and first_half in heard
