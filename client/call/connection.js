import { ClientError } from "../lib/errors.js";
import { sleep } from "../lib/timers.js";
import { TRANSPORTS } from "../transports/registry.js";

/**
 * @import { CallEvent } from "../call.js"
 * @import { TransportEntry } from "../transports/registry.js"
 * @import { Transport } from "../transports/transport.js"
 */

const RECONNECT_TIMEOUT_MS = 60_000;
const RETRY_DELAY_MS = 400;
const RETRYABLE_ERROR_CODES = new Set(["server_unreachable", "connection_failed", "not_ready", "busy", "draining", "store_failed"]);

/**
 * @typedef {object} ConnectionOptions
 * @property {URL | string} server base URL
 * @property {RTCIceServer[]} [iceServers] defaults to the server's
 * @property {string} [token] bearer token, until the server issues a resume token
 * @property {() => Record<string, unknown>} getRequest returns the call request for each attempt
 * @property {() => MediaStreamTrack | undefined} getInputTrack returns the audio to send for each attempt
 * @property {(event: CallEvent) => void} onEvent receives each server event
 * @property {(track: MediaStreamTrack) => void} onRemoteTrack receives the agent's audio
 * @property {(transportName: string) => void} onConnected called after the first connection and each reconnection
 * @property {() => void} onReconnecting
 * @property {(error?: ClientError) => void} onDisconnected called when no reconnection follows; `error` is why it failed
 */

/** A call's connection across transports: fallback, reconnection with retries, and call resumption. */
export class Connection {
  isConnected = false;
  #options;
  #token;
  #conversationId = "";
  #candidates = TRANSPORTS.filter((entry) => entry.isSupported());
  /** @type {Transport | undefined} */
  #transport;
  #shouldReconnect = true;
  #isClosed = false;

  /** @param {ConnectionOptions} options */
  constructor(options) {
    this.#options = options;
    this.#token = options.token;
  }

  /** Connect with the first transport that works. Rejects with the server's error, or with the last transport's. */
  async connect() {
    /** @type {unknown} */
    let lastError = new ClientError("connection_failed");
    for (const [index, entry] of this.#candidates.entries()) {
      try {
        await this.#connectTransport(entry);
        this.#candidates = this.#candidates.slice(index); // a reconnection skips the transports that failed
        return;
      } catch (error) {
        if (error instanceof ClientError && error.code !== "connection_failed") throw error;
        lastError = error;
      }
    }
    throw lastError;
  }

  /** Resume the conversation on a new transport, retrying for up to `RECONNECT_TIMEOUT_MS`. */
  async reconnect() {
    const { onReconnecting, onDisconnected } = this.#options;
    if (!this.isConnected) return;
    if (!this.#shouldReconnect) return onDisconnected();
    this.isConnected = false;
    onReconnecting();
    for (const deadline = Date.now() + RECONNECT_TIMEOUT_MS; Date.now() < deadline; await sleep(RETRY_DELAY_MS)) {
      try {
        return await this.connect();
      } catch (error) {
        if (error instanceof ClientError && !RETRYABLE_ERROR_CODES.has(error.code)) return onDisconnected(error);
      }
    }
    onDisconnected(new ClientError("connection_lost"));
  }

  /** From now on, ignore a stall and report a closed transport to `onDisconnected`. */
  disableReconnection() {
    this.#shouldReconnect = false;
  }

  /** @param {CallEvent} event dropped while disconnected */
  sendEvent(event) {
    this.#transport?.sendEvent(event);
  }

  /** @param {MediaStreamTrack | null} track the audio to send, or null for none */
  async setInputTrack(track) {
    await this.#transport?.setInputTrack(track);
  }

  /** Resume the transport's audio processing, if the autoplay policy suspended it. */
  resumeAudio() {
    this.#transport?.resumeAudio();
  }

  close() {
    this.#isClosed = true;
    this.isConnected = false;
    this.#transport?.close();
  }

  /** @param {TransportEntry} entry */
  async #connectTransport({ name, loadClass }) {
    const { server, iceServers, getInputTrack, onRemoteTrack, onConnected } = this.#options;
    const TransportClass = await loadClass();
    if (this.#isClosed) return;
    this.#transport?.close();
    /** @type {Transport} */
    const transport = new TransportClass({
      server,
      iceServers,
      token: this.#token,
      request: this.#buildRequest(),
      onConversation: (fields) => this.#saveResumeState(fields),
      onEvent: (event) => this.#handleEvent(event),
      onRemoteTrack,
      onClose: () => transport === this.#transport && this.reconnect(),
      onStall: () => transport === this.#transport && this.#shouldReconnect && this.reconnect(),
    });
    this.#transport = transport;
    const track = getInputTrack();
    if (track) await transport.setInputTrack(track);
    await transport.connect();
    if (this.#isClosed) return;
    this.isConnected = true;
    onConnected(name);
  }

  /** A resumption omits `record: true`: the server stores the conversation's setting, which may have changed since. */
  #buildRequest() {
    const request = { ...this.#options.getRequest() };
    if (this.#conversationId) {
      request.conversation_id = this.#conversationId;
      if (request.record) delete request.record;
    }
    return request;
  }

  /** @param {Record<string, any>} fields the response to an offer, or `conversation:started` */
  #saveResumeState({ conversation_id, resume_token }) {
    this.#conversationId = conversation_id;
    this.#token = resume_token ?? this.#token;
  }

  /** @param {CallEvent} event */
  #handleEvent(event) {
    if (event.type === "conversation:started") this.#saveResumeState(event);
    if (event.type === "conversation:ended" && event.reason === "server_stopped") this.reconnect();
    else this.#options.onEvent(event);
  }
}
