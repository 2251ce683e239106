"""The full-text index: FTS5 in SQLite, a tsvector in PostgreSQL."""

import re
import unicodedata

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY, TSQUERY

from talkover.store.database import is_sqlite
from talkover.store.tables import conversations, messages, search

MAX_PREVIEW_CHARS = 140
MAX_WORD_CHARS, MAX_INDEXED_WORDS = 40, 20_000  # a tsvector is limited to 1 MB


def index_conversation(db: sa.Connection, id: str) -> None:
    """Rebuild the search entry of conversation `id` from its messages, topic and cast."""
    row = db.execute(conversations.select().filter_by(id=id).with_for_update()).first()
    if row is None:
        return
    message_texts = sa.select(messages.c.text).filter_by(conversation_id=id).order_by(messages.c.id)
    lines = [
        *db.scalars(message_texts),
        row.topic,
        ", ".join(character["name"] for character in row.cast),
    ]
    text = "\n".join(filter(None, lines))
    entry = search.insert().values(rowid=row.number, text=text)
    if not is_sqlite(db):
        words = [*dict.fromkeys(_tokenize(text))][:MAX_INDEXED_WORDS]
        entry = entry.values(words=sa.func.array_to_tsvector(sa.cast(words, ARRAY(sa.Text))))
    db.execute(search.delete().filter_by(rowid=row.number))
    db.execute(entry)
    db.execute(conversations.update().filter_by(id=id).values(indexed=True))


def build_match_condition(db: sa.Connection, text: str) -> sa.ColumnElement[bool] | None:
    """Return a condition that matches every word of `text`, or None if it has no words.

    The last word matches as a prefix. Words are quoted, so that none is parsed as an operator.
    """
    if not (words := _tokenize(text)):
        return None
    if is_sqlite(db):
        return search.c.text.match(" ".join(f'"{word}"' for word in re.findall(r"\w+", text)) + "*")
    query = " & ".join(f"'{word}'" for word in words) + ":*"
    return search.c.words.bool_op("@@")(sa.cast(query, TSQUERY))


def get_preview(db: sa.Connection, number: int, words: str) -> str:
    """Return an excerpt of conversation `number` at the first of `words`, or else its start."""
    text = db.scalar(sa.select(search.c.text).filter_by(rowid=number)) or ""
    first_word = "".join(re.findall(r"\w+", words)[:1])
    match = re.search(rf"\b{first_word}", text, re.IGNORECASE)
    match_index = match.start() if match else 0
    line_start = text.rfind("\n", 0, match_index) + 1
    word_start = text.rfind(" ", 0, max(0, match_index - MAX_PREVIEW_CHARS // 2)) + 1
    start = max(line_start, word_start)
    return text[start : start + MAX_PREVIEW_CHARS].replace("\n", " ")


def _tokenize(text: str) -> list[str]:
    unaccented = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    return [word[:MAX_WORD_CHARS] for word in re.findall(r"[^\W_]+", unaccented)]
