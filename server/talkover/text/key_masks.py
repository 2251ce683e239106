"""Reversible masks for secret keypad entries. The keys exist only in this object's memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

MAX_SECRETS = 64  # per call; older entries are no longer masked or restored
MIN_SECRET_KEYS = 3  # shorter strings occur in ordinary text

_MASK = re.compile(r"\[?keypad entry (\d{1,9})(?:, \d+ keys?)?\]?", re.IGNORECASE)
_SEPARATOR = r"[\s,.–-]{0,3}"


def contains_mask(text: str) -> bool:
    """Return whether `text` contains the mask of a keypad entry."""
    return _MASK.search(text) is not None


class KeyMasks:
    """One call's secrets. `digit_names` are the spoken names of the digits 0 to 9."""

    def __init__(self, digit_names: Sequence[str]) -> None:
        self._spellings = {str(digit): f"(?:{digit}|{n})" for digit, n in enumerate(digit_names)}
        self._digit = re.compile(rf"\d|^\W+$|\b(?:{'|'.join(digit_names)}|[A-D])\b", re.IGNORECASE)
        self._entry_count = 0
        self._keys_by_number: dict[int, str] = {}
        self._patterns: list[tuple[re.Pattern[str], str]] = []

    @property
    def has_secrets(self) -> bool:
        """Whether any entry has been masked."""
        return bool(self._keys_by_number)

    def add_secret(self, keys: str) -> str:
        """Store `keys`, and return the mask that replaces them."""
        self._entry_count += 1
        self._keys_by_number[self._entry_count] = keys
        self._keys_by_number.pop(self._entry_count - MAX_SECRETS, None)
        longest_first = sorted(self._keys_by_number.items(), key=lambda item: -len(item[1]))
        self._patterns = [
            (self._compile_pattern(secret), self._format_mask(number))
            for number, secret in longest_first
            if len(secret) >= MIN_SECRET_KEYS
        ]
        return self._format_mask(self._entry_count)

    def mask_text(self, text: str) -> str:
        """Return `text` with each secret masked, even if its digits are separated or spelled."""
        for pattern, mask in self._patterns:
            text = pattern.sub(mask, text)
        return text

    def mask_value(self, value: Any) -> Any:
        """Return the JSON `value` with the secrets in its strings and numbers masked."""
        return _map_scalars(value, self.mask_text)

    def unmask_value(self, value: Any) -> Any:
        """Return the JSON `value` with each mask in its strings replaced by its keys."""

        def restore_keys(mask: re.Match[str]) -> str:
            return self._keys_by_number.get(int(mask[1]), mask[0])

        return _map_scalars(value, lambda text: _MASK.sub(restore_keys, text))

    def find_safe_length(self, text: str) -> int:
        """Return the length of the prefix of `text` that further text cannot make a secret."""
        words = [*re.finditer(r"\S+", text)]
        length = words.pop().start() if words and not text[-1].isspace() else len(text)
        while words and self._digit.search(words[-1][0]):
            length = words.pop().start()
        return length

    def _format_mask(self, number: int) -> str:
        return f"[keypad entry {number}, {len(self._keys_by_number[number])} keys]"

    def _compile_pattern(self, keys: str) -> re.Pattern[str]:
        spellings = (self._spellings.get(key, re.escape(key)) for key in keys)
        return re.compile(rf"(?<!\d){_SEPARATOR.join(spellings)}(?!\d)", re.IGNORECASE)


def _map_scalars(value: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {convert(key): _map_scalars(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_scalars(item, convert) for item in value]
    if isinstance(value, str | int | float) and (text := convert(str(value))) != str(value):
        return text
    return value
