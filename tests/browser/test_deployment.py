"""The page on another host, through real coturn, HAProxy and PostgreSQL."""

import asyncio
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from talkover.audio.frames import IN_RATE
from talkover.loadtest.caller import open_call
from tests.browser.actions import ADMIN_TOKEN, get_button, sign_in, type_message, wait_for_question
from tests.browser.hosts import BRIDGE_ADDRESS, Network
from tests.services import run_daemon, run_postgres, wait_for_port
from tests.support import require_program, wait_until

AUTH_ENVIRONMENT = {"TALKOVER_AUTH": "true", "TALKOVER_ADMIN_TOKEN": ADMIN_TOKEN}
EXPOSE_PEER_CONNECTION = """window.RTCPeerConnection = class extends RTCPeerConnection {
  constructor(options) { super(options); window.peer = this; }
}"""
HAPROXY_CONFIG = """
defaults
  mode http
  timeout connect 1s
  timeout client 60s
  timeout server 60s
  retry-on conn-failure 503
  option redispatch 1
  option forwardfor
listen talkover
  bind {bridge_address}:8000
  option httpchk GET /readyz
  default-server check inter 500ms fall 1 rise 1
  server one {first_address}:8080
  server two {second_address}:8080
"""


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.fixture
def open_page_on_host(browse):
    def open_page_on_host(host, url, **options):
        secure_origin_flag = f"--unsafely-treat-insecure-origin-as-secure={url.split('/#')[0]}"
        return browse(
            url, host=host, flags=[secure_origin_flag], script=EXPOSE_PEER_CONNECTION, **options
        )

    return open_page_on_host


async def sign_in_and_assert_reply(page):
    await sign_in(page)
    await get_button(page, "Call").click()
    await expect(page.locator("article.agent")).to_contain_text("This is a scripted reply.")
    await page.wait_for_function(
        "() => +document.querySelector('.stage').style.getPropertyValue('--agent-level') > 0.3"
    )


async def test_media_is_relayed_through_coturn_when_direct_udp_is_blocked(
    network, serve, open_page_on_host, synthesize_speech, tmp_path
):
    relay, browser_host = network.add_host(), network.add_host()
    turn_flags = (
        "-n",
        "--use-auth-secret",
        "--static-auth-secret=turn-secret",
        "--realm=test",
        "--no-tls",
        "--no-dtls",
        "--no-cli",
    )
    file_flags = (
        f"--pidfile={tmp_path}/turn.pid",
        f"--userdb={tmp_path}/turn.db",
        "--log-file=stdout",
    )
    network.enter_context(
        run_daemon(
            *relay.command_prefix,
            require_program("turnserver"),
            f"--listening-ip={relay.address}",
            *turn_flags,
            *file_flags,
        )
    )
    wait_for_port(3478, relay.address)
    browser_host.drop_packets(f"meta l4proto udp ip daddr != {relay.address}")
    url = await serve(
        host=BRIDGE_ADDRESS,
        advertise_ip=BRIDGE_ADDRESS,
        admin_token=ADMIN_TOKEN,
        turn_url=f"turn:{relay.address}",
        turn_secret="turn-secret",
    )
    page = await open_page_on_host(
        browser_host, url, microphone=np.pad(synthesize_speech("Can you hear me?"), 3 * IN_RATE)
    )
    await sign_in_and_assert_reply(page)
    local_candidate = "peer.sctp.transport.iceTransport.getSelectedCandidatePair().local"
    assert await page.evaluate(f"{local_candidate}.type") == "relay"


@pytest.mark.exclusive
async def test_a_call_falls_back_to_a_websocket_when_all_udp_is_blocked(
    network, serve, client, open_page_on_host, synthesize_speech
):
    (browser_host := network.add_host()).drop_packets("meta l4proto udp")
    url = await serve(host=BRIDGE_ADDRESS, admin_token=ADMIN_TOKEN, stt="local")
    page = await open_page_on_host(
        browser_host,
        url,
        microphone=np.pad(synthesize_speech("My favourite fruit is a banana."), 8 * IN_RATE),
    )
    await sign_in_and_assert_reply(page)
    await expect(page.get_by_text("Over a WebSocket")).to_be_visible()
    await expect(page.locator("article.caller")).to_contain_text("banana")
    assert (await client(url, ADMIN_TOKEN)("GET", "/api/conversations"))["total"] == 1


async def test_firefox_sends_and_receives_audio_over_webrtc(
    network, stack, serve, client, tmp_path
):
    reports, firefox = [], require_program("firefox-esr")

    async def get_index_page(request):
        page = f"<script>{EXPOSE_PEER_CONNECTION}</script>"
        page += """<script type="module">
          import { Call } from "URL/client/call.js";
          const sendReport = (report) =>
            fetch("report", { method: "POST", body: JSON.stringify(report) });
          const onEvent = (event) => { sendReport(event); if (event.over) call.say("Hello"); };
          const call = new Call({ onEvent, token: "TOKEN" });
          call.start();
          setInterval(async () => (await peer.getStats()).forEach(sendReport), 1000);
        </script>"""
        return web.Response(
            text=page.replace("URL", url).replace("TOKEN", token), content_type="text/html"
        )

    async def receive_report(request):
        reports.append(json.loads(await request.text()))
        return web.Response()

    app = web.Application()
    app.add_routes([web.get("/", get_index_page), web.post("/report", receive_report)])
    site = (await stack.enter_async_context(TestServer(app, host=BRIDGE_ADDRESS))).make_url("/")
    url = await serve(
        host=BRIDGE_ADDRESS,
        advertise_ip=BRIDGE_ADDRESS,
        admin_token=ADMIN_TOKEN,
        allow_origin=str(site),
    )
    token = (await (api := client(url, ADMIN_TOKEN))("POST", "/api/tokens", {}))["token"]
    preferences = {
        "media.navigator.streams.fake": True,
        "media.navigator.permission.disabled": True,
        "media.autoplay.default": 0,
        "dom.securecontext.allowlist": BRIDGE_ADDRESS,
    }
    (tmp_path / "user.js").write_text(
        "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in preferences.items())
    )
    environment = os.environ | {"HOME": str(tmp_path)}
    network.enter_context(
        run_daemon(
            *network.add_host().command_prefix,
            firefox,
            "--headless",
            "--profile",
            tmp_path,
            site,
            env=environment,
        )
    )
    # Without an audio device Firefox plays nothing, so check its count of decrypted packets.
    await wait_until(
        lambda: [r for r in reports if r["type"] == "inbound-rtp" and r["packetsReceived"] > 100],
        60,
    )
    assert [r["over"] for r in reports if r["type"] == "call:connected"] == ["webrtc"]
    await wait_until(lambda: [r for r in reports if r.get("final") and r["speaker"] == "Assistant"])
    conversation_id = next(
        report["conversation_id"] for report in reports if "conversation_id" in report
    )
    recording = await api(
        "GET",
        f"/api/conversations/{conversation_id}/recording",
    )
    with av.open(io.BytesIO(recording)) as file:  # Firefox's fake microphone is a tone
        assert max(np.abs(frame.to_ndarray()[0]).max() for frame in file.decode(audio=0)) > 0.005


class Cluster:
    url = f"http://{BRIDGE_ADDRESS}:8000"

    def __init__(self, network, client, directory):
        self._network, self._client, self._directory = network, client, directory
        self.postgres = network.enter_context(run_postgres(BRIDGE_ADDRESS))
        self._database = self.postgres.new_database()
        self.hosts, self.nodes = [network.add_host(), network.add_host()], {}
        first_address, second_address = (host.address for host in self.hosts)
        (directory / "haproxy.cfg").write_text(
            HAPROXY_CONFIG.format(
                bridge_address=BRIDGE_ADDRESS,
                first_address=first_address,
                second_address=second_address,
            )
        )
        network.enter_context(
            run_daemon(require_program("haproxy"), "-f", directory / "haproxy.cfg")
        )
        self.api = client(self.url, ADMIN_TOKEN)

    async def start(self, *hosts, drain_s=60):
        serve = sys.executable, "-m", "talkover", "serve", "--engines=scripted", "--host=0.0.0.0"
        flags = (
            f"--recordings={self._directory}/audio",
            f"--drain-s={drain_s}",
        )
        for host in hosts:
            node = run_daemon(
                *host.command_prefix,
                *serve,
                *flags,
                env=os.environ | AUTH_ENVIRONMENT | {"TALKOVER_DATABASE_URL": self._database},
                stderr=None,
            )
            self.nodes[host] = self._network.enter_context(node)
        for host in hosts:
            await asyncio.to_thread(wait_for_port, 8080, host.address)
            await wait_until(lambda host=host: self.is_ready(host))
        await asyncio.sleep(1)  # until HAProxy's next health check
        await wait_until(self.is_balancer_ready)

    async def is_balancer_ready(self):
        async with self.api.http.get("/readyz") as response:
            return response.ok

    async def is_ready(self, host):
        return isinstance(await self._client(f"http://{host.address}:8080")("GET", "/readyz"), dict)

    async def find_host_with_call(self):
        for host in self.hosts:
            if (await self._client(f"http://{host.address}:8080", ADMIN_TOKEN)("GET", "/healthz"))[
                "calls"
            ]:
                return host
        raise AssertionError("No node has a call")


@pytest.fixture
async def cluster(network, client, tmp_path):
    cluster = Cluster(network, client, tmp_path)
    await cluster.start(*cluster.hosts)
    return cluster


async def test_an_invited_interview_resumes_when_its_node_is_killed(
    cluster, network, open_page_on_host
):
    script = {
        "title": "Tea",
        "intro": "Hi.",
        "max_follow_ups": 0,
        "questions": ["One?", "Two?", "Three?"],
    }
    script_id = (await cluster.api("POST", "/api/scripts", script))["id"]
    link = (await cluster.api("POST", f"/api/scripts/{script_id}/invitations", {}))["url"]
    page = await open_page_on_host(network.add_host(), f"{cluster.url}/{link}")
    await page.get_by_role("button", name="Agree and start").click()
    await expect(page.get_by_role("link", name="History")).to_have_count(0)

    async def answer_question(question, text):
        await wait_for_question(page, question)
        await type_message(page, text)

    await answer_question("One?", "First.")
    await expect(page.locator("article.agent[aria-busy=false]", has_text="Two?")).to_be_visible()
    cluster.nodes[await cluster.find_host_with_call()].kill()
    killed_at = time.monotonic()
    await page.wait_for_function("""() => document.body.innerText.includes("Let's")""")
    print(f"Resumed {time.monotonic() - killed_at:.1f} s after the kill")
    await answer_question("where we were. Two?", "Second.")
    await answer_question("Three?", "Third.")
    await expect(page.get_by_text("That was all.")).to_be_visible()
    (participant,) = (await cluster.api("GET", f"/api/scripts/{script_id}/study"))["participants"]
    assert [cell["text"] for cell in participant["answers"]] == ["First.", "Second.", "Third."]


async def is_answered(caller, text="Still there?"):
    """Send `text`, wait for the reply's audio, and return whether the call is still active."""
    caller.send("user:text", text=text)
    earliest_reply_at = time.monotonic() + 0.2
    await caller.wait_until(lambda: caller.find_first_sound(earliest_reply_at))
    return not caller.get_events("conversation:ended")


async def test_a_rolling_restart_drops_and_refuses_no_call(cluster):
    for _ in cluster.hosts:
        async with open_call(cluster.url, token=ADMIN_TOKEN) as old_call:
            host = await cluster.find_host_with_call()
            cluster.nodes[host].send_signal(signal.SIGTERM)
            for _ in range(4):
                async with open_call(cluster.url, token=ADMIN_TOKEN) as new_call:
                    assert await is_answered(new_call) and await is_answered(old_call)
        await wait_until(lambda host=host: cluster.nodes[host].poll() == 0)
        await cluster.start(host)


async def test_a_call_resumes_on_the_other_node_after_the_drain_timeout(
    network, client, open_page_on_host, tmp_path
):
    cluster = Cluster(network, client, tmp_path)
    await cluster.start(*cluster.hosts, drain_s=0)
    page = await open_page_on_host(network.add_host(), cluster.url)
    await sign_in(page)
    await get_button(page, "Call").click()
    for turn in (1, 2):
        await type_message(page, f"Turn {turn}")
        await expect(page.locator("article.agent")).to_have_count(turn)
        if turn == 1:
            (node := cluster.nodes[await cluster.find_host_with_call()]).send_signal(signal.SIGTERM)
            await wait_until(lambda node=node: node.poll() == 0)
    (conversation,) = (await cluster.api("GET", "/api/conversations"))["conversations"]
    assert conversation["message_count"] >= 3


async def test_a_database_outage_is_reported_and_the_call_continues_without_data_loss(cluster):
    async with open_call(cluster.url, token=ADMIN_TOKEN) as caller:
        host = await cluster.find_host_with_call()
        cluster.postgres.stop()
        assert await is_answered(caller)
        await caller.wait_until(lambda: caller.get_events("error"))
        assert caller.get_events("error")[0]["code"] == "store_failed"
        await asyncio.sleep(1)
        assert not await cluster.is_ready(host)
        cluster.postgres.start()
        await wait_until(lambda: cluster.is_ready(host))
        await asyncio.sleep(1.5)
        assert (await caller.fetch_conversation())["messages"][0]["text"] == "Still there?"
        assert await is_answered(caller)


async def test_a_full_disk_is_reported_and_the_call_continues_without_data_loss(
    network, tmp_path, client
):
    (disk := tmp_path / "disk").mkdir()
    url, texts = (
        f"http://{BRIDGE_ADDRESS}:8080",
        ["First message.", "Second message.", "Third message."],
    )
    serve = f"{sys.executable} -m talkover serve --engines=scripted --host={BRIDGE_ADDRESS}"
    command = f"mount -t tmpfs -o size=2m none {disk} && exec {serve} --data-dir={disk}"
    server = network.enter_context(
        run_daemon("unshare", "--mount", "sh", "-c", command, env=os.environ | AUTH_ENVIRONMENT)
    )
    filler_path = Path(f"/proc/{server.pid}/root{disk}/filler")
    api = client(url, ADMIN_TOKEN)

    async def is_ready():
        return isinstance(await api("GET", "/readyz"), dict)

    async def list_conversations():
        return (await api("GET", "/api/conversations"))["conversations"]

    await asyncio.to_thread(wait_for_port, 8080, BRIDGE_ADDRESS)
    await wait_until(is_ready)
    async with open_call(url, token=ADMIN_TOKEN) as caller:
        (conversation,) = await wait_until(list_conversations)
        with pytest.raises(OSError, match="No space"):
            await asyncio.to_thread(filler_path.write_bytes, bytes(3 << 20))
        assert await is_answered(caller, texts[0])
        await caller.wait_until(lambda: caller.get_events("error"))
        assert caller.get_events("error")[0]["code"] == "store_failed"
        for text in texts[1:]:
            assert await is_answered(caller, text)

    async def has_no_calls():
        return not (await api("GET", "/healthz"))["calls"]

    async def get_closed_record():
        record = await api("GET", f"/api/conversations/{conversation['id']}")
        return record if isinstance(record, dict) and record["end_reason"] else None

    await wait_until(has_no_calls)
    await asyncio.to_thread(filler_path.unlink)
    record = await wait_until(get_closed_record)
    assert record["end_reason"] == "disconnected"
    assert [item["text"] for item in record["messages"] if item["speaker"] == "user"] == texts
