import { LevelMeter } from "./level-meter.js";

/** Plays the agent's track on an output device. */
export class AudioOutput {
  #player = new Audio();

  /** @param {AudioContext} context for the level meter */
  constructor(context) {
    this.meter = new LevelMeter(context);
  }

  /** @param {MediaStreamTrack} track the track that `play` plays */
  setTrack(track) {
    this.#player.srcObject = new MediaStream([track]);
    this.meter.setTrack(track);
  }

  /** @param {string} deviceId ignored if the device is unplugged */
  async setDevice(deviceId) {
    await this.#player.setSinkId?.(deviceId).catch(() => {});
  }

  /** @returns {Promise<{blocked: boolean}>} whether the autoplay policy blocked playback */
  play() {
    return this.#player.play().then(
      () => ({ blocked: false }),
      (error) => ({ blocked: error.name === "NotAllowedError" }),
    );
  }

  stop() {
    this.#player.srcObject = null;
  }
}
