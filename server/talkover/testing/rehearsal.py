"""Drives a real `CallSession` frame by frame with a scripted caller, in virtual time."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Self

from talkover import languages
from talkover.agents.assistant import Assistant
from talkover.agents.defaults import get_pipeline_fields
from talkover.agents.protocol import Agent
from talkover.agents.tools import open_tools
from talkover.audio.activity import Activity
from talkover.audio.frames import FRAME_MS, IN_SILENCE
from talkover.chat.items import ChatItem, Message, ToolCallItem
from talkover.engines.failover import LLMChain, STTChain, TTSChain
from talkover.engines.protocols import LLM, TTS
from talkover.engines.scripted import ScriptedLLM, ScriptedTTS
from talkover.protocols.native_events import serialize_event
from talkover.session.call_session import CallSession
from talkover.session.events import CallEvent, ItemRecorded
from talkover.session.pipeline import Pipeline
from talkover.testing.scripted_caller import WORD_MS, ScriptedCaller
from talkover.testing.virtual_time import VirtualLoop
from talkover.turns.events import Event, PushToTalk, Signal
from talkover.turns.rules import TurnRules

IDLE_TIMEOUT_MS = 3000  # longer than any wait of the default rules


class Rehearsal:
    """A scripted call, for a `with` block. Each method returns when its call time has elapsed."""

    def __init__(
        self,
        agent: Agent | None = None,
        *,
        tools: Sequence[Any] = (),
        llm: LLM | None = None,
        tts: TTS | None = None,
        language: str = "en",
        rules: TurnRules | None = None,
        transcribe_ms: int = 100,
        real_time: bool = False,
        **parts: Any,
    ) -> None:
        """Without `agent`, the assistant answers with `llm`. `parts` replace `Pipeline` fields.

        `transcribe_ms` is the recognizer's latency. Use `real_time` if the agent uses the network.
        """
        self.events: list[dict[str, Any]] = []
        """The events of the native protocol, each with the time as `at_ms`."""
        self.audio: list[bytes | None] = []
        """The agent's frames. None is silence."""
        self._stored_items: dict[int, ChatItem] = {}
        self._sessions: list[CallSession] = []
        self.voice = voice = ScriptedCaller(transcribe_ms)
        self._runner = asyncio.Runner(loop_factory=None if real_time else VirtualLoop)
        self._stack = AsyncExitStack()
        self._tools = [*tools, *getattr(agent, "tools", ())]
        self.parts = {
            **get_pipeline_fields(agent or Assistant()),
            "detector": lambda: voice,
            "stt": STTChain([voice]),
            "llm": LLMChain([llm or ScriptedLLM()]),
            "tts": TTSChain([tts or ScriptedTTS()]),
            "language": languages.load_language(language),
            "rules": rules or TurnRules(),
            **parts,
        }

    def __enter__(self) -> Self:
        self._runner.run(self._open_tools_and_start())
        return self

    def __exit__(self, *error: object) -> None:
        with self._runner:
            self.hang_up()
            self._runner.run(self._stack.aclose())
            if (leaked := asyncio.all_tasks(self._runner.get_loop())) and not any(error):
                raise AssertionError(f"Tasks outlived the call: {leaked}")

    @property
    def now_ms(self) -> int:
        """The duration of the audio exchanged so far."""
        return len(self.audio) * FRAME_MS

    @property
    def messages(self) -> list[Message]:
        """The stored record. An agent's message holds what was played, and appears as it ends."""
        return [
            message
            for _, message in sorted(self._stored_items.items())
            if isinstance(message, Message)
        ]

    @property
    def tool_calls(self) -> list[ToolCallItem]:
        """The stored tool calls, with their results so far."""
        return [item for item in self._stored_items.values() if isinstance(item, ToolCallItem)]

    @property
    def transcript(self) -> list[str]:
        """Each stored message as `speaker: text`."""
        return [f"{message.speaker}: {message.text}" for message in self.messages]

    @property
    def errors(self) -> list[str]:
        """The message of each `error` event."""
        return [event["message"] for event in self.events if event["type"] == "error"]

    @property
    def speaking(self) -> bool:
        """Whether the agent's last frame was audible."""
        return any(self.audio[-1:])

    def say(self, text: str) -> None:
        """Speak `text`, at 300 ms per word, whether or not the agent is speaking."""
        for word in text.split():
            self.send_audio(self.voice.create_frames(word))

    def cough(self, seconds: float = 0.3, heard_as: str = "") -> None:
        """Make a non-speech sound for `seconds`, which the recognizer transcribes as `heard_as`."""
        for index in range(round(seconds * 1000 / WORD_MS)):
            self.send_audio(
                self.voice.create_frames("" if index else heard_as, Activity.VOICE_LIKE)
            )

    def type(self, text: str, client_id: str | None = None) -> None:
        """Send `text` as a typed turn, with `client_id` as its idempotency key."""
        self._run_on_loop(lambda: self.call.submit_text(text, client_id))

    def press_keys(self, keys: str, interval_s: float = 0.3) -> None:
        """Press `keys`, `interval_s` apart. An entry ends at `#`, or at the inter-key timeout."""
        for key in keys:
            self._run_on_loop(partial(self.call.press_key, key))
            self.wait(interval_s)

    def press_interrupt(self) -> None:
        """Press the interrupt button."""
        self.dispatch_event(Signal.INTERRUPT_BUTTON)

    def press_talk(self, pressed: bool) -> None:
        """Press the push-to-talk button, or release it if `pressed` is False."""
        self.dispatch_event(PushToTalk(pressed))

    def dispatch_event(self, event: Event) -> None:
        """Dispatch `event` to the turn state machine."""
        self._run_on_loop(lambda: self.call.dispatch(event))

    def wait(self, seconds: float) -> None:
        """Send silence for `seconds`."""
        self.send_audio([IN_SILENCE] * round(seconds * 1000 / FRAME_MS))

    def listen(self, seconds: float | None = None) -> None:
        """Wait `seconds` from the agent's next audible frame, or by default until it is idle."""
        if seconds is not None:
            self.until(lambda: self.speaking)
            self.wait(seconds)
            return
        self.wait(IDLE_TIMEOUT_MS / 1000)
        recent = slice(-IDLE_TIMEOUT_MS // FRAME_MS, None)
        self.until(
            lambda: not any(self.audio[recent]) and (self.call.is_idle or self.call.ended.done())
        )

    def until(self, condition: Callable[[], object], within_s: float = 600) -> None:
        """Send silence until `condition` returns a true value. Fail after `within_s`."""
        deadline_ms = self.now_ms + within_s * 1000

        def generate_silence() -> Iterable[bytes]:
            while not condition():
                assert self.now_ms < deadline_ms, f"Still waiting after: {self.transcript}"
                yield IN_SILENCE

        self.send_audio(generate_silence())

    def send_audio(self, frames: Iterable[bytes]) -> None:
        """Send `frames` of 20 ms, 16 kHz PCM, and collect as many frames of the agent."""
        self._runner.run(self._exchange_frames(frames))

    def hang_up(self) -> None:
        """End the call, and wait for its running tools."""
        self._end_call("caller_ended")
        for call in self._sessions:
            self._runner.run(call.wait_for_tools())

    def reconnect(self) -> None:
        """Drop the connection, and continue the stored conversation in a new call."""
        self._end_call("disconnected")
        self._run_on_loop(lambda: self._start_call(self.call.pipeline))

    def _end_call(self, reason: str) -> None:
        self._run_on_loop(lambda: self.call.end(reason))
        self._runner.get_loop().run_until_complete(self._session_task)

    def _run_on_loop(self, action: Callable[[], None]) -> None:
        async def run_action() -> None:
            action()

        self._runner.run(run_action())

    async def _open_tools_and_start(self) -> None:
        tools = await self._stack.enter_async_context(open_tools(self._tools))
        self._start_call(Pipeline(**self.parts, tools=tools))

    def _start_call(self, pipeline: Pipeline) -> None:
        async def load_tool_result(message_id: int) -> str | None:
            return (
                item.result
                if isinstance(item := self._stored_items[message_id], ToolCallItem)
                else None
            )

        self.call = CallSession(
            pipeline,
            self._handle_event,
            history=[item for _, item in sorted(self._stored_items.items())],
            start_ms=self.now_ms,
            load_tool_result=load_tool_result,
        )
        self._sessions.append(self.call)
        self._session_task = asyncio.create_task(self.call.run())

    def _handle_event(self, event: CallEvent) -> None:
        if isinstance(event, ItemRecorded):
            self._stored_items[event.item.id] = event.item
        elif fields := serialize_event(event):
            self.events.append(fields | {"at_ms": self.now_ms})

    async def _exchange_frames(self, frames: Iterable[bytes]) -> None:
        for frame in frames:
            await asyncio.sleep(FRAME_MS / 1000)
            self.call.push_frame(frame)
            self.audio.append(self.call.pull_frame())
