import { html } from "../vendor/preact.js";
import { CallControls } from "./call-controls.js";
import { CallStatus } from "./call-status.js";
import { Composer } from "./composer.js";
import { Transcript } from "./transcript.js";

/** @import { CallController } from "../hooks/use-call-controller.js" */

/**
 * The call's status and controls, next to its transcript.
 * @param {object} props
 * @param {CallController} props.controller
 * @param {boolean} props.isFullScreen hides the transcript
 */
export function CallView({ controller, isFullScreen }) {
  return html`<main class=${isFullScreen ? "full" : "split"}>
    <section class="call" aria-label="Call">
      <${CallStatus} controller=${controller} />
      <${CallControls} controller=${controller} />
    </section>
    <section class="conversation" aria-label="Conversation">
      <${Transcript} controller=${controller} />
      <${Composer} controller=${controller} />
    </section>
  </main>`;
}
