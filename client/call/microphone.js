import { ClientError } from "../lib/errors.js";
import { sleep } from "../lib/timers.js";
import { LevelMeter } from "./level-meter.js";

const SILENCE_CHECK_COUNT = 15;
const SILENCE_CHECK_INTERVAL_MS = 100;
const CHECKS_PER_CALLBACK = 5;
const ERROR_CODES_BY_EXCEPTION = new Map([
  ["NotAllowedError", "microphone_denied"],
  ["SecurityError", "microphone_denied"],
  ["NotFoundError", "microphone_missing"],
]);

/** Owns the capture track: opening, muting, releasing and silence detection. */
export class Microphone {
  /** Undefined while the microphone is released. @type {MediaStreamTrack | undefined} */
  track;
  #isMuted = false;
  /** Incremented by each open and release, so that a superseded `getUserMedia` result is discarded. */
  #version = 0;
  #onEnded;

  /**
   * @param {AudioContext} context for the level meter
   * @param {() => void} onEnded called when the browser ends the track, as when the device is unplugged
   */
  constructor(context, onEnded) {
    this.meter = new LevelMeter(context);
    this.#onEnded = onEnded;
  }

  /** Whether the track is open and unmuted, but delivers only zeros. */
  get isSilent() {
    return !!this.track && !this.#isMuted && this.meter.readLevel() === 0;
  }

  /**
   * Replace the current track with a new one.
   * @param {string} [deviceId] if this device is absent, the default device is used
   * @returns {Promise<MediaStreamTrack | undefined>} undefined if a later `open` or `release` superseded this call
   * @throws {ClientError} if the browser provides no track
   */
  async open(deviceId) {
    this.release(); // mobile browsers allow one capture track at a time
    const version = this.#version;
    const track = await requestTrack(deviceId);
    if (version !== this.#version) return void track.stop();
    this.track = track;
    track.enabled = !this.#isMuted;
    track.onended = this.#onEnded;
    this.meter.setTrack(track);
    return track;
  }

  /** Stop the track, so that the browser stops capturing. */
  release() {
    this.#version++;
    this.track?.stop();
    this.track = undefined;
  }

  /** @param {boolean} isMuted also applies to tracks that are opened later */
  setMuted(isMuted) {
    this.#isMuted = isMuted;
    if (this.track) this.track.enabled = !isMuted;
  }

  /**
   * Poll the current track for a signal.
   * @param {() => void} onSilence called periodically while there is none
   * @returns {Promise<boolean>} true if the track was silent in all `SILENCE_CHECK_COUNT` checks
   */
  async detectSilence(onSilence) {
    const { track } = this;
    for (let checkIndex = 0; checkIndex < SILENCE_CHECK_COUNT; checkIndex++) {
      await sleep(SILENCE_CHECK_INTERVAL_MS);
      if (track !== this.track || !this.isSilent) return false;
      if (checkIndex % CHECKS_PER_CALLBACK === 0) onSilence();
    }
    return true;
  }
}

/** @param {string} [deviceId] */
async function requestTrack(deviceId) {
  if (!navigator.mediaDevices) throw new ClientError("insecure_origin");
  const devices = deviceId ? await navigator.mediaDevices.enumerateDevices() : [];
  const isDevicePresent = devices.some((device) => device.deviceId === deviceId);
  try {
    const stream = await navigator.mediaDevices.getUserMedia({
      audio: {
        deviceId: isDevicePresent ? { exact: deviceId } : undefined,
        channelCount: 1,
        echoCancellation: true,
        noiseSuppression: true,
        autoGainControl: true,
      },
    });
    return stream.getAudioTracks()[0];
  } catch (error) {
    throw new ClientError(ERROR_CODES_BY_EXCEPTION.get(/** @type {Error} */ (error).name) ?? "microphone_busy");
  }
}
