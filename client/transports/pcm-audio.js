/** Conversion between media tracks and frames of 16-bit mono PCM. */

const OUTPUT_SAMPLE_RATE = 24_000;
const JITTER_BUFFER_S = 0.08;
const MAX_QUEUED_S = 1;

/** Plays 24 kHz PCM frames into `track`, through a jitter buffer. */
export class PcmPlayer {
  context = new AudioContext({ sampleRate: OUTPUT_SAMPLE_RATE });
  #destination = new MediaStreamAudioDestinationNode(this.context);
  track = this.#destination.stream.getAudioTracks()[0];
  #queueEndTime = 0;

  /** Schedule `pcm` after the queued frames, or drop it if they exceed `MAX_QUEUED_S`. @param {Uint8Array} pcm */
  enqueueFrame(pcm) {
    const now = this.context.currentTime;
    if (!pcm.length || this.#queueEndTime > now + MAX_QUEUED_S) return;
    const samples = Float32Array.from(new Int16Array(pcm.slice().buffer), (sample) => sample / 32768);
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: OUTPUT_SAMPLE_RATE });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    const startTime = this.#queueEndTime > now ? this.#queueEndTime : now + JITTER_BUFFER_S;
    source.connect(this.#destination);
    source.start(startTime);
    this.#queueEndTime = startTime + buffer.duration;
  }
}

/** Converts a track to 20 ms frames of 16 kHz PCM. */
export class PcmCapture {
  context = new AudioContext();
  #workletNode;
  /** @type {MediaStreamAudioSourceNode | undefined} */
  #source;

  /** @param {(pcm: Uint8Array) => void} onFrame receives each frame */
  constructor(onFrame) {
    this.#workletNode = this.#createWorkletNode(onFrame);
  }

  /** @param {MediaStreamTrack | null} track the track to capture, or null to stop */
  async setTrack(track) {
    const workletNode = await this.#workletNode;
    this.#source?.disconnect();
    if (!track) return;
    this.#source = this.context.createMediaStreamSource(new MediaStream([track]));
    this.#source.connect(workletNode);
  }

  /** @param {(pcm: Uint8Array) => void} onFrame */
  async #createWorkletNode(onFrame) {
    await this.context.audioWorklet.addModule(new URL("capture-worklet.js", import.meta.url));
    const node = new AudioWorkletNode(this.context, "capture", { numberOfOutputs: 0 });
    node.port.onmessage = ({ data }) => onFrame(new Uint8Array(data));
    return node;
  }
}
