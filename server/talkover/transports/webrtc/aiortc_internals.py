"""Every use of aiortc's and aioice's private APIs. Its test fails if one of them changes.

aiortc still negotiates, connects, encrypts and carries the data channel. Its RTP sender and
receiver are never started: they cost a thread and an executor hop per call, and delay packets by
80 ms. So no RTCP reports are sent either.
"""

import asyncio
import errno
import random
import secrets
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, cast, override

import pylibsrtp
from aioice import Candidate, ice, stun
from aioice.candidate import candidate_foundation, candidate_priority
from aiortc import RTCRtpTransceiver
from aiortc.rtp import RtpPacket, is_rtcp

from talkover.audio.opus import RTP_TICKS_PER_FRAME

MAX_QUEUED_DATAGRAMS = 512  # datagrams of DTLS, for which aioice has an unbounded queue

STUN_TIMEOUT_S = 1

_HEADER = struct.Struct("!BBHII")
_PLAIN_RTP = 0x80


@dataclass(frozen=True)
class IceSettings:
    """How callers reach this host. `ports` is an inclusive range of UDP ports."""

    stun_url: str | None = None
    advertised_ip: str | None = None
    ports: tuple[int, int] | None = None


class PortsExhaustedError(Exception):
    """Every port in `IceSettings.ports` is in use."""


class _MediaProtocol(ice.StunProtocol):
    """Delivers RTP from the nominated pair without aioice's attempt to parse it as STUN."""

    @override
    def datagram_received(self, data: Any, addr: tuple[Any, ...]) -> None:
        pair = self.receiver._nominated.get(1)
        is_nominated = pair and pair.protocol is self and pair.remote_addr == addr[:2]
        if is_nominated and data and data[0] >= _PLAIN_RTP:
            self.receiver.data_received(data, 1)
        else:
            super().datagram_received(data, addr)


def configure_ice_gathering(transceiver: RTCRtpTransceiver, ice_settings: IceSettings) -> None:
    """Make `transceiver` gather its ICE candidates according to `ice_settings`.

    aioice itself has no port range, and waits five seconds for STUN.
    """
    agent = cast(Any, transceiver).sender.transport.transport._connection

    async def bind_socket(address: str) -> ice.StunProtocol | None:
        ports = (
            range(ice_settings.ports[0], ice_settings.ports[1] + 1)
            if ice_settings.ports
            else range(1)
        )
        first_index, loop = random.randrange(len(ports)), asyncio.get_running_loop()
        for port in chain(ports[first_index:], ports[:first_index]):
            try:
                _, protocol = await loop.create_datagram_endpoint(
                    lambda: _MediaProtocol(agent), (address, port)
                )
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    return None
                continue
            host, port = (
                ice_settings.advertised_ip or address,
                protocol.transport.get_extra_info("sockname")[1],
            )
            foundation, priority = (
                candidate_foundation("host", "udp", host),
                candidate_priority(1, "host"),
            )
            protocol.local_candidate = Candidate(foundation, 1, "udp", priority, host, port, "host")
            agent._protocols.append(protocol)
            return protocol
        raise PortsExhaustedError("Every port of --udp-ports is in use.")

    async def query_stun_server(protocol: ice.StunProtocol) -> list[Candidate]:
        with suppress(TimeoutError, OSError, stun.TransactionError):
            async with asyncio.timeout(STUN_TIMEOUT_S):
                return [(await ice.server_reflexive_candidate(protocol, agent.stun_server))[0]]
        return []

    async def gather_candidates(component: int, addresses: list[str]) -> list[Candidate]:
        if ice_settings.advertised_ip:
            addresses = ["::" if ":" in ice_settings.advertised_ip else "0.0.0.0"]
        protocols = [protocol for address in addresses if (protocol := await bind_socket(address))]
        hosts = [protocol.local_candidate for protocol in protocols]
        queries = (
            query_stun_server(p)
            for p in protocols
            if agent.stun_server and "." in p.local_candidate.host
        )
        return [*hosts, *chain(*await asyncio.gather(*queries))]

    agent.get_component_candidates = gather_candidates


class RtpPipe:
    """Sends Opus packets on `transceiver`, and passes received ones to `on_packet`, unqueued."""

    def __init__(self, transceiver: RTCRtpTransceiver, on_packet: Callable[[int, bytes], None]):
        self._transceiver = cast(Any, transceiver)
        self._on_packet = on_packet
        self._payload_type: int | None = None
        self._sequence = secrets.randbelow(0x8000)
        self._timestamp = secrets.randbits(32)
        self._dtls: Any = None
        self._ice: Any = None
        sender, receiver = self._transceiver.sender, self._transceiver.receiver
        sender.send = receiver.receive = self._on_negotiated

    async def _on_negotiated(self, parameters: Any) -> None:
        """aiortc calls this, once connected, where it would start its sender or receiver."""
        self._payload_type = parameters.codecs[0].payloadType
        self._dtls = self._transceiver.receiver.transport
        self._ice = self._dtls.transport._connection
        self._ice.data_received = self._on_datagram

    def send(self, payload: bytes) -> None:
        """Send the Opus `payload` as the next RTP packet, if there is a connection."""
        if packet := self.create_packet(payload):
            self.transmit(packet)

    def create_packet(self, payload: bytes) -> bytes | None:
        """Return the next encrypted packet for `payload`, or None if there is no connection."""
        if self._dtls is None or self._dtls.state != "connected":
            return None
        self._sequence = (self._sequence + 1) % 0x10000
        self._timestamp = (self._timestamp + RTP_TICKS_PER_FRAME) % 0x1_0000_0000
        ssrc = self._transceiver.sender._ssrc
        header = _HEADER.pack(_PLAIN_RTP, self._payload_type, self._sequence, self._timestamp, ssrc)
        return bytes(self._dtls._tx_srtp.protect(header + payload))

    def transmit(self, packet: bytes) -> None:
        """Send the encrypted `packet`, or drop it if the socket is closing or congested."""
        if pair := self._ice._nominated.get(1):
            socket = pair.protocol.transport
            if not socket.is_closing() and not socket.get_write_buffer_size():
                socket.sendto(packet, pair.remote_addr)

    def abort_sockets(self) -> None:
        """Close the sockets without notifying the peer, to simulate a network failure."""
        for protocol in self._ice._protocols if self._ice else ():
            protocol.transport.abort()

    def _on_datagram(self, data: bytes, component: int) -> None:
        if not data or not 128 <= data[0] < 192:
            if data and self._ice._queue.qsize() < MAX_QUEUED_DATAGRAMS:
                self._ice._queue.put_nowait((data, component))
        elif not is_rtcp(data):
            try:
                packet = RtpPacket.parse(self._dtls._rx_srtp.unprotect(data))
            except pylibsrtp.Error, ValueError:
                return
            if packet.payload_type == self._payload_type:
                self._on_packet(packet.sequence_number, packet.payload)
