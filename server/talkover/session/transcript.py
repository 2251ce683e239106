"""A conversation's history, and the events that keep captions and the store in sync with it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import count

from talkover.chat.history import History
from talkover.chat.items import USER, ChatItem, Message, ToolCallItem
from talkover.session.consent import RecordingConsent
from talkover.session.events import CaptionUpdated, EmitEvent, ItemRecorded
from talkover.turns.events import Commit


class TranscriptLog:
    """Continues `history`, with item IDs from `first_id` on. `consent` inspects caller text."""

    def __init__(
        self, history: Iterable[ChatItem], emit: EmitEvent, first_id: int, consent: RecordingConsent
    ) -> None:
        self.history = History(history)
        self._emit = emit
        self._consent = consent
        self._ids = count(max([first_id, *(item.id + 1 for item in self.history)]))
        self._caller_caption: Message | None = None

    def create_item_id(self) -> int:
        """Return an ID that no item of the conversation has."""
        return next(self._ids)

    def emit_caption(self, message: Message, is_final: bool = False) -> None:
        """Emit `message` as a caption, which is provisional unless `is_final`."""
        self._emit(CaptionUpdated(message, is_final))

    def record_item(self, item: ChatItem) -> None:
        """Append `item` to the history, store it, and emit its final caption if it is a message."""
        if isinstance(item, ToolCallItem):
            self.history = self.history.append_items(item)
            self._emit(ItemRecorded(item))
            return
        message = self._consent.inspect_turn(item) if item.speaker == USER else item
        if message.text or message.unheard:
            self.history = self.history.append_items(message)
        if message.text:
            self._emit(ItemRecorded(message))
        self.emit_caption(message, is_final=True)

    def truncate_message(self, message_id: int, text: str) -> None:
        """Replace the item `message_id` by an interrupted message with `text`, possibly empty."""
        for old in [item for item in self.history if item.id == message_id]:
            message = old if isinstance(old, Message) else Message(old.speaker, "", id=message_id)
            new = replace(message, text=text, interrupted=True)
            self.history = History(new if item is old else item for item in self.history)
            self._emit(ItemRecorded(new))

    def append_items(self, items: Iterable[ChatItem]) -> None:
        """Append `items`, which are already stored, to the history."""
        self.history = self.history.append_items(*items)

    def remove_items(self, items: Collection[ChatItem]) -> None:
        """Remove `items` from the history, but not from the store."""
        self.history = History(item for item in self.history if item not in items)

    def update_caller_caption(self, text: str, now_ms: int) -> None:
        """Emit the caller's utterance up to `now_ms` if `text` changed. Empty text removes it."""
        if text != (self._caller_caption.text if self._caller_caption else ""):
            self._consent.inspect_caption(text)
            caption = self._caller_caption or Message(USER, "", now_ms, id=self.create_item_id())
            self.emit_caption(replace(caption, text=text, end_ms=now_ms), is_final=not text)
            self._caller_caption = replace(caption, text=text) if text else None

    def preview_commit(self, text: str, amends: bool) -> History:
        """Return the history after a commit of `text`, which replaces the last turn if `amends`."""
        history = self._split_last_message()[0] if amends else self.history
        return history.append_items(Message(USER, text))

    def commit_turn(self, commit: Commit, is_interrupted: bool = False) -> None:
        """Record the caller's turn `commit`. `is_interrupted` means that the call ended in it."""
        client_id = commit.client_id
        if commit.amends:
            self.update_caller_caption("", commit.end_ms)
            self.history, amended = self._split_last_message()
            message_id, client_id = amended.id, client_id or amended.client_id
        else:
            message_id = self._caller_caption.id if self._caller_caption else self.create_item_id()
            self._caller_caption = None
        self.record_item(
            Message(
                USER,
                commit.text,
                commit.start_ms,
                commit.end_ms,
                is_interrupted,
                id=message_id,
                word_times=commit.word_times,
                client_id=client_id,
            )
        )

    def find_by_client_id(self, client_id: str) -> Message | None:
        """Return the message that has `client_id`, or None."""
        return next((m for m in self.history.get_utterances() if m.client_id == client_id), None)

    def _split_last_message(self) -> tuple[History, Message]:
        last = self.history.get_utterances()[-1]
        return History(item for item in self.history if item is not last), last
