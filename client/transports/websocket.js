import { ClientError } from "../lib/errors.js";
import { fetchJson } from "../lib/http.js";
import { decode, encode } from "../vendor/msgpack.js";
import { PcmCapture, PcmPlayer } from "./pcm-audio.js";

/** @import { Transport, TransportOptions } from "./transport.js" */

const MAX_BUFFERED_BYTES = 1 << 20; // above this, audio frames are dropped
const CONNECT_TIMEOUT_MS = 10_000;
const STALL_TIMEOUT_MS = 3000; // the server sends a message at least every 500 ms

/**
 * PCM audio and events as MessagePack over a WebSocket, for networks that block WebRTC.
 * @implements {Transport}
 */
export class WebSocketTransport {
  #options;
  /** @type {WebSocket | undefined} */
  #socket;
  #player = new PcmPlayer();
  #capture = new PcmCapture((pcm) => this.sendEvent({ type: "audio", pcm }));
  #isStarted = false;
  #stallTimer = 0;

  /** @param {TransportOptions} options */
  constructor(options) {
    this.#options = options;
  }

  async connect() {
    const { server, token, request, onEvent, onRemoteTrack, onClose, onStall } = this.#options;
    const url = new URL("api/calls/socket", server).href.replace("http", "ws");
    const socket = (this.#socket = new WebSocket(url, token ? ["talkover", `bearer.${token}`] : []));
    socket.binaryType = "arraybuffer";
    socket.onopen = () => socket.send(encode({ ...request, type: "call:start" }, { ignoreUndefined: true }));
    await new Promise((resolve, reject) => {
      setTimeout(() => reject(new ClientError("connection_failed")), CONNECT_TIMEOUT_MS);
      socket.onclose = () => (this.#isStarted ? onClose() : this.#diagnoseHandshakeFailure().then(reject));
      socket.onmessage = ({ data }) => {
        const event = decode(data);
        if (!this.#isStarted && event.type === "error") return reject(new ClientError(event.code, event.message));
        this.#isStarted = true;
        resolve(null);
        clearTimeout(this.#stallTimer);
        this.#stallTimer = setTimeout(onStall, STALL_TIMEOUT_MS);
        if (event.type === "audio") this.#player.enqueueFrame(event.pcm);
        else onEvent(event);
      };
    });
    onRemoteTrack(this.#player.track);
  }

  /** @param {MediaStreamTrack | null} track */
  async setInputTrack(track) {
    await this.#capture.setTrack(track);
  }

  /** @param {import("../call.js").CallEvent} event */
  sendEvent(event) {
    const socket = this.#socket;
    const isOpen = this.#isStarted && socket?.readyState === WebSocket.OPEN;
    if (isOpen && (event.type !== "audio" || socket.bufferedAmount < MAX_BUFFERED_BYTES)) socket.send(encode(event));
  }

  resumeAudio() {
    for (const { context } of [this.#player, this.#capture]) if (context.state === "suspended") context.resume();
  }

  close() {
    clearTimeout(this.#stallTimer);
    if (this.#socket) this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket?.close();
    for (const { context } of [this.#player, this.#capture]) if (context.state !== "closed") context.close();
  }

  /** Return the error to report. Browsers hide a rejected handshake's status, so an HTTP request checks the token. */
  async #diagnoseHandshakeFailure() {
    const { server, token } = this.#options;
    try {
      await fetchJson(new URL("api/config", server), {}, token);
    } catch (error) {
      if (error instanceof ClientError && error.status === 401) return error;
    }
    return new ClientError("connection_failed");
  }
}
