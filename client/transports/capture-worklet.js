/** Audio worklet that resamples its input to 20 ms frames of 16 kHz PCM. */
const TARGET_SAMPLE_RATE = 16_000;
const FRAME_SAMPLE_COUNT = 320;
const { AudioWorkletProcessor, registerProcessor, sampleRate } = /** @type {any} */ (globalThis);

class CaptureProcessor extends AudioWorkletProcessor {
  #frame = new Int16Array(FRAME_SAMPLE_COUNT);
  #sampleCount = 0;
  #weightedSum = 0;
  #totalWeight = 0; // fraction of the next output sample that input has covered, from 0 to 1

  /** Box filter: each output sample is the mean of the input that it covers. @param {Float32Array[][]} inputs */
  process(inputs) {
    for (const sample of inputs[0][0] ?? []) {
      for (let remainingWeight = TARGET_SAMPLE_RATE / sampleRate; remainingWeight > 0; ) {
        const weight = Math.min(remainingWeight, 1 - this.#totalWeight);
        this.#weightedSum += weight * sample;
        this.#totalWeight += weight;
        remainingWeight -= weight;
        if (this.#totalWeight > 1 - 1e-9) this.#emitSample();
      }
    }
    return true;
  }

  #emitSample() {
    this.#frame[this.#sampleCount++] = 32767 * Math.max(-1, Math.min(1, this.#weightedSum));
    this.#weightedSum = this.#totalWeight = 0;
    if (this.#sampleCount < FRAME_SAMPLE_COUNT) return;
    this.port.postMessage(this.#frame.buffer);
    this.#sampleCount = 0;
  }
}

registerProcessor("capture", CaptureProcessor);
export {};
