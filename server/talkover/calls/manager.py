"""The life cycle of calls: admission, call resumption, takeover, draining and cleanup."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from talkover.audio.frames import FRAME_MS
from talkover.calls.adapter import ProtocolAdapter
from talkover.calls.admission import Admission, Slot
from talkover.calls.persistence import CallWriter
from talkover.errors import RequestError
from talkover.runtime.supervisor import start_task
from talkover.session.call_session import CallSession
from talkover.session.events import AudioPlayed, CallEvent, CallStarted, RecordingStopped
from talkover.session.pipeline import Pipeline
from talkover.settings import Settings
from talkover.store import Store, StoreError
from talkover.store.conversations import Conversation
from talkover.store.leases import CredentialRevokedError, LeaseRequest
from talkover.telemetry.metrics import Metrics
from talkover.transports.clock import FrameClock
from talkover.transports.frame_pump import FramePump
from talkover.transports.recorder import Recorder

log = logging.getLogger(__name__)

LEASE_RENEWAL_TIMEOUT_S = 1  # a node that neither releases nor renews by then is presumed dead
TAKEOVER_TIMEOUT_S = 8
POLL_INTERVAL_S = 0.1


@dataclass(frozen=True)
class CallPlan:
    """What `CallManager.connect` needs to run `pipeline` in a new or stored `conversation`."""

    conversation: Conversation
    pipeline: Pipeline
    is_new: bool
    record: bool | None
    """The caller's recording choice for this call. None keeps the conversation's choice."""
    resume_token: str | None = None
    credential_id: str | None = None
    """Checked against revocations in the transaction that gives the call its lease."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The mode's JSON fields of `conversation:started`."""
    consent_notice: str | None = None
    """The mode's consent notice, or None if the mode needs no consent."""


@dataclass(eq=False)
class ActiveCall:
    """A call's session, with the consumers of its events."""

    session: CallSession
    adapter: ProtocolAdapter
    writer: CallWriter
    recorder: Recorder | None
    started_at: float = field(default_factory=time.monotonic)
    released: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when its last writes are queued. Its connection and tools may last longer."""


class CallManager:
    """The one entry point for calls on every protocol. `engines` maps each kind to its name."""

    def __init__(
        self,
        settings: Settings,
        engines: Mapping[str, str],
        store: Store,
        admission: Admission,
        metrics: Metrics,
    ) -> None:
        self.draining = False
        self.ended_call_count = 0
        self._active_calls: set[ActiveCall] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._settings = settings
        self._engines = engines
        self._store = store
        self._admission = admission
        self._metrics = metrics
        self._clock = FrameClock(metrics.frame_lateness.observe)
        self._connecting: list[Conversation] = []
        self._takeover_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def active_call_count(self) -> int:
        """The number of calls in progress in this process."""
        return len(self._active_calls)

    def get_sessions(self) -> list[CallSession]:
        """Return the session of each active call."""
        return [active.session for active in self._active_calls]

    def get_conversation_ids(self) -> dict[str, str]:
        """Return the conversation ID of each active call, by call ID."""
        return {active.session.id: active.writer.conversation_id for active in self._active_calls}

    def take_changed_captions(self) -> dict[str, list[dict[str, Any]]]:
        """Return the utterances in progress by call ID, for the calls in which they changed."""
        return {
            active.session.id: captions
            for active in self._active_calls
            if (captions := active.writer.take_changed_captions()) is not None
        }

    def check_calls(self) -> None:
        """Send keep-alives, report store outages, and end the calls past `max_call_minutes`."""
        for active in [*self._active_calls]:
            active.adapter.send_keep_alive()
            active.writer.report_outage()
            if time.monotonic() - active.started_at > 60 * self._settings.max_call_minutes:
                active.session.end("too_long")

    def check_open(self) -> None:
        """Raise `RequestError` if the server is draining."""
        if self.draining:
            raise RequestError(
                503, "draining", "This server is shutting down. Try again in a moment."
            )

    def check_capacity(self) -> None:
        """Raise `RequestError` if a new call would be refused now. Nothing is reserved."""
        self.check_open()
        self._admission.check_capacity()

    async def connect(
        self, adapter: ProtocolAdapter, plan: CallPlan, close_on_failure: bool = True
    ) -> CallSession:
        """Admit the call in `plan`, start it on the transport of `adapter`, and return its session.

        A refusal raises `RequestError` or `StoreError`. The transport is then closed, unless
        `close_on_failure` is False.
        """
        conversation = plan.conversation
        try:
            async with self._reserve_slot(conversation) as slot:
                await adapter.transport.accept()
                if plan.is_new:
                    return await self._start_call(adapter, plan, slot)
                async with self.take_over(conversation.id, "superseded"):
                    return await self._start_call(adapter, plan, slot)
        except BaseException as error:
            if close_on_failure:
                await adapter.transport.close()
            if isinstance(error, CredentialRevokedError):
                raise RequestError(401, "bad_token", "That link has been revoked.") from error
            raise

    @asynccontextmanager
    async def take_over(self, conversation_id: str, reason: str) -> AsyncIterator[None]:
        """End any node's call in `conversation_id` for `reason`, and exclude other writers."""
        async with self._takeover_locks.setdefault(conversation_id, asyncio.Lock()):
            await self.end_calls(reason, conversation_id)
            if reason != "deleted":  # a deletion discards queued writes
                await self._store.recover()
                await self._store.flush(conversation_id)
            started_at = renewed_at = time.monotonic()
            last_expiry = None
            while expiry := await self._store.leases.request_release(conversation_id, reason):
                now = time.monotonic()
                if expiry != last_expiry:
                    last_expiry, renewed_at = expiry, now
                is_holder_dead = now - renewed_at > LEASE_RENEWAL_TIMEOUT_S
                if is_holder_dead or now - started_at > TAKEOVER_TIMEOUT_S:
                    break
                await asyncio.sleep(POLL_INTERVAL_S)
            yield

    def end_call(self, call_id: str, reason: str) -> None:
        """End the call `call_id` for `reason`, if it is active, without waiting for it."""
        for session in self.get_sessions():
            if session.id == call_id:
                session.end(reason)

    async def end_calls(self, reason: str, conversation_id: str | None = None) -> None:
        """End the call in `conversation_id` for `reason`, or every call and wait for its tools."""
        ending = [
            c for c in self._active_calls if conversation_id in (None, c.writer.conversation_id)
        ]
        for active in ending:
            active.session.end(reason)
        for active in ending:
            await active.released.wait()
        if conversation_id is None and self._tasks:
            await asyncio.wait(self._tasks)

    async def drain(self, timeout_s: float) -> None:
        """Refuse new calls, and wait up to `timeout_s` for the active ones to end."""
        self.draining, deadline = True, time.monotonic() + timeout_s
        log.info("Draining", extra={"calls": self.active_call_count})
        while (self._tasks or self._connecting) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(POLL_INTERVAL_S)

    def report_engine_status(self, message: str) -> None:
        """Log `message` about an engine, and send it to every caller as `engine_restarting`."""
        log.warning("%s", message)
        for session in self.get_sessions():
            session.report_error("engine_restarting", message)

    @asynccontextmanager
    async def _reserve_slot(self, conversation: Conversation) -> AsyncIterator[Slot]:
        """Reserve a slot, which the caller must release unless the block raises."""
        replaces_call = conversation.id in self.get_conversation_ids().values() and not any(
            other.id == conversation.id for other in self._connecting
        )
        self.check_open()
        if not self._store.is_healthy:
            raise StoreError("it accepts no writes, so a call was refused")
        slot = self._admission.acquire(replaces=replaces_call)
        owner, max_calls = conversation.owner, self._settings.calls_per_credential
        call_count = sum(other.owner == owner for other in self._connecting)
        self._connecting.append(conversation)
        try:
            if owner:
                call_count += await self._store.leases.count_by_owner(owner, conversation.id)
                if call_count >= max_calls:
                    raise RequestError(
                        429, "too_many_calls", f"One credential may hold {max_calls} calls at once."
                    )
            yield slot
        except BaseException:
            slot.release()
            raise
        finally:
            self._connecting = [other for other in self._connecting if other is not conversation]

    async def _start_call(
        self, adapter: ProtocolAdapter, plan: CallPlan, slot: Slot
    ) -> CallSession:
        store, planned, pipeline = self._store, plan.conversation, plan.pipeline
        call_id = store.create_call_id()
        recording = (
            store.recordings.create(planned.id)
            if plan.is_new
            else await store.recordings.open(planned.id, planned.recording_location)
        )
        record = plan.record if self._settings.record else False
        is_recording = await store.leases.acquire(
            LeaseRequest(planned, plan.is_new, call_id, self._engines, record, plan.credential_id)
        )
        if not (stored := planned if plan.is_new else await store.conversations.get(planned.id)):
            raise RequestError(404, "not_found", "That conversation has just been deleted.")
        # A resumed call's clock continues from the end of the stored audio and messages.
        start_ms = max([recording.frame_count * FRAME_MS, *(m.end_ms for m in stored.messages)])
        start_ms += -start_ms % FRAME_MS

        def emit(event: CallEvent) -> None:
            if type(event) is AudioPlayed:  # per frame, and only the adapter needs it
                adapter.send_event(event)
            else:
                self._handle_event(active, event)

        writer = CallWriter(store, self._settings, recording)
        session = CallSession(
            pipeline,
            emit,
            call_id=call_id,
            history=stored.messages,
            start_ms=start_ms,
            first_message_id=stored.first_message_id,
            load_tool_result=writer.load_tool_result,
            get_buffered_ms=adapter.transport.get_buffered_ms,
        )
        recorder = None
        if is_recording:
            store.audio_writer.register(call_id, recording)
            recorder = Recorder(writer.write_audio, start_ms, recording.storage.write_interval_ms)
        pump = FramePump(adapter.transport, session, recorder)
        writer.attach_session(session)
        adapter.attach_session(session, pump)
        active = ActiveCall(session, adapter, writer, recorder)
        emit(
            CallStarted(
                conversation_id=stored.id,
                call_id=call_id,
                mode=stored.mode,
                speakers=list(pipeline.speakers),
                is_recording=bool(is_recording),
                engines=self._engines,
                rules=pipeline.rules,
                resume_token=plan.resume_token,
                details=plan.details,
            )
        )
        self._active_calls.add(active)
        self._tasks.add(task := start_task(self._run_call(active, pump, slot), "call"))
        task.add_done_callback(self._tasks.discard)
        self._metrics.active_calls.inc()
        return session

    def _handle_event(self, active: ActiveCall, event: CallEvent) -> None:
        """The writer precedes the adapter, so that `saved` covers the write for `event`."""
        self._metrics.observe_event(active.session, event)
        if isinstance(event, RecordingStopped) and active.recorder:
            active.recorder.stop()
        active.writer.handle_event(event)
        active.adapter.publish_event(event, active.writer.saved)

    async def _run_call(self, active: ActiveCall, pump: FramePump, slot: Slot) -> None:
        adapter, writer = active.adapter, active.writer
        try:
            async with AsyncExitStack() as cleanup:  # runs in reverse order
                cleanup.push_async_callback(active.session.wait_for_tools)
                cleanup.push_async_callback(adapter.transport.close)
                cleanup.push_async_callback(lambda: adapter.flush_events(writer.saved))
                cleanup.callback(self._release_call, active, slot)
                cleanup.push_async_callback(writer.close)
                await pump.run(self._clock, adapter.handle_message, writer.mark_connected)
        except Exception:
            log.exception("A call did not close cleanly", extra={"call_id": active.session.id})

    def _release_call(self, active: ActiveCall, slot: Slot) -> None:
        self._active_calls.remove(active)
        slot.release()
        self.ended_call_count += 1
        self._metrics.active_calls.dec()
        active.released.set()
