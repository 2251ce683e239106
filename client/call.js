/** The embeddable client. It does not modify the DOM, so any page can import it. */
import { AudioOutput } from "./call/audio-output.js";
import { Connection } from "./call/connection.js";
import { Microphone } from "./call/microphone.js";
import { Outbox } from "./call/outbox.js";
import { ClientError } from "./lib/errors.js";
import { BUSY_INTERVAL_MS } from "./lib/timers.js";

const END_TIMEOUT_MS = 10_000; // the server transcribes the remaining audio before `conversation:ended`
const AUDIO_DRAIN_MS = 200; // lets the last audio reach the server before the event that ends the turn

/**
 * A server event, or one of these client events: `call:connecting`, `call:connected {at, over}`,
 * `call:reconnecting`, `call:ending`, `call:closed`, `recording:stopping`, `text:pending {id, text}`,
 * `text:failed {id, text}`, `playback {blocked}` and `error {code, message}`.
 * @typedef {{type: string, [field: string]: any}} CallEvent
 */

/**
 * @typedef {object} CallOptions
 * @property {(event: CallEvent) => void} onEvent receives every event
 * @property {string} [server] base URL; defaults to the server that this module was loaded from
 * @property {boolean} [microphone] false for text input only
 * @property {string} [input] device ID of the microphone
 * @property {string} [output] device ID of the loudspeaker
 * @property {string} [token] call token, if the server requires one
 * @property {RTCIceServer[]} [iceServers] defaults to the server's
 * @property {Record<string, unknown>} [request] additional fields for POST /api/calls
 */

/** One call to a talkover server. Create it in a click handler, so that the autoplay policy allows playback. */
export class Call {
  #options;
  #connection;
  #audioContext = new AudioContext();
  #microphone = new Microphone(this.#audioContext, () => this.#reopenMicrophone());
  #output = new AudioOutput(this.#audioContext);
  #outbox = new Outbox((event) => this.#emitEvent(event));
  /** @type {"requested" | "confirmed" | undefined} */
  #recordingStopState;
  #isEnding = false;
  #isEndSent = false;
  #isClosed = false;
  #endTimer = 0;
  #talkReleaseTimer = 0;
  #tickTimer = 0;

  /** @param {CallOptions} options */
  constructor(options) {
    this.#options = { ...options };
    this.#connection = new Connection({
      server: options.server ?? new URL("..", import.meta.url),
      iceServers: options.iceServers,
      token: options.token,
      getRequest: () => ({ ...this.#options.request, ...(this.#recordingStopState && { record: false }) }),
      getInputTrack: () => this.#microphone.track,
      onEvent: (event) => this.#handleServerEvent(event),
      onRemoteTrack: (track) => {
        this.#output.setTrack(track);
        this.play();
      },
      onConnected: (transportName) => this.#handleConnected(transportName),
      onReconnecting: () => this.#emitEvent({ type: "call:reconnecting" }),
      onDisconnected: (error) => this.#close(error),
    });
  }

  /** Open the devices and connect. A failure emits `error` and `call:closed`, and does not reject. */
  async start() {
    const { microphone = true, input, output } = this.#options;
    this.#emitEvent({ type: "call:connecting" });
    try {
      if (microphone) await this.#openMicrophone(input);
      if (output) await this.setOutputDevice(output);
      await this.#connection.connect();
      if (!this.#isClosed) this.#tickTimer = setInterval(() => this.#handleTick(), BUSY_INTERVAL_MS);
    } catch (error) {
      this.#close(error instanceof ClientError ? error : new ClientError("connection_failed"));
    }
  }

  /**
   * Stop the microphone and the playback now. Events continue until `call:closed`, to deliver the last caption.
   * @param {{immediate?: boolean}} [options] `immediate` is for `pagehide`, after which no timer runs
   */
  end({ immediate = false } = {}) {
    if (!this.#connection.isConnected) return this.#close();
    if (!this.#isEnding) {
      this.#isEnding = true;
      this.#connection.disableReconnection();
      this.#microphone.release();
      this.#output.stop();
      this.#endTimer = setTimeout(() => this.#sendEnd(), AUDIO_DRAIN_MS);
      this.#emitEvent({ type: "call:ending" });
    }
    if (immediate) this.#sendEnd();
  }

  /** Send `text` until the server acknowledges it. If the call closes first, emit `text:failed`. @param {string} text */
  say(text) {
    this.#outbox.addText(text);
    if (this.#isClosed) this.#outbox.failPending();
    else this.#flushOutbox();
  }

  /** Stop the agent's current reply. */
  interrupt() {
    this.#connection.sendEvent({ type: "user:interrupt" });
  }

  /** Push to talk, on a call that is otherwise muted. @param {boolean} pressed whether the button is down */
  talk(pressed) {
    const applyState = () => {
      this.mute(!pressed);
      this.#connection.sendEvent({ type: "user:talk", pressed });
    };
    clearTimeout(this.#talkReleaseTimer);
    if (pressed) applyState();
    else this.#talkReleaseTimer = setTimeout(applyState, AUDIO_DRAIN_MS);
  }

  /** @param {boolean} muted true to send silence instead of the microphone's audio */
  mute(muted) {
    this.#microphone.setMuted(muted);
  }

  /**
   * @param {"caller" | "agent"} side
   * @returns {number} the current RMS audio level of `side`, from 0 to 1
   */
  level(side) {
    return { caller: this.#microphone, agent: this.#output }[side].meter.readLevel();
  }

  /** Stop recording for the rest of the conversation. The server confirms with `recording:update`. */
  stopRecording() {
    if (this.#recordingStopState || this.#isClosed) return;
    this.#recordingStopState = "requested";
    this.#connection.sendEvent({ type: "recording:stop" });
    this.#emitEvent({ type: "recording:stopping" });
  }

  /** Report activity without audio, such as typing, so that an interviewer's silence timeout does not expire. */
  sendBusy() {
    this.#connection.sendEvent({ type: "user:busy" });
  }

  /** Simulate an unintelligible utterance. */
  sendUnclear() {
    this.#connection.sendEvent({ type: "user:unclear" });
  }

  /** @param {Record<string, number>} rules turn-taking rules to change, by name */
  setRules(rules) {
    this.#connection.sendEvent({ type: "rules:update", rules });
  }

  /** Resume the conversation on a new connection. @param {Record<string, unknown>} changes merged into `request` */
  reconnect(changes) {
    this.#options.request = { ...this.#options.request, ...changes };
    return this.#connection.reconnect();
  }

  /** Start playback and emit `playback`. After `playback {blocked: true}`, call this from a user gesture. */
  async play() {
    if (this.#isClosed || this.#isEnding) return;
    this.#audioContext.resume();
    this.#connection.resumeAudio();
    this.#emitEvent({ type: "playback", ...(await this.#output.play()) });
  }

  /** Open a microphone. A failure emits `error`. @param {string} [deviceId] defaults to the system's default device */
  async setInputDevice(deviceId) {
    await this.#openMicrophone(deviceId).catch((error) => this.#emitError(error));
  }

  /** @param {string} deviceId the loudspeaker to play on */
  async setOutputDevice(deviceId) {
    await this.#output.setDevice(deviceId);
  }

  /** Close the microphone, so that the browser stops capturing. `setInputDevice` opens it again. */
  async releaseMicrophone() {
    this.#microphone.release();
    if (this.#connection.isConnected) await this.#connection.setInputTrack(null);
  }

  /** Reopen the microphone if it delivers only zeros, as it can on mobile browsers after the page was hidden. */
  async checkMicrophone() {
    if (await this.#microphone.detectSilence(() => this.sendBusy())) await this.#reopenMicrophone();
  }

  /** @param {string} [deviceId] */
  async #openMicrophone(deviceId) {
    this.#options.input = deviceId;
    if (this.#isClosed || this.#isEnding) return;
    const track = await this.#microphone.open(deviceId);
    if (track) await this.#connection.setInputTrack(track);
  }

  async #reopenMicrophone() {
    this.sendBusy();
    this.#emitError(new ClientError("microphone_silent"));
    await this.setInputDevice(this.#options.input);
  }

  #handleTick() {
    // A hidden page may capture only zeros, which must not count as the caller's silence.
    if (document.hidden && this.#microphone.isSilent) this.sendBusy();
    this.#flushOutbox();
  }

  /** @param {string} transportName */
  #handleConnected(transportName) {
    if (this.#recordingStopState === "requested") this.#connection.sendEvent({ type: "recording:stop" });
    this.#outbox.resetTimeouts();
    this.#flushOutbox();
    this.#emitEvent({ type: "call:connected", at: Date.now(), over: transportName });
  }

  /** @param {CallEvent} event */
  #handleServerEvent(event) {
    if (event.type === "recording:update" && !event.recording) this.#recordingStopState = "confirmed";
    if (event.type === "transcript:update" && event.final && event.client_id) {
      this.#outbox.acknowledgeText(event.client_id);
      this.#flushOutbox();
    }
    this.#emitEvent(event);
    if (event.type === "conversation:ended") this.#close();
  }

  #flushOutbox() {
    if (!this.#connection.isConnected || this.#isEndSent) return;
    for (const message of this.#outbox.takeDueMessages()) this.#connection.sendEvent(message);
  }

  #sendEnd() {
    if (this.#isEndSent) return;
    this.#flushOutbox();
    this.#isEndSent = true;
    this.#connection.sendEvent({ type: "conversation:end" });
    clearTimeout(this.#endTimer);
    this.#endTimer = setTimeout(() => this.#close(), END_TIMEOUT_MS);
  }

  /** @param {CallEvent} event */
  #emitEvent(event) {
    this.#options.onEvent(event);
  }

  /** @param {ClientError} error */
  #emitError({ code, message }) {
    if (!this.#isClosed) this.#emitEvent({ type: "error", code, message });
  }

  /** @param {ClientError} [error] emitted before `call:closed` */
  #close(error) {
    if (error) this.#emitError(error);
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearTimeout(this.#endTimer);
    clearInterval(this.#tickTimer);
    this.#microphone.release();
    this.#output.stop();
    this.#connection.close();
    this.#audioContext.close();
    this.#outbox.failPending();
    this.#emitEvent({ type: "call:closed" });
  }
}
