"""Turns one call's messages, usage, consent and audio into queued writes."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from talkover.chat.items import USER, ChatItem, Message
from talkover.chat.serialization import serialize_message
from talkover.session.call_session import CallSession
from talkover.session.events import CallEvent, CaptionUpdated, ItemRecorded, RecordingStopped
from talkover.settings import Settings
from talkover.store import Store, StoreError
from talkover.store.item_rows import to_row
from talkover.store.recordings import Recording

AUDIO_FLUSH_TIMEOUT_S = 2


class CallWriter:
    """Writes one call to `store`, with its audio in `recording` and the prices in `settings`."""

    _session: CallSession

    def __init__(self, store: Store, settings: Settings, recording: Recording) -> None:
        self.conversation_id = recording.id
        self.saved: asyncio.Future[bool] = asyncio.Future()
        """The latest message or consent write. Its result is whether it is durable."""
        self.saved.set_result(True)
        self._store = store
        self._settings = settings
        self._location = recording.storage.location
        self._has_audio = False
        self._sequence = count(1)
        self._stored_counts: Counter[str] = Counter()
        self._captions: dict[int, Message] = {}
        self._captions_changed = False
        self._is_outage_reported = False

    def attach_session(self, session: CallSession) -> None:
        """Bind the writer to `session`. It precedes the first event."""
        self._session = session

    def handle_event(self, event: CallEvent) -> None:
        """Queue the writes that `event` implies, and track the utterances in progress."""
        match event:
            case ItemRecorded(item):
                self._save_item(item)
            case RecordingStopped():
                self.saved = self._submit_write(
                    "set_columns", values={"recording_consent": "withdrawn"}
                )
            case CaptionUpdated(message, is_final=False):
                self._captions[message.id] = message
                self._captions_changed = True
            case CaptionUpdated(message):
                if self._captions.pop(message.id, None) and not message.text:
                    self._captions_changed = True

    def mark_connected(self) -> None:
        """Record that the transport connected, so that the conversation is not cleaned up."""
        self._submit_write("set_columns", values={"provisional": False})

    def take_changed_captions(self) -> list[dict[str, Any]] | None:
        """Return the utterances in progress, or None if they are unchanged since the last call."""
        is_changed, self._captions_changed = self._captions_changed, False
        return [*map(serialize_message, self._captions.values())] if is_changed else None

    def write_audio(self, pairs: Sequence[tuple[bytes, bytes]], start_ms: int) -> None:
        """Queue the `(caller, agent)` Opus packets in `pairs`, which begin at `start_ms`."""
        operation = {"location": self._location, "pairs": pairs, "start_ms": start_ms}
        written = self._store.audio_queue.submit(operation | self._get_ids())
        written.add_done_callback(self._on_audio_written)

    async def load_tool_result(self, message_id: int) -> str | None:
        """Return the stored result of the tool call `message_id`, or None if it is unavailable."""
        with suppress(StoreError):
            return await self._store.conversations.get_tool_result(self.conversation_id, message_id)
        return None

    def report_outage(self) -> None:
        """Report to the caller, once per outage, that writes are delayed."""
        store = self._store
        is_failing = not store.is_healthy or self.conversation_id in store.audio_queue.failing_keys
        if is_failing and not self._is_outage_reported:
            self._session.report_error(
                "store_failed",
                "Saving this call is delayed. The call goes on.",
            )
        self._is_outage_reported = is_failing

    async def close(self) -> None:
        """Queue the call's last writes, and release its lease after its audio is stored."""
        ended_at = time.time()
        if self.conversation_id not in self._store.audio_queue.failing_keys:
            await self._store.audio_queue.flush(AUDIO_FLUSH_TIMEOUT_S, self.conversation_id)
        self._captions.clear()
        self._save_usage()
        reason = self._session.ended.result() if self._session.ended.done() else "error"
        next_id = self._session.create_item_id()
        self._submit_write("end_call", time=ended_at, reason=reason, next_message_id=next_id)

    def _save_item(self, item: ChatItem) -> None:
        self.saved = self._submit_write("save_message", message=to_row(item))
        self._captions_changed = bool(self._captions)  # the write clears the stored ones
        if item.speaker != USER:
            self._save_usage()

    def _on_audio_written(self, written: asyncio.Future[bool]) -> None:
        self._count_loss(written)
        if written.result() and not self._has_audio:
            self._has_audio = True
            self._submit_write("set_columns", values={"recording_location": self._location})

    def _save_usage(self) -> None:
        """Queue the call's usage since the previous write, at the current prices."""
        usage: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for (engine, unit), amount in self._session.usage.items():
            usage[engine][unit] = amount
            if price := self._settings.get_price(engine):
                usage[engine]["cost"] = usage[engine].get("cost", 0) + price.compute_cost(
                    unit, amount
                )
        counts = {name: n - self._stored_counts[name] for name, n in self._session.counts.items()}
        if not self._submit_write(
            "add_usage", counts=counts, usage=usage
        ).done():  # done means refused
            self._session.usage.clear()
            self._stored_counts = self._session.counts.copy()

    def _submit_write(self, type: str, **fields: Any) -> asyncio.Future[bool]:
        operation = {"type": type, "sequence": next(self._sequence), **self._get_ids(), **fields}
        written = self._store.record_queue.submit(operation)
        written.add_done_callback(self._count_loss)
        return written

    def _count_loss(self, written: asyncio.Future[bool]) -> None:
        if not written.result():
            self._session.counts["writes_lost"] += 1

    def _get_ids(self) -> dict[str, str]:
        return {"conversation_id": self.conversation_id, "call_id": self._session.id}
