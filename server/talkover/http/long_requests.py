"""Requests whose result takes long to compute, or is large to send."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web

from talkover.errors import RequestError

POLL_INTERVAL_S = 0.1
CHUNK_BYTES = 1 << 18


async def cancel_on_disconnect[T](request: web.Request, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine`, and cancel it if the client disconnects, which aiohttp does not do."""
    task = asyncio.create_task(coroutine)
    try:
        while request.transport and not request.transport.is_closing():
            if (await asyncio.wait([task], timeout=POLL_INTERVAL_S))[0]:
                return task.result()
        raise RequestError(499, "client_disconnected", "The client closed the connection.")
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def stream_body(
    request: web.Request, body: bytes, headers: Mapping[str, str]
) -> web.StreamResponse:
    """Send `body` with backpressure, so that no connection buffers its own copy."""
    response = web.StreamResponse(headers=headers)
    response.content_length = len(body)
    with suppress(ConnectionError):
        await response.prepare(request)
        for offset in range(0, len(body) if request.method != "HEAD" else 0, CHUNK_BYTES):
            await response.write(body[offset : offset + CHUNK_BYTES])
            await asyncio.sleep(0)
    return response
