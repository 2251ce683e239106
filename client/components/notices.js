import { html } from "../vendor/preact.js";
import { IconButton } from "./icons.js";
import { StopRecordingButton } from "./stop-recording-button.js";

/** @import { CallController } from "../hooks/use-call-controller.js" */

/**
 * The banners above the page: errors, server status and the ongoing call.
 * @param {object} props
 * @param {CallController} props.controller
 * @param {boolean} props.isCallVisible if false, a live call gets a banner that links to it
 */
export function Notices({ controller, isCallVisible }) {
  const { error, playbackBlocked, failedTexts } = controller.state;
  const canType = !controller.isActive && /^(microphone|insecure)_/.test(error?.code ?? "");
  const canFallBack = controller.isLive && !controller.usesBrowserSpeech && /^engine_/.test(error?.code ?? "");
  const engines = Object.entries(controller.config?.engines ?? {});
  const scriptedRoles = engines.filter(([, name]) => name === "scripted").map(([role]) => role);

  return html`<div class="notices">
    ${controller.isRetryingConfig && html`<p class="notice" role="status">The server is not answering yet. Trying again…</p>`}
    ${scriptedRoles.length > 0 &&
    html`<p class="notice">
      Scripted ${scriptedRoles.join(", ").toUpperCase()}: for tests and load, with no real model behind it.
    </p>`}
    ${controller.isLive && controller.usesBrowserSpeech && html`<p class="notice">Your browser is listening and speaking.</p>`}
    ${!isCallVisible &&
    controller.isLive &&
    html`<p class="notice ongoing-call">
      <span>You are on a call${controller.state.recording ? ", and it is being recorded" : ""}.</span>
      <${StopRecordingButton} controller=${controller} />
      <a href=${controller.state.questionCount ? `#/take/${controller.callParameters.script_id}` : "#/"}>Back to it</a>
    </p>`}
    ${error &&
    html`<div class="notice error" role="alert">
      <span>
        ${error.message}
        ${canFallBack && html`<small>Your browser can listen and speak instead. It may send your audio to its vendor.</small>`}
      </span>
      ${canFallBack && html`<button onClick=${controller.enableBrowserSpeech}>Use the browser's speech</button>`}
      ${canType && html`<button onClick=${() => controller.startCall(controller.callParameters, "typing")}>Type instead</button>`}
      <${IconButton} name="close" label="Dismiss" onClick=${controller.dismissError} />
    </div>`}
    ${failedTexts.length > 0 &&
    html`<div class="notice error" role="alert">
      <span class="failed-texts">
        This may not have been delivered. Copy it if you want to send it again.
        ${failedTexts.map(({ id, text }) => html`<q key=${id}>${text}</q>`)}
      </span>
      <${IconButton} name="close" label="Dismiss" onClick=${controller.dismissFailedTexts} />
    </div>`}
    ${playbackBlocked &&
    html`<div class="notice" role="alert">
      <span>The browser is holding the sound back.</span>
      <button onClick=${() => controller.call.current?.play()}>Tap to hear</button>
    </div>`}
  </div>`;
}
