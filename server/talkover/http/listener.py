"""Accepts connections up to a limit that leaves file descriptors for calls and the store."""

import asyncio
import logging
import socket
import ssl
import sys
from contextlib import suppress

from aiohttp import web

from talkover.http.connection import Connection, track_requests
from talkover.telemetry.metrics import Metrics

if sys.platform != "win32":
    import resource

log = logging.getLogger(__name__)

SPARE_CONNECTIONS = 2048  # beyond two per call; bounds memory where descriptors are plentiful
DESCRIPTORS_PER_CONNECTION = 3  # its socket, a file that it is sent, and one for the reserve
MACOS_OPEN_MAX = 10_240  # macOS reports an infinite hard limit, but rejects it as a soft limit
ACCEPT_RETRY_DELAY_S = 1


def raise_descriptor_limit() -> None:
    """Raise the soft `RLIMIT_NOFILE` to the hard limit."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        target = max(soft, MACOS_OPEN_MAX) if hard == resource.RLIM_INFINITY else hard
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard))


def get_connection_limit(max_calls: int) -> int:
    """Return the connection limit for `max_calls`, capped by the file descriptor limit."""
    limit = SPARE_CONNECTIONS + 2 * max_calls
    if sys.platform != "win32":
        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != resource.RLIM_INFINITY:
            return min(limit, soft // DESCRIPTORS_PER_CONNECTION)
    return limit


class ConnectionListener:
    """Accepts up to `max_connections` for `server`, over `tls` if it is set.

    Replaces aiohttp's `TCPSite`, which has no limit and cannot see a TLS handshake.
    """

    def __init__(
        self, server: web.Server, tls: ssl.SSLContext | None, max_connections: int, metrics: Metrics
    ) -> None:
        self._server = server
        self._tls = tls
        self._max_connections = max_connections
        self._metrics = metrics
        self.sockets: list[socket.socket] = []
        # Ordered sets, oldest first. A connection is idle until a request's headers are complete.
        self._idle: dict[Connection, None] = {}
        self._active: dict[Connection, None] = {}
        track_requests(server)

    async def bind(self, host: str, port: int, reuse_port: bool) -> None:
        """Listen on every address of `host`, or raise `OSError`."""
        bound = await asyncio.get_running_loop().create_server(
            asyncio.Protocol, host, port, reuse_port=reuse_port, start_serving=False
        )
        self.sockets = [bound_socket.dup() for bound_socket in bound.sockets]
        bound.close()
        for listening_socket in self.sockets:
            listening_socket.setblocking(False)
            listening_socket.listen(socket.SOMAXCONN)

    async def accept_connections(self, listening_socket: socket.socket) -> None:
        """Accept from `listening_socket` until cancelled. At the limit, evict or refuse."""
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listening_socket)
            except ConnectionError:  # reset while it was in the backlog
                continue
            except OSError as error:
                log.error("A connection could not be accepted: %s", error)
                await asyncio.sleep(0 if self._evict_connection() else ACCEPT_RETRY_DELAY_S)
                continue
            is_full = len(self._idle) + len(self._active) >= self._max_connections
            if is_full and not self._evict_connection():
                self._metrics.dropped_connections.labels("refused").inc()
                client.close()
            else:
                connection = Connection(self._server, self._metrics, self._update_connection)
                self._update_connection(connection)
                connection.open_socket(client, self._tls)
            await asyncio.sleep(0)  # a full backlog must not starve the event loop

    def close_sockets(self) -> None:
        """Stop listening. Established connections stay open."""
        for listening_socket in self.sockets:
            listening_socket.close()

    def abort_connections(self) -> None:
        """Close every connection without flushing it."""
        for connection in [*self._idle, *self._active]:
            connection.abort()

    def _update_connection(self, connection: Connection) -> None:
        self._idle.pop(connection, None)
        self._active.pop(connection, None)
        if not connection.is_closed:
            (self._idle if connection.active_request is None else self._active)[connection] = None

    def _evict_connection(self) -> bool:
        """Abort the oldest idle connection or pending transfer; return False if there is none.

        While few are idle, those are new connections that have yet to send their request, so a
        transfer goes first. A WebSocket, or a request that waits for the server, is never evicted.
        """
        evicted = next(iter(self._idle), None)
        if len(self._idle) <= self._max_connections // 4:
            evicted = next((c for c in self._active if c.is_transfer_pending), evicted)
        if evicted:
            evicted.abort("evicted")
        return evicted is not None
