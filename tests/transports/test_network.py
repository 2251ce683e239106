import asyncio
import json
import random
import re
import socket
import struct
from contextlib import suppress

import msgpack
import pylibsrtp
import pytest
from aioice import ice

from talkover.audio.frames import to_pcm
from talkover.loadtest.caller import Caller, CallRefusedError, open_call
from talkover.transports.clock import FrameClock
from talkover.transports.webrtc.offers import MAX_CANDIDATES, filter_candidates
from tests.support import split_frames, wait_until


async def test_the_port_range_and_advertised_address_are_settings(serve):
    address = ice.get_host_addresses(True, False)[0]
    url = await serve(advertise_ip=address, udp_ports="30001-30002")
    async with open_call(url) as one, open_call(url) as two:
        answers = one.connection.remoteDescription.sdp + two.connection.remoteDescription.sdp
        assert sorted(re.findall(r"udp \d+ (\S+) (\d+) typ", answers)[::2]) == [
            (address, "30001"),
            (address, "30002"),
        ]
        with pytest.raises(CallRefusedError, match="udp-ports") as refusal:
            async with open_call(url):
                pass
        assert refusal.value.status == 503


async def test_a_stun_server_that_never_answers_delays_a_call_only_briefly(serve):
    with socket.socket(type=socket.SOCK_DGRAM) as stun_socket:
        stun_socket.bind((ice.get_host_addresses(True, False)[0], 0))
        url = await serve(stun_url="stun:{}:{}".format(*stun_socket.getsockname()))
        async with open_call(url, timeout_s=4) as caller:  # aioice alone waits for five
            assert caller.connected and stun_socket.recv(100, socket.MSG_DONTWAIT)


@pytest.mark.parametrize("behind_nat", [False, True])
def test_internal_and_excess_ice_candidates_are_removed_from_an_offer(behind_nat):
    internal = [
        "10.0.0.1",
        "127.0.0.1",
        "169.254.0.9",
        "::1",
        "::ffff:10.0.0.1",
        "224.0.0.1",
        "db.local",
    ]
    lines = [
        f"a=candidate:1 1 udp 1 {host} 5000 typ host" for host in internal + ["192.88.99.1"] * 50
    ]
    for newline in ("\r\n", "\n", "\r", "\x0b"):
        kept = re.findall(r"udp 1 (\S+)", filter_candidates(newline.join(lines), behind_nat))
        assert kept == ["192.88.99.1"] * MAX_CANDIDATES * behind_nat


async def test_a_websocket_call_is_transcribed_answered_and_recorded(api, synthesize_speech):
    async with api.http.ws_connect("/api/calls/socket") as ws:
        await ws.send_bytes(msgpack.packb({"type": "call:start"}))
        started = msgpack.unpackb(await ws.receive_bytes())
        for frame in split_frames(synthesize_speech("What is the weather like?")):
            await ws.send_bytes(msgpack.packb({"type": "audio", "pcm": frame}))
        reply_audio = b""
        while len(reply_audio) < 48_000:
            reply_audio += msgpack.unpackb(await ws.receive_bytes()).get("pcm", b"")
    path = f"/api/conversations/{started['conversation_id']}"

    async def get_ended_record():
        return (record := await api("GET", path))["ended_at"] and record

    record = await wait_until(get_ended_record)
    assert any(reply_audio) and record["recorded"]
    assert [m["speaker"] for m in record["messages"]] == ["user", "Assistant"]


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 20])):
        offset = rng.randrange(len(data) + 1)
        pieces = (
            b"",
            rng.randbytes(rng.randrange(4)),
            b"-1",
            b"9" * 30,
            b"\n",
            b" ",
            data[offset : offset + 200] * 3,
        )
        data[offset : offset + rng.choice([0, 1, 8, 60])] = rng.choice(pieces)
    return bytes(data)


async def test_fuzzed_offers_messages_and_rtp_do_not_affect_another_call(
    serve, client, synthesize_speech, caplog
):
    api, rng = client(await serve(admission=False)), random.Random(0)
    messages = [
        {"type": "user:text", "text": "Hi"},
        {"type": "user:talk", "pressed": True},
        {"type": "rules:update", "rules": {"short_wait_ms": 1}},
        {"type": "audio", "pcm": "\0" * 64},
    ]
    async with open_call(api.url) as other_caller, open_call(api.url) as fuzzer:
        offer_source = Caller(api.http, FrameClock())
        offer = await offer_source.create_offer()
        await offer_source.close()
        for _ in range(250):
            sdp = mutate_bytes(rng, offer["sdp"].encode()).decode(errors="replace")
            result = await api("POST", "/api/calls", offer | {"sdp": sdp})
            assert isinstance(result, dict) or result[0] == 400
        for _ in range(160):
            message = rng.choice(messages)
            fuzzer.channel.send(mutate_bytes(rng, msgpack.packb(message)) or b"?")
            fuzzer.channel.send(
                mutate_bytes(rng, json.dumps(message).encode()).decode(errors="replace") or "?"
            )
            for _ in range(5):
                payload = mutate_bytes(
                    rng, b"\xf8" + to_pcm(synthesize_speech("Hello"))[2000:2080]
                )[:1000]
                header = struct.pack(
                    "!BBHII",
                    rng.choice([0x80, 0x90, 0xA0, 0x8F]),
                    96,
                    rng.getrandbits(16),
                    0,
                    rng.getrandbits(3),
                )
                with suppress(pylibsrtp.Error):
                    fuzzer.pipe.transmit(fuzzer.pipe._dtls._tx_srtp.protect(header + payload))
                fuzzer.pipe.send(payload)
                fuzzer.pipe.transmit(mutate_bytes(rng, header + payload)[:1200] or b"?")
            await asyncio.sleep(0.04)
        async with api.http.ws_connect("/api/calls/socket") as ws:
            await ws.send_bytes(msgpack.packb({"type": "call:start"}))
            for _ in range(500):
                await ws.send_bytes(
                    mutate_bytes(rng, msgpack.packb({"type": "audio", "pcm": rng.randbytes(99)}))
                )
        started_at = await other_caller.say(synthesize_speech("Are you still there?"))
        await other_caller.wait_until(lambda: other_caller.find_first_sound(started_at))
        assert not other_caller.get_events("error")
        assert "internal_error" not in [error["code"] for error in fuzzer.get_events("error")]
    assert not [
        r for r in caplog.records if r.levelname == "ERROR" and r.name.startswith("talkover")
    ]
