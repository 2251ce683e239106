"""The backup, restore and token rotation commands. A server may be using the same store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from talkover.errors import SetupError
from talkover.http.auth.admin_tokens import AdminTokens
from talkover.modes.builtin import load_seed_rows
from talkover.settings import Settings
from talkover.store import Store, backup
from talkover.store.blob_storage import DirectoryStorage
from talkover.store.restore import RestoreReport, restore_backup

MAX_LISTED_NAMES = 20
# For each kind of outcome: its label, and whether the names or IDs are listed after the count.
RESTORE_LABELS = {
    "conversation_added": ("Conversations added", False),
    "conversation_undeleted": ("  of which had been deleted here", True),
    "conversation_updated": ("Conversations updated to a later version", False),
    "recording_added": ("Recordings added or extended", False),
    "character_added": ("Characters added", True),
    "character_replaced": ("Default characters replaced by the backup's version", True),
    "script_added": ("Scripts added", True),
    "script_replaced": ("Default scripts replaced by the backup's version", True),
    "invitation_added": ("Invitations added, whose links now work", True),
    "invitation_revoked": ("Invitations revoked, as in the backup", True),
    "character_kept": ("Characters kept, although the backup's version differs", True),
    "script_kept": ("Scripts kept, although the backup's version differs", True),
    "conversation_diverged": ("Conversations kept, because they diverged from the backup", True),
    "conversation_live": ("Conversations skipped, because a call is live (restore again)", True),
}


async def back_up(
    settings: Settings, path: Path, *, allow_missing_recordings: bool = False
) -> None:
    """Write a backup of the store of `settings` to `path`, and print its counts.

    A missing recording raises `SetupError`, unless `allow_missing_recordings` is set.
    """
    default_storage = DirectoryStorage(settings.data_dir.expanduser() / "recordings")
    async with _create_store(settings) as store:
        if store.file and not store.file.exists():
            raise SetupError(f"There is no {store.file}. See --data-dir and --database-url.")
        if await store.has_orphan_journals():  # they contain turns that callers saw as final
            await store.open(load_seed_rows())
        report = await backup.create_backup(
            store, path, default_storage, allow_missing_recordings=allow_missing_recordings
        )
    print(
        f"{path} holds {report.conversation_count} conversations "
        f"and {report.recording_count} recordings."
    )
    if report.missing_locations:
        print(backup.describe_missing_recordings(report, store.recordings.storage))


async def restore(settings: Settings, path: Path) -> None:
    """Merge the backup at `path` into the store of `settings`, and print what changed."""
    report = RestoreReport()
    async with _create_store(settings) as store:
        try:
            await restore_backup(store, path, load_seed_rows(), report)
        except SetupError:
            if report.names:
                print(f"{_describe_restore(report)}\nThe restore is incomplete. Run it again.")
            raise
    print(_describe_restore(report))


def _describe_restore(report: RestoreReport) -> str:
    lines = []
    for kind, (label, lists_names) in RESTORE_LABELS.items():
        if (names := report.names.get(kind, [])) or kind == "conversation_added":
            listed = [*dict.fromkeys(names)]
            if kind.startswith("conversation") and len(listed) > MAX_LISTED_NAMES:
                listed[MAX_LISTED_NAMES:] = ["..."]
            suffix = f" ({', '.join(listed)})" if lists_names else ""
            lines.append(f"{label}: {len(names)}{suffix}")
    return "\n".join(lines)


async def replace_admin_token(settings: Settings) -> None:
    """Rotate the generated admin token in the store of `settings`, and print the new one."""
    if settings.admin_token:
        raise SetupError("The admin token is set by TALKOVER_ADMIN_TOKEN. Change it there.")
    async with _create_store(settings) as store:
        await store.open(load_seed_rows())
        print(await AdminTokens(settings, store.grants).rotate())


@asynccontextmanager
async def _create_store(settings: Settings) -> AsyncIterator[Store]:
    store = Store(settings)
    try:
        yield store
    finally:
        await store.close()
