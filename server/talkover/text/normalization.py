"""Text normalization for speech synthesis: removes markup, emoji, reasoning and code blocks."""

import re
import unicodedata

HIDDEN_BLOCKS = {"<think>": "</think>", "<thinking>": "</thinking>", "```": "```"}
_OPENING_DELIMITER = re.compile("|".join(HIDDEN_BLOCKS))
_LINK_TARGET = re.compile(r"\]\(\S*\)")
_URL = re.compile(r"<?(?:https?://(?:www\.)?|www\.)([\w-]+(?:\.[\w-]+)*)\S*?([.,;:!?)\"]*)$")
_MARKUP = re.compile(r"</?[a-zA-Z]+/?>|<\|\w+\|>|[*`~|\[\]\\]|^[#>•]+$|^[-=:|]{2,}$|^#(?=\D)")
_UNSPOKEN_CATEGORIES = ("So", "Sk", "Cf", "Me", "Cc", "Cs", "Co", "Cn")  # emoji, modifiers, joiners


class HiddenBlockFilter:
    """Removes reasoning and code blocks from a stream, wherever its token boundaries are."""

    def __init__(self) -> None:
        self._pending = ""
        self._closing_delimiter: str | None = None

    def feed(self, token: str) -> str:
        """Return the text outside hidden blocks that `token` completes."""
        text, visible = self._pending + token, ""
        while True:
            if self._closing_delimiter:
                _, delimiter, remainder = text.partition(self._closing_delimiter)
                if not delimiter:
                    self._pending = text[-len(self._closing_delimiter) :]
                    return visible
                text, self._closing_delimiter = remainder, None
            elif opening := _OPENING_DELIMITER.search(text):
                visible += text[: opening.start()] + " "
                text, self._closing_delimiter = text[opening.end() :], HIDDEN_BLOCKS[opening[0]]
            else:
                safe_length = len(text) - _get_partial_delimiter_length(text)
                self._pending = text[safe_length:]
                return visible + text[:safe_length]


def _get_partial_delimiter_length(text: str) -> int:
    """Return the length of the suffix of `text` that may be the start of an opening delimiter."""
    lengths = (n for o in HIDDEN_BLOCKS for n in range(1, len(o)) if text.endswith(o[:n]))
    return max(lengths, default=0)


def normalize_word(word: str, dot: str) -> str:
    """Return `word` without Markdown or emoji. A URL becomes its host, with `dot` for each dot."""
    word = _LINK_TARGET.sub("", word)
    word = re.sub(r"(?<=\d)\*(?=\d)", " × ", word)
    word = _MARKUP.sub("", word)
    word = _URL.sub(lambda url: url[1].replace(".", f" {dot} ") + url[2], word)
    characters = (
        c for c in word if c == "°" or unicodedata.category(c) not in _UNSPOKEN_CATEGORIES
    )
    word = "".join(characters).replace("\ufe0f", "")
    return re.sub(r"(?<=[^\W_])_+(?=[^\W_])", " ", word).replace("_", "")
