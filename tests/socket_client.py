"""A text caller over the native WebSocket that resends and reconnects as the page does."""

import asyncio
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgpack

from tests.support import wait_until


class SocketClient:
    def __init__(self, **request):
        self.request = request
        self.events = []
        self.conversation_id = request.get("conversation_id")
        self.unconfirmed = {}
        self.final_texts = {}
        """The last final text of each message ID."""
        self._socket = None

    def get_events(self, type):
        return [event for event in self.events if event["type"] == type]

    async def send(self, type, **fields):
        if self._socket is not None:
            with suppress(ConnectionError):
                await self._socket.send_bytes(msgpack.packb({"type": type, **fields}))

    async def say(self, text):
        self.unconfirmed[text] = text
        await self.send("user:text", text=text, id=text)

    async def say_and_confirm(self, text):
        await self.say(text)
        await wait_until(lambda: text not in self.unconfirmed)

    async def hang_up(self):
        ended_count = len(self.get_events("conversation:ended"))
        await self.send("conversation:end")
        await wait_until(lambda: len(self.get_events("conversation:ended")) > ended_count)

    async def run(self, url):
        """Run one call, until its socket closes."""
        resume = {"conversation_id": self.conversation_id} if self.conversation_id else {}
        async with aiohttp.ClientSession(url) as http, http.ws_connect("/api/calls/socket") as ws:
            await ws.send_bytes(msgpack.packb({"type": "call:start"} | self.request | resume))
            try:
                async for message in ws:
                    if message.type == aiohttp.WSMsgType.BINARY:
                        await self._receive(ws, msgpack.unpackb(message.data))
            finally:
                self._socket = None

    @asynccontextmanager
    async def connect(self, url):
        task = asyncio.create_task(self.run(url))
        try:
            await wait_until(lambda: self._socket is not None or task.done())
            yield self
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _receive(self, ws, event):
        if event["type"] != "audio":
            self.events.append(event)
        if event["type"] == "conversation:started":
            self.conversation_id, self._socket = event["conversation_id"], ws
            for id, text in [*self.unconfirmed.items()]:
                await self.send("user:text", text=text, id=id)
        elif event["type"] == "transcript:update" and event["final"]:
            self.final_texts[event["id"]] = event["text"]
            self.unconfirmed.pop(event["client_id"], None)
