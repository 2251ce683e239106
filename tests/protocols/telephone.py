"""A fake of Twilio's side of a call, written from its documentation."""

import asyncio
import time
from collections import deque
from urllib.parse import urlencode
from xml.etree import ElementTree

from twilio.request_validator import RequestValidator
from yarl import URL

from talkover.loadtest.realtime import WebSocketCaller

AUTH_TOKEN = "twilio-token-for-tests"
WEBHOOK_FORM = {"CallSid": "CA1", "From": "+15550100", "To": "+15550101", "CallerName": ""}


def create_signature_header(url, form=None, token=AUTH_TOKEN):
    return {"X-Twilio-Signature": RequestValidator(token).compute_signature(url, form or {})}


async def open_stream(api):
    """Return the WebSocket of a started stream, for a test that sends its own messages."""
    headers = create_signature_header(f"{api.url}/api/twilio/voice", WEBHOOK_FORM)
    twiml = await api("POST", "/api/twilio/voice", data=WEBHOOK_FORM, headers=headers)
    stream = ElementTree.fromstring(twiml).find("Connect/Stream")
    socket = await api.http.ws_connect(
        "/api/twilio/stream", headers=create_signature_header(stream.get("url"))
    )
    await socket.send_json(create_start_message(stream))
    return socket


def create_start_message(stream):
    parameters = {p.get("name"): p.get("value") for p in stream}
    return {"event": "start", "start": {"streamSid": "MZ1", "customParameters": parameters}}


class Telephone(WebSocketCaller):
    """It plays what it is sent after `delay_s`, and echoes marks as it reaches them."""

    format = "audio/pcmu"
    delay_s = 0

    def __init__(self, http, clock):
        super().__init__(http, clock)
        self.clear_count = 0
        self._queue = deque()

    async def _dial(self, options):
        started_at, path = time.monotonic(), f"/api/twilio/voice?{urlencode(options)}".rstrip("?")
        headers = create_signature_header(f"{self._http._base_url.origin()}{path}", WEBHOOK_FORM)
        async with self._http.post(
            URL(path, encoded=True), data=WEBHOOK_FORM, headers=headers
        ) as response:
            self.twiml = ElementTree.fromstring(await response.text())
        stream = self.twiml.find("Connect/Stream")
        await self._open(
            URL(stream.get("url")).path, headers=create_signature_header(stream.get("url"))
        )
        self.queue_message({"event": "connected", "protocol": "Call", "version": "1.0.0"})
        self.start = create_start_message(stream)
        self.queue_message(self.start)
        await asyncio.sleep(0)
        return started_at

    def press_keys(self, digits):
        for digit in digits:
            self.queue_message(
                {
                    "event": "dtmf",
                    "streamSid": "MZ1",
                    "dtmf": {"track": "inbound_track", "digit": digit},
                }
            )

    def _send_frame(self):
        self.queue_message(
            {
                "event": "media",
                "streamSid": "MZ1",
                "media": {"track": "inbound", "payload": self._encode_next_frame()},
            }
        )
        self._play_due_messages()

    def _on_message(self, message):
        assert message["streamSid"] == "MZ1"
        if message["event"] == "clear":
            self.clear_count += 1
            self._queue = deque((0, m) for _, m in self._queue if m["event"] == "mark")
        else:
            self._queue.append((time.monotonic() + self.delay_s, message))
        self._play_due_messages()

    def _play_due_messages(self):
        while self._queue and self._queue[0][0] <= time.monotonic():
            _, message = self._queue.popleft()
            self.queue_message(message) if message["event"] == "mark" else self._play(
                message["media"]["payload"]
            )
