import { Dialog } from "../../components/dialog.js";
import { html, useState } from "../../vendor/preact.js";
import { PersonalLink } from "./personal-link.js";

/**
 * @import { CallController } from "../../hooks/use-call-controller.js"
 * @import { SavedInterview } from "./saved-interview.js"
 */

/**
 * The bar above an interview's call: the current question, and the trial and resumption actions.
 * @param {object} props
 * @param {CallController} props.controller
 * @param {string} [props.title] shown before the first question
 * @param {boolean} props.isTrial
 * @param {boolean} props.isFinished
 * @param {SavedInterview | null} props.saved with a token, it enables the personal link
 */
export function InterviewProgress({ controller, title, isTrial, isFinished, saved }) {
  const { interviewAction, questionCount } = controller.state;
  const [isLinkOpen, setLinkOpen] = useState(false);
  const questionNumber = interviewAction?.question ?? 0;

  return html`${isLinkOpen &&
    saved?.token &&
    html`<${Dialog} title="Go on later" onClose=${() => setLinkOpen(false)}><${PersonalLink} saved=${saved} /><//>`}
    <div class="progress">
      <b>${isFinished ? "Finished" : questionNumber ? `Question ${questionNumber} of ${questionCount}` : title}</b>
      <progress aria-label="Progress" max=${questionCount || 1} value=${isFinished ? questionCount : Math.max(0, questionNumber - 1)} />
      ${isTrial && html`<button onClick=${() => controller.call.current?.sendUnclear()}>Simulate unclear audio</button>`}
      ${saved?.token && html`<button onClick=${() => setLinkOpen(true)}>Go on later</button>`}
      ${!isFinished && interviewAction && html`<p>${interviewAction.asks}</p>`}
    </div>`;
}
