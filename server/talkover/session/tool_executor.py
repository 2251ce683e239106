"""Tool execution: from the start of a tool call until the caller has heard its result."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from talkover.chat.history import History
from talkover.chat.items import USER, Message, ToolCallItem, ToolResultItem
from talkover.chat.prompt import Tool, ToolCall
from talkover.errors import InvalidInputError, ToolError
from talkover.runtime.supervisor import start_task
from talkover.session.events import EmitEvent, ItemRecorded
from talkover.text.json_values import sanitize_json_value, validate_json_value
from talkover.text.key_masks import KeyMasks
from talkover.text.sentences import ends_sentence

log = logging.getLogger(__name__)

TOOL_TIMEOUT_S = 60
MAX_RESULT_CHARS = 16_000
MAX_TOOL_CALLS_PER_TURN = 16
MAX_DELIVERY_ATTEMPTS = 3
POLL_INTERVAL_S = 0.25
UNKNOWN_RESULT = "It did not answer in time, and may or may not have taken effect."

LoadResult = Callable[[int], Awaitable[str | None]]
"""Returns the stored result of the tool message with this ID, or None if it has none yet."""


@dataclass
class _Execution:
    call: ToolCall
    item: ToolCallItem
    delivery_attempts: int = 0

    @property
    def is_done(self) -> bool:
        return isinstance(self.item, ToolResultItem)


class ToolExecutor:
    """Runs tools in tasks that belong to no reply, so that a barge-in never cancels one.

    Each call and result is passed to `emit`, with the secrets in `masks` removed, and each result
    is followed by `on_result`.
    """

    def __init__(
        self,
        emit: EmitEvent,
        *,
        get_tools: Callable[[], Sequence[Tool]],
        get_now_ms: Callable[[], int],
        on_result: Callable[[], None],
        masks: KeyMasks,
    ) -> None:
        self._masks = masks
        self._get_tools = get_tools
        self._emit = emit
        self._get_now_ms = get_now_ms
        self._on_result = on_result
        self._pending: list[_Execution] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._turn_calls: list[ToolCall] = []

    @property
    def pending_items(self) -> list[ToolCallItem]:
        """The running and undelivered calls. They go last in a prompt, where a model attends."""
        return [execution.item for execution in self._pending]

    @property
    def has_pending_results(self) -> bool:
        """Whether a finished tool has a result that is not delivered."""
        return any(execution.is_done for execution in self._pending)

    def begin_turn(self) -> None:
        """Reset the deduplication of tool calls, and their limit per turn."""
        self._turn_calls = [execution.call for execution in self._pending]

    def start_tool(self, call: ToolCall, item_id: int) -> bool:
        """Start `call` as the item `item_id`, and return whether it was started.

        An interrupted model tends to repeat a call, so a duplicate within one turn is skipped. So
        is a call past `MAX_TOOL_CALLS_PER_TURN`.
        """
        name, arguments = sanitize_json_value(call.name), sanitize_json_value(call.arguments)
        stored = ToolCall(name, self._masks.mask_value(arguments or {}))
        if stored in self._turn_calls or len(self._turn_calls) >= MAX_TOOL_CALLS_PER_TURN:
            return False
        self._turn_calls.append(stored)
        item = ToolCallItem(
            id=item_id,
            call_id=sanitize_json_value(call.id) or f"call_{item_id}",
            name=stored.name,
            arguments=stored.arguments,
            start_ms=self._get_now_ms(),
            end_ms=self._get_now_ms(),
        )
        execution = _Execution(stored, item)
        self._pending.append(execution)
        self._emit(ItemRecorded(execution.item))
        task = start_task(self._execute(execution, call), "tool")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return True

    def adopt_undelivered(self, history: History) -> list[ToolCallItem]:
        """Take over, and return, the tool calls in `history` that no reply has followed."""
        replies = [message for message in history.get_utterances() if _can_deliver_result(message)]
        for message in history:
            if isinstance(message, ToolCallItem) and (
                message.result is None
                or not any(r.id > message.id and r.start_ms >= message.end_ms for r in replies)
            ):
                self._pending.append(_Execution(ToolCall(message.name, message.arguments), message))
        self.begin_turn()
        return self.pending_items

    async def poll_adopted(self, load_result: LoadResult | None) -> None:
        """Poll `load_result` for the results of an earlier call's tools. No tool is run again."""

        async def poll_result(execution: _Execution) -> None:
            result = None
            with suppress(TimeoutError):
                async with asyncio.timeout(TOOL_TIMEOUT_S):
                    while load_result and result is None:
                        try:
                            result = await load_result(execution.item.id)
                        except Exception as error:
                            log.debug("Loading tool result %d failed: %s", execution.item.id, error)
                        await asyncio.sleep(POLL_INTERVAL_S if result is None else 0)
            self._set_result(execution, UNKNOWN_RESULT if result is None else result)

        await asyncio.gather(
            *(poll_result(execution) for execution in self._pending if not execution.is_done)
        )

    def has_pending_result_in(self, prompt: History) -> bool:
        """Return whether `prompt` contains a result that is not delivered."""
        return any(execution.is_done and execution.item in prompt for execution in self._pending)

    def record_delivery_attempt(self, prompt: History, is_delivered: bool) -> list[ToolCallItem]:
        """Remove and return the results in `prompt` that need no further delivery attempt.

        Those are all of them if `is_delivered`, else the ones that reached `MAX_DELIVERY_ATTEMPTS`.
        """
        attempted = [
            execution
            for execution in self._pending
            if execution.is_done and execution.item in prompt
        ]
        for execution in attempted:
            execution.delivery_attempts += MAX_DELIVERY_ATTEMPTS if is_delivered else 1
        finished = [
            execution
            for execution in attempted
            if execution.delivery_attempts >= MAX_DELIVERY_ATTEMPTS
        ]
        self._pending = [execution for execution in self._pending if execution not in finished]
        return [execution.item for execution in finished]

    async def wait_for_tools(self) -> None:
        """Wait until every running tool has its result."""
        await asyncio.gather(*self._tasks)

    async def _execute(self, execution: _Execution, call: ToolCall) -> None:
        result = sanitize_json_value(await self._call_tool(call))
        self._set_result(execution, self._masks.mask_text(result))

    def _set_result(self, execution: _Execution, result: str) -> None:
        execution.item = execution.item.with_result(result[:MAX_RESULT_CHARS], self._get_now_ms())
        self._emit(ItemRecorded(execution.item))
        asyncio.get_running_loop().call_soon(self._on_result)  # batches concurrent results

    async def _call_tool(self, call: ToolCall) -> str:
        tools = {tool.name: tool for tool in self._get_tools()}
        if call.name not in tools:
            return f"There is no such tool. The tools are: {', '.join(tools)}."
        try:
            validate_json_value(call.arguments)
        except InvalidInputError as error:
            return f"It was not run, because its arguments are invalid. {error}"
        try:
            async with asyncio.timeout(TOOL_TIMEOUT_S):
                return await tools[call.name].run(self._masks.unmask_value(call.arguments))
        except ToolError as error:
            return f"It failed: {error}"
        except TimeoutError:
            return UNKNOWN_RESULT
        except Exception, BaseExceptionGroup, asyncio.CancelledError, SystemExit:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            cause = self._masks.mask_text(traceback.format_exc())
            log.error("The tool %s failed\n%s", call.name, cause)
            return "It failed."


def _can_deliver_result(message: Message) -> bool:
    """Whether `message` is an agent's reply of which the caller heard a whole sentence."""
    if message.speaker == USER or message.is_control:
        return False
    return not message.interrupted or any(map(ends_sentence, message.text.split()))
