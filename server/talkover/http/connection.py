"""One HTTP connection, with a deadline for each phase in which it waits for the client."""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast, override

from aiohttp import web
from aiohttp.http import HttpProcessingError

from talkover.errors import RequestError
from talkover.runtime.supervisor import start_task
from talkover.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

TLS_TIMEOUT_S = 10  # for the handshake, and for the shutdown
HEADER_TIMEOUT_S = 15  # from the connection's start, or from the first byte of a later request
KEEP_ALIVE_TIMEOUT_S = 75  # longer than the 60 s of common proxies, which should close first
BODY_TIMEOUT_S, MIN_BODY_BYTES = 20, 2048  # each further MIN_BODY_BYTES renew the timeout
SEND_TIMEOUT_S = 60  # during which the client accepts no byte


class Connection(web.RequestHandler):
    """One connection to `server`. `on_change` is called at each request's start and end, and on
    close.
    """

    def __init__(
        self, server: web.Server, metrics: Metrics, on_change: Callable[[Connection], None]
    ) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # a path may contain a token
            keepalive_timeout=KEEP_ALIVE_TIMEOUT_S,
        )
        self.is_closed = False
        self.active_request: web.BaseRequest | None = None
        self._metrics = metrics
        self._on_change = on_change
        self._open_task: asyncio.Task[None] | None = None
        # aiohttp clears `transport` on close, though unsent bytes keep the descriptor open.
        self._open_transport: asyncio.Transport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._body_byte_count = 0
        self._body_timed_out = False

    @property
    def is_transfer_pending(self) -> bool:
        """Whether a request, other than a WebSocket, waits for the client to send or to read."""
        request = self.active_request
        if request is None or self._payload_parser is not None:
            return False
        return self.writing_paused or not request.content.is_eof()

    def open_socket(self, client: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Take ownership of the accepted socket `client`."""
        self._open_task = start_task(self._connect_socket(client, tls), "http_connection")
        self._open_task.add_done_callback(self._finish_opening)

    def abort(self, reason: str | None = None) -> None:
        """Close without flushing. `reason` labels the `connections_dropped` metric."""
        if reason:
            self._metrics.dropped_connections.labels(reason).inc()
        if self._open_transport:
            self._open_transport.abort()
        elif self._open_task:
            self._open_task.cancel()
        self._mark_closed()

    def start_request(self, request: web.BaseRequest) -> None:
        """Mark `request` as active, and start the body timeout if its body is incomplete."""
        self.active_request = request
        self._cancel_timer()
        if not request.content.is_eof():
            self._renew_body_timer()
        self._on_change(self)

    @override
    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if self._body_timed_out:
            resp.force_close()
        try:
            return await super().finish_response(request, resp, start_time)
        finally:
            self.active_request = None
            self._cancel_timer()
            self._on_change(self)
            if self._body_timed_out:
                self.force_close()  # or aiohttp would wait for the rest of the body

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._open_transport = cast(asyncio.Transport, transport)
        self._start_timer(HEADER_TIMEOUT_S, self._expire_headers)
        super().connection_made(transport)

    @override
    def data_received(self, data: bytes) -> None:
        if self.active_request is None:
            if data and self._timer is None:
                self._start_timer(HEADER_TIMEOUT_S, self._expire_headers)
        elif self._timer:
            self._body_byte_count += len(data)
            if self._body_byte_count >= MIN_BODY_BYTES:
                self._renew_body_timer()
        super().data_received(data)

    @override
    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._mark_closed()

    @override
    def log_exception(self, *args: Any, **kw: Any) -> None:
        """A parser error quotes the request line or a header, either of which may hold a token."""
        if isinstance(error := kw.get("exc_info"), HttpProcessingError):
            log.debug("A request was malformed", extra={"error": type(error).__name__})
        else:
            super().log_exception(*args, **kw)

    async def _connect_socket(self, client: socket.socket, tls: ssl.SSLContext | None) -> None:
        if sys.platform == "linux":
            client.setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(SEND_TIMEOUT_S * 1000)
            )
        timeout_s = TLS_TIMEOUT_S if tls else None
        with suppress(OSError):  # a failed or expired TLS handshake
            await self._loop.connect_accepted_socket(
                lambda: self,
                client,
                ssl=tls,
                ssl_handshake_timeout=timeout_s,
                ssl_shutdown_timeout=timeout_s,
            )

    def _finish_opening(self, _: asyncio.Task[None]) -> None:
        self._open_task = None
        if self._open_transport is None:
            self._mark_closed()

    def _mark_closed(self) -> None:
        self.is_closed, self._open_transport = True, None
        self._cancel_timer()
        self._on_change(self)

    def _expire_headers(self) -> None:
        self._cancel_timer()
        self._metrics.dropped_connections.labels("header_timeout").inc()
        self.force_close()

    def _renew_body_timer(self) -> None:
        self._body_byte_count = 0
        self._start_timer(BODY_TIMEOUT_S, self._expire_body)

    def _expire_body(self) -> None:
        self._cancel_timer()
        if not self.active_request or self.active_request.content.is_eof():
            return
        if self._open_transport and not self._open_transport.is_reading():
            self._renew_body_timer()  # backpressure: the handler is slow, and not the client
            return
        self._body_timed_out = True
        self._metrics.dropped_connections.labels("body_timeout").inc()
        message = f"Under {MIN_BODY_BYTES:,} bytes of the body arrived in {BODY_TIMEOUT_S} s."
        self.active_request.content.set_exception(RequestError(408, "request_timeout", message))

    def _start_timer(self, timeout_s: float, on_expiry: Callable[[], None]) -> None:
        self._cancel_timer()
        if not self.is_closed:
            self._timer = self._loop.call_later(timeout_s, on_expiry)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def track_requests(server: web.Server) -> None:
    """Make `server` report the start of each request to its `Connection`."""
    handle_request = server.request_handler

    def handle_tracked_request(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        cast(Connection, request.protocol).start_request(request)
        return handle_request(request)

    server.request_handler = handle_tracked_request
