import { TimestampButton } from "../../components/timestamp-button.js";
import { formatStatus } from "../../lib/format.js";
import { html } from "../../vendor/preact.js";

/** @typedef {{text: string, start_ms: number}} Quote */

/**
 * The interview section of an analysis: coverage, feedback, key points and themes.
 * @param {object} props
 * @param {any} props.findings the analysis's `interview` field
 * @param {(positionMs: number) => void} [props.onSeek] plays the recording from a position; absent if there is no recording
 */
export function Findings({ findings, onSeek }) {
  const { questions, themes, unanswered, requirements } = findings;
  /** @param {Quote} quote */
  const renderQuote = ({ text, start_ms }) =>
    html`<blockquote class="seekable" onClick=${() => onSeek?.(start_ms)}>
      <${TimestampButton} positionMs=${start_ms} onSeek=${onSeek} /> <q>${text}</q>
    </blockquote>`;
  /** @param {string} title @param {any[]} items @param {(item: any) => unknown} renderItem */
  const renderSection = (title, items, renderItem) => items.length > 0 && html`<section><h3>${title}</h3>${items.map(renderItem)}</section>`;

  return html`
    <ol class="coverage" aria-label="Coverage">
      ${questions.map((/** @type {any} */ { number, status }) => html`<li class="tag ${status}">${number} ${formatStatus(status)}</li>`)}
    </ol>
    ${renderSection("Feedback by requirement", requirements, ({ requirement, evidence, feedback, quotes }) =>
      html`<h4>${requirement} <span class="tag ${evidence}">evidence: ${evidence}</span></h4>
        <p>${feedback}</p>
        ${quotes.slice(0, 1).map(renderQuote)}`,
    )}
    ${renderSection("Key points", questions.filter((/** @type {any} */ { quotes }) => quotes.length), (question) => {
      // Omit a key point that a quote already contains.
      const points = question.key_points.filter((/** @type {string} */ point) =>
        question.quotes.every((/** @type {Quote} */ { text }) => !text.includes(point)),
      );
      return html`<h4>${question.number}. ${question.text}</h4>
        ${points.map((/** @type {string} */ point) => html`<p>${point}</p>`)} ${question.quotes.map(renderQuote)}`;
    })}
    ${renderSection("Themes", themes, ({ name, evidence }) => html`<h4>${name}</h4>${evidence.map(renderQuote)}`)}
    ${renderSection("Unanswered or unclear", unanswered, ({ number, text, why }) => html`<p>${number}. ${text}<small>${why}</small></p>`)}
  `;
}
