"""Removes secret keypad entries from an agent's output, before synthesis, captions and logs."""

import traceback
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from talkover.agents.protocol import Step, Turn
from talkover.chat.prompt import Say
from talkover.errors import EngineError
from talkover.session.pipeline import Pipeline
from talkover.text.key_masks import KeyMasks

MAX_BUFFERED_CHARS = 2048  # longer than the longest entry, spelled out


def redact_agent(pipeline: Pipeline, masks: KeyMasks) -> Pipeline:
    """Return `pipeline`, with an agent whose text and errors contain no secret of `masks`."""

    async def run_agent(turn: Turn) -> AsyncGenerator[Step]:
        buffered = ""
        try:
            async with aclosing(pipeline.agent(turn)) as steps:
                async for step in steps:
                    buffered += step.text if isinstance(step, Say) else ""
                    can_wait = isinstance(step, Say) and len(buffered) < MAX_BUFFERED_CHARS
                    if length := masks.find_safe_length(buffered) if can_wait else len(buffered):
                        yield Say(masks.mask_text(buffered[:length]))
                        buffered = buffered[length:]
                    if not isinstance(step, Say):
                        yield step
        except EngineError as error:
            raise EngineError(masks.mask_text(str(error))) from None
        except Exception:
            raise RuntimeError(masks.mask_text(traceback.format_exc())) from None
        if buffered:
            yield Say(masks.mask_text(buffered))

    return replace(pipeline, agent=run_agent) if masks.has_secrets else pipeline
