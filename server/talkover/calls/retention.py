"""Data retention: deletes conversations older than `keep_days`, and expired credentials."""

import logging
from datetime import UTC, datetime, timedelta

from talkover.calls.manager import CallManager
from talkover.store import Store, StoreError

log = logging.getLogger(__name__)


async def apply_retention(store: Store, call_manager: CallManager, keep_days: float | None) -> None:
    """Delete expired grants from `store`, and conversations older than `keep_days` if it is set.

    `call_manager` first ends any live call in such a conversation.
    """
    if keep_days:
        await _delete_conversations(store, call_manager, datetime.now(UTC) - timedelta(keep_days))
    await store.grants.delete_expired()


async def _delete_conversations(store: Store, call_manager: CallManager, cutoff: datetime) -> None:
    deleted_count = 0
    for conversation_id in await store.conversations.list_inactive_since(cutoff):
        try:
            async with call_manager.take_over(conversation_id, "deleted"):
                await store.delete(conversation_id)
            deleted_count += 1
        except StoreError as error:
            log.error(
                "Conversation %s is past keep_days, and cannot be deleted: %s",
                conversation_id,
                error,
            )
            if not store.is_healthy:
                break
    if deleted_count:
        log.info("Deleted old conversations", extra={"conversations": deleted_count})
        await store.scrub()
