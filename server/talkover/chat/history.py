"""A conversation's immutable history."""

from itertools import groupby

from talkover.chat.items import USER, ChatItem, Message, ToolCallItem
from talkover.chat.prompt import ChatMessage

PENDING_RESULT = "It has started, and its outcome is not known yet. Do not call it again."


class History(tuple[ChatItem, ...]):
    """Chat items, oldest first."""

    def append_items(self, *items: ChatItem) -> History:
        """Return a copy that ends with `items`."""
        return History((*self, *items))

    def get_utterances(self) -> list[Message]:
        """Return the messages, without tool calls and results."""
        return [item for item in self if isinstance(item, Message)]

    def without_control_messages(self) -> History:
        """Return the history that an agent sees."""
        return History(item for item in self if not (isinstance(item, Message) and item.is_control))

    def messages(self, system: str | None = None) -> list[ChatMessage]:
        """Return a chat prompt that starts with the `system` prompt, if there is one.

        Consecutive messages of one role are merged, because many chat templates require roles to
        alternate.
        """
        chat: list[ChatMessage] = [{"role": "system", "content": system}] if system else []
        items = (item for item in self if item.text or isinstance(item, ToolCallItem))
        for key, group in groupby(
            items, lambda item: item if isinstance(item, ToolCallItem) else item.speaker == USER
        ):
            if isinstance(key, ToolCallItem):
                content = PENDING_RESULT if key.result is None else key.result
                chat.append(
                    ChatMessage(
                        role="tool",
                        content=content,
                        call_id=key.call_id,
                        name=key.name,
                        arguments=key.arguments,
                    )
                )
            else:
                content = " ".join(message.text for message in group)
                chat.append({"role": "user" if key else "assistant", "content": content})
        return chat
