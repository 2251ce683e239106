import { formatSpeaker } from "../lib/format.js";
import { html } from "../vendor/preact.js";

/** @import { TranscriptEntry } from "../lib/call-state.js" */

/** @type {Record<string, string>} */
const SELECTION_REASON_LABELS = {
  scores: "Won on scores",
  tie: "A tie: the longest silent spoke",
  addressed: "Addressed by name",
  turn: "Their turn",
  opens: "Opens the panel",
  runner_up: "Spoke because the winner failed",
  fallback: "Scoring failed: the longest silent spoke",
};

/**
 * One message of a live or stored transcript. Other props become attributes of the `article`.
 * @param {object} props
 * @param {TranscriptEntry} props.entry
 * @param {boolean} [props.showScores] shows a panel's speaker selection
 * @param {unknown} [props.headerSuffix] follows the name of the speaker
 * @param {unknown} [props.children] follows the text
 */
export function TranscriptMessage({ entry, showScores, headerSuffix, children, ...rest }) {
  return html`<article class=${entry.speaker === "user" ? "caller" : "agent"} ...${rest}>
    <h3>${formatSpeaker(entry.speaker)}${headerSuffix}</h3>
    <p>${entry.text}${entry.interrupted && html` <em>interrupted</em>`}</p>
    ${showScores &&
    entry.contest &&
    html`<footer class="scores">
      ${SELECTION_REASON_LABELS[entry.contest.decided_by]}
      ${entry.contest.scores.map(
        ({ name, relevance, consistency, engagement }) =>
          html`<span>
            <b>${name} ${relevance + consistency + engagement}</b> relevance ${relevance}, persona
            ${" "}${consistency}, engagement ${engagement}
          </span>`,
      )}
    </footer>`}
    ${children}
  </article>`;
}
