"""The load test's scenarios: one virtual user's behavior from its first call to the stage's end."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from random import Random
from typing import Any

import aiohttp

from talkover.chat.items import USER
from talkover.loadtest.caller import BaseCaller, CallRefusedError, Echo
from talkover.loadtest.clips import Clip
from talkover.loadtest.network import NetworkEmulator
from talkover.loadtest.plan import Plan
from talkover.loadtest.statistics import Statistics
from talkover.turns.latency import STAGES

REPLY_TIMEOUT_S = 10
END_OF_REPLY_SILENCE_S = 1.2
MAX_REPLY_DURATION_S = 60
BARGE_IN_OFFSET_S = 1.2  # from the start of a reply
REDIAL_DELAY_S = 2
SOAK_TURN_COUNTS = 5, 200  # per call: a mix of short and long calls


@dataclass(frozen=True)
class Workload:
    """The clips that callers play as turns and as disturbances, and their call request."""

    turns: Sequence[Clip]
    disturbances: Sequence[Clip]
    request: Mapping[str, Any]
    """Additional fields for the offer."""


class CallDroppedError(Exception):
    """The connection closed before the conversation had ended."""


class VirtualUser:
    """Places one call after another as `plan` specifies, and adds the results to `statistics`.

    `index` selects its first turn and its random seed.
    """

    def __init__(self, index: int, plan: Plan, workload: Workload, statistics: Statistics) -> None:
        self._plan, self._workload, self._statistics = plan, workload, statistics
        self._random = Random(f"{plan.seed} {index}")
        first_turn_index = index % len(workload.turns)
        self._turns = cycle(
            [*workload.turns[first_turn_index:], *workload.turns[:first_turn_index]]
        )
        self._turns_left = plan.turns or float("inf")
        self.caller: BaseCaller | None = None
        self.dial_count = 0

    async def run(self, create_caller: Callable[[], BaseCaller], deadline: float) -> None:
        """Place calls through `create_caller` until `deadline` or the plan's last turn."""
        while time.monotonic() < deadline and self._turns_left:
            self.caller = caller = create_caller()
            is_churn, redial_delay_s = self._plan.scenario == "churn", REDIAL_DELAY_S
            try:
                await self._connect(caller)
                await self._run_conversation(caller, deadline)
                redial_delay_s = 0
            except (CallDroppedError, aiohttp.ClientError, OSError) as error:  # includes timeouts
                is_refused = isinstance(error, CallRefusedError) and error.status in (429, 503)
                self._statistics.counts["refused" if is_refused else "failed"] += 1
                self._statistics.errors[str(error)[:200] or "The connection timed out."] += 1
            finally:
                self.collect_statistics()
                await caller.close(graceful=not is_churn or self._random.random() < 0.5)
            await asyncio.sleep(min(redial_delay_s, deadline - time.monotonic()))

    def collect_statistics(self) -> None:
        """Move the current caller's counts and events into the statistics."""
        if caller := self.caller:
            self._statistics.counts.update(caller.counts)
            caller.counts.clear()
            while caller.events:
                self._handle_event(caller.events.popleft())

    def _handle_event(self, event: Mapping[str, Any]) -> None:
        if event["type"] == "turn:metrics":
            for stage in STAGES:
                self._statistics.samples[stage].append(event[stage])
        elif event["type"] == "error":
            self._statistics.errors[event.get("error", event)["message"]] += 1
        elif event["type"] == "response.done":
            self._was_interrupted |= event["response"]["status"] == "cancelled"
        elif event["type"] == "conversation:ended":
            self._has_ended = event["reason"] == "goodbye"
        elif event["type"] == "transcript:update" and event["speaker"] != USER:
            self._was_interrupted |= event["final"] and event["interrupted"]
            self._has_ended |= (event.get("note") or {}).get("action") == "end_interview"

    async def _connect(self, caller: BaseCaller) -> None:
        plan = self._plan
        impairments = plan.loss / 100, plan.jitter_ms / 1000, plan.reorder / 100
        caller.uplink, caller.downlink = (
            NetworkEmulator(Random(self._random.random()), *impairments) for _ in "ud"
        )
        caller.echo = Echo(-15, 150) if plan.scenario == "echo" else None
        self._has_ended = self._was_interrupted = False
        self._statistics.counts["dialled"] += 1
        self.dial_count += 1
        await caller.connect(**self._workload.request)
        self._statistics.samples["setup_ms"].append(1000 * caller.setup_s)

    async def _run_conversation(self, caller: BaseCaller, deadline: float) -> None:
        scenario = self._plan.scenario
        await asyncio.sleep(self._random.uniform(0.5, 1.5))
        if self._plan.mode != "assistant":  # the agent speaks first
            await self._wait_until(caller, lambda: caller.sounds, 3 * REPLY_TIMEOUT_S)
            await self._wait_for_reply_end(caller, deadline)
        turn_limits = {"churn": 1, "soak": self._random.choice(SOAK_TURN_COUNTS)}
        call_turns_left = turn_limits.get(scenario, float("inf"))
        while (
            call_turns_left
            and self._turns_left
            and time.monotonic() < deadline
            and not self._has_ended
        ):
            call_turns_left -= 1
            self._turns_left -= 1
            reply_time = await self._speak_turn(caller, next(self._turns))
            if reply_time is None or scenario == "churn":
                continue
            if scenario == "barge-in" or (scenario == "soak" and self._random.random() < 0.5):
                await self._wait_for_mid_word(caller, reply_time + BARGE_IN_OFFSET_S)
            elif scenario in ("backchannel", "noise", "echo"):
                await self._play_disturbance(caller, reply_time)
            else:
                await self._wait_for_reply_end(caller, deadline)
            self.collect_statistics()

    async def _speak_turn(self, caller: BaseCaller, clip: Clip) -> float | None:
        """Play `clip`, and return the time of the reply's first sound, or None.

        An unanswered turn is recorded with a reply time of `REPLY_TIMEOUT_S`.
        """
        statistics, start_time = self._statistics, await caller.say(clip)
        onset, end = start_time + clip.start_s, start_time + clip.end_s
        try:
            await self._wait_until(caller, lambda: caller.find_first_sound(end), REPLY_TIMEOUT_S)
        finally:
            reply_time, silence_s = caller.find_first_sound(end), caller.measure_silence_time(onset)
            next_sound_time = caller.find_first_sound(onset + (silence_s or 0) + 0.3)
            statistics.counts.update(
                turns=1, unanswered=reply_time is None, cut_off=(next_sound_time or end) < end
            )
            statistics.samples["reply_ms"].append(
                1000 * (reply_time - end if reply_time else REPLY_TIMEOUT_S)
            )
            statistics.samples["silence_ms"] += [] if silence_s is None else [1000 * silence_s]
        return reply_time

    async def _play_disturbance(self, caller: BaseCaller, reply_time: float) -> None:
        """Disturb the reply that began at `reply_time`, and count a false stop if it ends."""
        await self._wait_for_mid_word(caller, reply_time + BARGE_IN_OFFSET_S / 2)
        self.collect_statistics()
        self._was_interrupted = False
        if caller.get_silence_duration() > END_OF_REPLY_SILENCE_S:
            return
        if not caller.echo:
            clip = self._random.choice(self._workload.disturbances)
            onset = await caller.say(clip) + clip.start_s
            await asyncio.sleep(END_OF_REPLY_SILENCE_S)
            silence_s = caller.measure_silence_time(onset)
            self._statistics.samples["silence_ms"] += (
                [] if silence_s is None else [1000 * silence_s]
            )
        await self._wait_until(
            caller,
            lambda: caller.get_silence_duration() > 2 * END_OF_REPLY_SILENCE_S,
            MAX_REPLY_DURATION_S,
        )
        self.collect_statistics()
        self._statistics.counts.update(disturbances=1, false_stops=self._was_interrupted)

    async def _wait_for_mid_word(self, caller: BaseCaller, earliest_time: float) -> None:
        await asyncio.sleep(earliest_time - time.monotonic())
        await self._wait_until(
            caller, lambda: not 0.005 < caller.get_silence_duration() < 1.5, MAX_REPLY_DURATION_S
        )

    async def _wait_for_reply_end(self, caller: BaseCaller, deadline: float) -> None:
        quiet_s = END_OF_REPLY_SILENCE_S + self._random.uniform(0, 0.5)
        timeout_s = min(MAX_REPLY_DURATION_S, deadline - time.monotonic())
        await self._wait_until(caller, lambda: caller.get_silence_duration() > quiet_s, timeout_s)

    async def _wait_until(
        self, caller: BaseCaller, condition: Callable[[], object], timeout_s: float
    ) -> None:
        with suppress(TimeoutError):
            await caller.wait_until(lambda: condition() or not caller.connected, timeout_s)
        self.collect_statistics()
        if not (caller.connected or self._has_ended):
            raise CallDroppedError("The server dropped the call.")
