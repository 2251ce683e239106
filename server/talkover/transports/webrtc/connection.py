"""A peer connection that carries one Opus stream each way."""

from collections.abc import Callable

from aiortc import RTCBundlePolicy, RTCConfiguration, RTCIceServer, RTCPeerConnection, RTCRtpSender

from talkover.transports.webrtc.aiortc_internals import (
    IceSettings,
    RtpPipe,
    configure_ice_gathering,
)


def create_peer_connection(
    on_packet: Callable[[int, bytes], None], ice_settings: IceSettings
) -> tuple[RTCPeerConnection, RtpPipe]:
    # Always a list: given None, aiortc queries a public STUN server.
    """Return a connection that gathers candidates by `ice_settings`, and its RTP pipe.

    `on_packet` gets the sequence number and the payload of each received packet.
    """
    servers = [RTCIceServer(ice_settings.stun_url)] if ice_settings.stun_url else []
    peer = RTCPeerConnection(RTCConfiguration(servers, bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
    audio = peer.addTransceiver("audio")
    codecs = RTCRtpSender.getCapabilities("audio").codecs
    audio.setCodecPreferences([codec for codec in codecs if codec.mimeType == "audio/opus"])
    configure_ice_gathering(audio, ice_settings)
    return peer, RtpPipe(audio, on_packet)
