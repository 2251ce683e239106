import { Avatar } from "../../components/avatar.js";
import { formatCount } from "../../lib/format.js";
import { isPersonalLink } from "../../lib/participant.js";
import { html } from "../../vendor/preact.js";
import { PersonalLink } from "./personal-link.js";

/**
 * @import { CallController } from "../../hooks/use-call-controller.js"
 * @import { SavedInterview } from "./saved-interview.js"
 */

/**
 * The consent notice, with the buttons that start or resume an interview.
 * @param {object} props
 * @param {CallController} props.controller
 * @param {any} props.script the script, or a participant's view of it
 * @param {boolean} props.isTrial
 * @param {SavedInterview | null} props.saved the interview that can be resumed
 * @param {string} [props.endMessage] why the previous call ended
 * @param {(resumed?: SavedInterview) => void} props.onStart
 * @param {() => void} props.onForget deletes `saved`
 * @param {unknown} [props.children] follows the buttons
 */
export function ConsentForm({ controller, script, isTrial, saved, endMessage, onStart, onForget, children }) {
  const { serverMayRecord, interviewRecord, isActive } = controller;
  const willRecord = serverMayRecord && interviewRecord;

  return html`<main class="page consent">
    <${Avatar} avatar="plum" />
    <h2>${script.title}</h2>
    ${endMessage && html`<p class="notice">The call ended. ${endMessage}</p>`}
    <p>An AI interviewer will ask you ${formatCount(script.question_count ?? script.questions.length, "question")}. Answer by voice or by typing.</p>
    <p>
      What you say is transcribed and stored${willRecord ? ", with a recording of your voice" : ""}.
      Whoever runs this server can read and replay it. Nothing is recorded until you agree. At any time you
      can say “repeat that”, “skip”, “give me a moment” or “I'd like to stop”.
      ${willRecord && " You can stop the recording whenever you like, with the button or by saying “stop recording”."}
    </p>
    ${script.consent && html`<p class="custom-consent">${script.consent}</p>`}
    ${isTrial && html`<small>This is a try: it will not be part of the study.</small>`}
    ${serverMayRecord &&
    html`<label><input type="checkbox" checked=${interviewRecord} onChange=${() => controller.setInterviewRecord(!interviewRecord)} /> Record my voice too</label>`}
    ${willRecord && saved && html`<small>If you stopped the recording earlier, it stays off when you go on.</small>`}
    <div class="row">
      ${saved && html`<button class="primary" disabled=${isActive} onClick=${() => onStart(saved)}>Go on where I left off</button>`}
      ${!isPersonalLink &&
      html`<button class=${saved ? "" : "primary"} disabled=${isActive} onClick=${() => onStart()}>
        ${saved ? "Agree and start again" : "Agree and start"}
      </button>`}
      ${children}
    </div>
    ${saved?.token &&
    html`<${PersonalLink} saved=${saved} />
      <div class="row"><button onClick=${onForget}>Forget my interview on this device</button></div>`}
  </main>`;
}
