"""Compares two versions of one conversation: the store's and a backup's."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, Any

from talkover.store.archive import AUDIO_CHUNK_BYTES, CRASHED, Row
from talkover.store.blob_storage import BlobStorage

CONSENT_BY_STRICTNESS = None, "given", "declined", "withdrawn"
OGG_MAGIC, OGG_HEADER_BYTES, OGG_MAX_SEGMENTS = b"OggS", 27, 255

type RangeReader = Callable[[int, int], bytes]


@dataclass(frozen=True)
class AudioComparison:
    """How a stored recording relates to a backup's. Sizes and offsets are in bytes."""

    stored_size: int
    backup_size: int
    write_offset: int | None = None
    """Set if the backup extends the stored audio: the page boundary up to which they agree."""
    has_diverged: bool = False


@dataclass(frozen=True)
class Version:
    """One version of a conversation: its `row`, and its `messages` by ID."""

    row: Row
    messages: dict[int, Row]


@dataclass(frozen=True)
class Merge:
    """The writes that merge a backup's version of a conversation into the stored one."""

    changes: Row
    """The columns of the stored row that get a new value."""
    replaces_messages: bool = False
    writes_audio: bool = False
    has_diverged: bool = False


def merge_versions(stored: Version, backup: Version, audio: AudioComparison) -> Merge:
    """Decide what `stored` takes from `backup`. A stricter consent is taken in every case."""
    old, new = stored.row, backup.row
    consent = max(
        old["recording_consent"], new["recording_consent"], key=CONSENT_BY_STRICTNESS.index
    )
    values: Row = {"recording_consent": consent}
    may_be_later, may_be_earlier = _can_precede(stored, backup), _can_precede(backup, stored)
    if audio.has_diverged or not (may_be_later or may_be_earlier):
        return Merge(_find_changes(old, values), has_diverged=True)

    is_later = may_be_later and (not may_be_earlier or _get_progress(new) > _get_progress(old))
    replaces_messages = is_later and stored.messages != backup.messages
    if is_later and (old["end_reason"] == CRASHED or _get_end_time(new) > _get_end_time(old)):
        values |= {name: new[name] for name in ("ended_at", "end_reason", "engines")}
    for name in ("counts", "usage", "first_message_id"):
        values[name] = _merge_totals(old[name], new[name])
    if replaces_messages or stored.messages == backup.messages:
        analyses = [old["analysis"], new["analysis"]]
        values["analysis"] = max(
            analyses[::-1] if replaces_messages else analyses, key=_rank_analysis
        )

    is_refused_since = not is_later and (old["recording_consent"], new["recording_consent"]) in (
        ("withdrawn", None),
        ("withdrawn", "given"),
        ("declined", "given"),
    )
    writes_audio = audio.write_offset is not None and not is_refused_since
    return Merge(_find_changes(old, values), replaces_messages, writes_audio)


def compare_audio(storage: BlobStorage, id: str, source: IO[bytes], size: int) -> AudioComparison:
    """Compare the stored recording with `source`, ignoring a torn last page in either."""

    def read_stored(start: int, end: int) -> bytes:
        return storage.read(id, start, end)

    def read_source(start: int, end: int) -> bytes:
        source.seek(start)
        return source.read(end - start)

    stored_size = storage.get_size(id)
    common_size = _measure_common_prefix(read_stored, read_source, min(stored_size, size))
    if common_size == size:
        return AudioComparison(stored_size, size)
    boundary = 0
    while (page_size := _get_page_size(read_source, boundary)) and (
        boundary + page_size <= common_size
    ):
        boundary += page_size
    if common_size == stored_size or _get_page_size(read_stored, boundary) > stored_size - boundary:
        return AudioComparison(stored_size, size, write_offset=boundary)
    return AudioComparison(stored_size, size, has_diverged=page_size <= size - boundary)


def _can_precede(earlier: Version, later: Version) -> bool:
    """Whether calls that went on from `earlier` can have produced the messages of `later`."""
    # A snapshot of a live call can be amended. A call that crashed without `later` knowing cannot.
    was_in_call = earlier.row["end_reason"] == CRASHED and (
        _count_crashes(earlier.row) <= _count_crashes(later.row)
    )
    for id, message in earlier.messages.items():
        if message == (successor := later.messages.get(id)):
            continue
        if not was_in_call:
            return False
        if successor is None:
            is_reply = message["speaker"] != "user" and not message["tool"]
            if not (is_reply and _has_continued(later, earlier, id)):  # a reply can be retracted
                return False
        elif any(message[name] != successor[name] for name in ("speaker", "start_ms", "client_id")):
            return False
    return True


def _has_continued(later: Version, earlier: Version, message_id: int) -> bool:
    """Whether `later` provably went on after the message `message_id` of `earlier`."""
    is_past = later.row["end_reason"] != CRASHED or max(later.messages, default=0) > message_id
    return is_past and _get_progress(later.row) > _get_progress(earlier.row)


def _get_progress(row: Row) -> tuple[int, datetime]:
    """Return a sort key for versions. A crash's `ended_at` can precede a snapshot of its call."""
    return _count_crashes(row), _get_end_time(row)


def _count_crashes(row: Row) -> int:
    return int(row["counts"].get("crashed_calls", 0))


def _get_end_time(row: Row) -> datetime:
    return row["ended_at"] or datetime.min.replace(tzinfo=UTC)


def _find_changes(row: Row, values: Row) -> Row:
    return {name: value for name, value in values.items() if row[name] != value}


def _merge_totals(first: Any, second: Any) -> Any:
    """Return the maximum of two counters, or of each counter in two nested mappings."""
    if isinstance(first, dict):
        return second | {key: _merge_totals(v, second.get(key, v)) for key, v in first.items()}
    return max(first, second)


def _rank_analysis(analysis: Row | None) -> tuple[int, bool]:
    if analysis is None:
        return -1, False
    return analysis.get("timeline", {}).get("duration_ms", 0), analysis.get("status") == "done"


def _measure_common_prefix(read_first: RangeReader, read_second: RangeReader, limit: int) -> int:
    for start in range(0, limit, AUDIO_CHUNK_BYTES):
        end = min(limit, start + AUDIO_CHUNK_BYTES)
        if (first := read_first(start, end)) != (second := read_second(start, end)):
            pairs = enumerate(zip(first, second, strict=False))
            return start + next((index for index, (a, b) in pairs if a != b), len(first))
    return limit


def _get_page_size(read: RangeReader, offset: int) -> int:
    """Return the declared size of the Ogg page at `offset`, or 0 if no page starts there."""
    header = read(offset, offset + OGG_HEADER_BYTES + OGG_MAX_SEGMENTS)
    if not header or not OGG_MAGIC.startswith(header[: len(OGG_MAGIC)]):
        return 0
    segment_count = sum(header[OGG_HEADER_BYTES - 1 : OGG_HEADER_BYTES])
    lacing = header[OGG_HEADER_BYTES : OGG_HEADER_BYTES + segment_count]
    return OGG_HEADER_BYTES + segment_count + sum(lacing)
