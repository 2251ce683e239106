"""Twilio Media Streams as a protocol adapter."""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import count
from typing import override

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from talkover.agents.protocol import Agent, Step, Turn
from talkover.audio import codecs
from talkover.audio.dtmf import DtmfFilter
from talkover.audio.frames import IN_RATE, OUT_RATE
from talkover.calls.adapter import ProtocolAdapter
from talkover.chat.history import History
from talkover.chat.items import USER, Message
from talkover.chat.prompt import Say
from talkover.session.events import (
    AudioPlayed,
    CallerSpeakingChanged,
    CallEvent,
    CaptionUpdated,
    PlaybackStopped,
    ReplyEnded,
)
from talkover.session.pipeline import Pipeline
from talkover.transports.base import Data, Transport

MAX_MESSAGE_BYTES = 65_536
MAX_PENDING_MARKS = 1000


class StreamStart(BaseModel):
    """The body of a `start` message, with the parameters from the webhook's TwiML."""

    stream_sid: str = Field(alias="streamSid")
    custom_parameters: dict[str, str] = Field({}, alias="customParameters")


class _EventBody(BaseModel):
    payload: Base64Bytes = b""
    track: str = "inbound"
    name: str = ""
    digit: str = Field("", pattern=r"^[0-9*#A-D]?$")


class StreamMessage(BaseModel):
    """A message from Twilio. The field that `event` names holds its body."""

    event: str
    start: StreamStart | None = None
    media: _EventBody | None = None
    mark: _EventBody | None = None
    dtmf: _EventBody | None = None


class TwilioAdapter(ProtocolAdapter):
    """The stream `stream_sid` on `transport`.

    Twilio queues the audio that it is sent, so a mark follows each word to track its playback.
    """

    def __init__(self, transport: Transport, stream_sid: str) -> None:
        super().__init__(transport)
        self._stream_sid = stream_sid
        self._decoder = codecs.AudioDecoder("audio/pcmu", IN_RATE)
        self._encoder = codecs.AudioEncoder(OUT_RATE, "audio/pcmu")
        self._mark_names = map(str, count())
        self._pending_marks: dict[str, tuple[int, int]] = {}
        """By mark name: the message ID, and the index of the word that the mark follows."""
        self._played_word_counts: dict[int, int] = {}
        """By message ID, for the messages whose queued audio was cleared."""
        self._dtmf_filter = DtmfFilter()

    @override
    def publish_event(self, event: CallEvent, saved: asyncio.Future[bool]) -> None:
        self.send_event(event)  # Twilio is sent no captions, so nothing waits for `saved`

    @override
    def send_event(self, event: CallEvent) -> None:
        match event:
            case AudioPlayed(frame):
                payload = base64.b64encode(self._encoder.feed(frame)).decode()
                self._send_message("media", media={"payload": payload})
            case CaptionUpdated(message, is_final=False) if message.speaker != USER:
                self._send_mark(message)
            case PlaybackStopped():
                self._clear_queued_audio()
            case CallerSpeakingChanged(is_speaking=True) if self._pending_marks:
                self._clear_queued_audio()  # the whole reply was sent, and is still playing
                self._truncate_cleared_messages()
            case ReplyEnded():
                self._truncate_cleared_messages()

    @override
    async def handle_message(self, data: Data) -> None:
        with suppress(ValidationError):  # the protocol has no error message
            message = StreamMessage.model_validate_json(data)
            if message.media and message.media.track == "inbound":
                pcm = self._decoder.feed(message.media.payload)
                if not self._session.pipeline.plain_digits:
                    pcm = self._dtmf_filter.filter_audio(pcm)
                await self.transport.feed_audio(pcm)
            elif message.mark:
                self._pending_marks.pop(message.mark.name, None)
            elif message.dtmf and message.dtmf.digit:
                await self.transport.drain_audio()
                self._session.press_key(message.dtmf.digit)
            elif message.event == "stop":
                await self.transport.feed_audio(self._dtmf_filter.flush())
                self._session.end("caller_ended")

    def _send_mark(self, message: Message) -> None:
        self._played_word_counts.pop(message.id, None)  # playback has resumed
        if len(self._pending_marks) < MAX_PENDING_MARKS:
            name = next(self._mark_names)
            self._pending_marks[name] = message.id, len(message.text.split()) - 1
            self._send_message("mark", mark={"name": name})

    def _clear_queued_audio(self) -> None:
        """Twilio returns the pending marks after `clear`, though their words were not played."""
        self._send_message("clear")
        self._played_word_counts |= dict(reversed(self._pending_marks.values()))
        self._pending_marks.clear()

    def _truncate_cleared_messages(self) -> None:
        for item in self._session.history:
            if (word_count := self._played_word_counts.pop(item.id, None)) is not None:
                self._session.truncate_message(item.id, " ".join(item.text.split()[:word_count]))

    def _send_message(self, event: str, **fields: object) -> None:
        message = {"event": event, "streamSid": self._stream_sid, **fields}
        self.transport.send_message(json.dumps(message))


def add_greeting(pipeline: Pipeline) -> Pipeline:
    """Return `pipeline`, with a fixed greeting if its agent does not open a new conversation."""
    if pipeline.speaks_first(History()):
        return pipeline
    agent: Agent = pipeline.agent

    async def greet_then_reply(turn: Turn) -> AsyncGenerator[Step]:
        if not turn.history:
            yield Say(turn.language.greeting)
            return
        async with aclosing(agent(turn)) as steps:
            async for step in steps:
                yield step

    return replace(pipeline, agent=greet_then_reply, speaks_first=lambda history: not history)
