/** Measures the audio level of one track at a time. */
export class LevelMeter {
  #context;
  #analyser;
  #samples = new Float32Array(1024);
  /** @type {MediaStreamAudioSourceNode | undefined} */
  #source;

  /** @param {AudioContext} context */
  constructor(context) {
    this.#context = context;
    this.#analyser = new AnalyserNode(context, { fftSize: this.#samples.length });
  }

  /** @param {MediaStreamTrack} track replaces the previous track */
  setTrack(track) {
    this.#source?.disconnect();
    this.#source = this.#context.createMediaStreamSource(new MediaStream([track]));
    this.#source.connect(this.#analyser);
  }

  /** @returns {number} root mean square of the latest samples, from 0 to 1 */
  readLevel() {
    this.#analyser.getFloatTimeDomainData(this.#samples);
    return Math.hypot(...this.#samples) / Math.sqrt(this.#samples.length);
  }
}
