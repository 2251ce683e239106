"""Groups telephone key presses into entries, and masks those that may be secrets."""

from dataclasses import dataclass

from talkover.chat.history import History
from talkover.chat.items import USER
from talkover.text.key_masks import MIN_SECRET_KEYS, KeyMasks
from talkover.text.language import Language
from talkover.turns.events import TextInput

TERMINATOR = "#"
MAX_KEYS = 64
MIN_PIN_KEYS = 4
PLAIN_TIMEOUT_MS = 1200  # with `plain_digits`, where a split entry leaks nothing
INTER_KEY_TIMEOUT_MS = 4000
SECRET_TIMEOUT_MS = 10_000  # for an incomplete PIN, and for continuing a submitted entry


@dataclass(frozen=True)
class _OpenEntry:
    """An entry that was submitted by timeout, so that further keys may belong to it."""

    text_input: TextInput
    last_press_ms: int


class Keypad:
    """One call's DTMF input in `language`. With `plain_digits`, no entry is masked."""

    def __init__(self, language: Language, plain_digits: bool) -> None:
        self.masks = KeyMasks(language.digit_names.split())
        self._secret_names = language.secret_names
        self._plain_digits = plain_digits
        self._keys = ""
        self._last_press_ms = 0
        self._expects_secret = False
        self._previous: _OpenEntry | None = None

    @property
    def has_pending_keys(self) -> bool:
        """Whether keys were pressed that are in no submitted entry yet."""
        return bool(self._keys)

    def may_continue_entry(self, history: History, now: int) -> bool:
        """Whether the last message of `history` is an entry that a key at `now` would continue."""
        if self._previous is None or not history or history[-1].speaker != USER:
            return False
        is_recent = self.has_pending_keys or now - self._previous.last_press_ms <= SECRET_TIMEOUT_MS
        return is_recent and history[-1].text == self._previous.text_input.text

    def press_key(self, key: str, history: History, now: int) -> TextInput | None:
        """Add `key` at `now`, and return the entry if it is complete. `history` has the prompt."""
        if not self._keys:
            self._previous = self._previous if self.may_continue_entry(history, now) else None
            prompt = next(
                (m for m in reversed(history.get_utterances()) if m.speaker != USER), None
            )
            text = f"{prompt.text} {prompt.unheard}" if prompt else ""
            self._expects_secret = self._secret_names.search(text)
        self._keys, self._last_press_ms = self._keys + key, now
        is_complete = key == TERMINATOR or len(self._join_keys(history)) >= MAX_KEYS
        return self._submit_entry(history) if is_complete else None

    def poll_entry(self, history: History, now: int) -> TextInput | None:
        """Return the entry that follows `history`, if the inter-key timeout expired at `now`."""
        timeout_ms = INTER_KEY_TIMEOUT_MS
        if self._plain_digits:
            timeout_ms = PLAIN_TIMEOUT_MS
        elif self._expects_secret and len(self._join_keys(history)) < MIN_PIN_KEYS:
            timeout_ms = SECRET_TIMEOUT_MS
        if not self._keys or now - self._last_press_ms < timeout_ms:
            return None
        text_input = self._submit_entry(history)
        self._previous = None if self._plain_digits else _OpenEntry(text_input, self._last_press_ms)
        return text_input

    def flush_entry(self, history: History) -> TextInput | None:
        """Return the pending keys when the call ends. They may be the start of a secret."""
        return self._submit_entry(history, self._expects_secret) if self._keys else None

    def _join_keys(self, history: History) -> str:
        if self._previous and self.may_continue_entry(history, self._last_press_ms):
            return self._previous.text_input.keys + self._keys
        return self._keys

    def _submit_entry(self, history: History, is_secret: bool = False) -> TextInput:
        keys = self._join_keys(history)
        amends = keys != self._keys
        keys = keys.removesuffix(TERMINATOR) or TERMINATOR
        is_secret |= len(keys) >= MIN_SECRET_KEYS or (amends and len(keys) > 1)
        self._keys, self._previous = "", None
        text = self.masks.add_secret(keys) if is_secret and not self._plain_digits else keys
        return TextInput(text, keys=keys, amends=amends)
