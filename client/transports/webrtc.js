import { ClientError } from "../lib/errors.js";
import { fetchJson } from "../lib/http.js";

/** @import { Transport, TransportOptions } from "./transport.js" */

const ICE_GATHERING_TIMEOUT_MS = 1500;
const SIGNALING_TIMEOUT_MS = 10_000;
const CONNECT_TIMEOUT_MS = 5000;
const STATS_INTERVAL_MS = 400;
const STALL_TIMEOUT_MS = 2000; // the server sends a packet every 20 ms, also during silence

/**
 * Audio over RTP, and JSON events over a data channel.
 * @implements {Transport}
 */
export class WebRtcTransport {
  #options;
  #peer;
  #channel;
  #sender;
  #statsTimer = 0;

  /** @param {TransportOptions} options */
  constructor(options) {
    this.#options = options;
    this.#peer = new RTCPeerConnection({ bundlePolicy: "max-bundle" });
    this.#sender = this.#peer.addTransceiver("audio").sender;
    this.#channel = this.#peer.createDataChannel("events");
    this.#channel.onmessage = ({ data }) => options.onEvent(JSON.parse(data));
    this.#peer.ontrack = ({ track }) => options.onRemoteTrack(track);
  }

  async connect() {
    await this.#negotiateSession();
    await new Promise((resolve, reject) => {
      const rejectConnection = () => reject(new ClientError("connection_failed"));
      setTimeout(rejectConnection, CONNECT_TIMEOUT_MS);
      this.#channel.onopen = resolve;
      this.#channel.onclose = rejectConnection;
      this.#peer.onconnectionstatechange = () => this.#peer.connectionState === "failed" && rejectConnection();
    });
    this.#channel.onclose = this.#options.onClose;
    this.#startStallDetection();
  }

  /** @param {MediaStreamTrack | null} track */
  async setInputTrack(track) {
    await this.#sender.replaceTrack(track);
  }

  /** @param {import("../call.js").CallEvent} event */
  sendEvent(event) {
    if (this.#channel.readyState === "open") this.#channel.send(JSON.stringify(event));
  }

  /** A no-op: this transport has no `AudioContext`. */
  resumeAudio() {}

  close() {
    clearInterval(this.#statsTimer);
    this.#channel.onclose = this.#channel.onmessage = null;
    this.#peer.close();
  }

  async #negotiateSession() {
    const { server, request, token, onConversation } = this.#options;
    const signal = AbortSignal.timeout(SIGNALING_TIMEOUT_MS);
    /** @type {RTCIceServer[]} */
    const iceServers = this.#options.iceServers ?? (await fetchJson(new URL("api/config", server), { signal }, token)).ice_servers;
    this.#peer.setConfiguration({ ...this.#peer.getConfiguration(), iceServers });
    const gatheringComplete = new Promise((resolve) => {
      this.#peer.onicecandidate = ({ candidate }) => candidate || resolve(null);
      // Without STUN, the server derives a peer-reflexive candidate from the connectivity checks, so skip the wait.
      setTimeout(resolve, iceServers.some(({ urls }) => `${urls}`.includes("stun:")) ? ICE_GATHERING_TIMEOUT_MS : 0);
    });
    await this.#peer.setLocalDescription();
    await gatheringComplete;
    const body = JSON.stringify({ ...request, sdp: this.#peer.localDescription?.sdp, type: "offer" });
    const answer = await fetchJson(new URL("api/calls", server), { method: "POST", body, signal }, token);
    onConversation(answer);
    await this.#peer.setRemoteDescription({ type: "answer", sdp: answer.sdp });
  }

  /** Poll the inbound packet count, because the browser takes about 30 s to report a failed connection. */
  #startStallDetection() {
    let packetCount = -1;
    let stalledMs = 0;
    this.#statsTimer = setInterval(async () => {
      const previousCount = packetCount;
      for (const report of (await this.#peer.getStats()).values()) {
        if (report.type === "inbound-rtp") packetCount = report.packetsReceived;
      }
      stalledMs = packetCount === previousCount ? stalledMs + STATS_INTERVAL_MS : 0;
      if (stalledMs >= STALL_TIMEOUT_MS) this.#options.onStall();
    }, STATS_INTERVAL_MS);
  }
}
