import { html } from "../vendor/preact.js";

/** @import { CallController } from "../hooks/use-call-controller.js" */

/**
 * The button that stops the recording. Renders nothing unless a live call is being recorded.
 * @param {{controller: CallController}} props
 */
export function StopRecordingButton({ controller }) {
  const { recording, recordingStopRequested } = controller.state;
  if (!controller.isLive || !recording) return null;
  return html`<button class="stop-recording" disabled=${recordingStopRequested} onClick=${() => controller.call.current?.stopRecording()}>
    ${recordingStopRequested ? "Stopping…" : "Stop recording"}
  </button>`;
}
