from talkover.transports.message_queue import MessageQueue


async def test_the_bound_is_in_bytes_and_closing_keeps_the_queued_messages():
    queue = MessageQueue(max_bytes=25_000)
    assert [queue.try_put(bytes(10_000)) for _ in range(3)] == [True, True, False]
    assert queue.try_put("small")
    queue.close()
    assert not queue.try_put("late")
    assert [len(message) async for message in queue] == [10_000, 10_000, 5]
