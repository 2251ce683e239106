import { ErrorMessage, PageFallback } from "../../components/error-message.js";
import { TimestampButton } from "../../components/timestamp-button.js";
import { useApi } from "../../hooks/use-api.js";
import { useMonoDownmix } from "../../hooks/use-mono-downmix.js";
import { formatCount, formatDateTime, formatStatus } from "../../lib/format.js";
import { html, useRef, useState } from "../../vendor/preact.js";
import { Invitations } from "./invitations.js";

/** @import { PageProps } from "../../lib/router.js" */

const INITIAL_ROW_COUNT = 100;

/**
 * The answers and themes of all interviews on one script.
 * @param {PageProps} props `params.id` is the script ID
 */
export function StudyPage({ params: { id } }) {
  const path = `api/scripts/${encodeURIComponent(id)}/study`;
  const { data: study, error } = useApi(path);
  const [rowCount, setRowCount] = useState(INITIAL_ROW_COUNT);
  const [playbackError, setPlaybackError] = useState("");
  const player = useRef(/** @type {HTMLAudioElement | null} */ (null));
  const startDownmix = useMonoDownmix(player);
  if (!study) return html`<${PageFallback} error=${error}><p class="empty">Loading the study…</p><//>`;
  const { title, questions, participants, themes } = study;

  /** @param {string} conversationId @param {number} positionMs */
  function renderTimestamp(conversationId, positionMs) {
    function playRecording() {
      if (!player.current) return;
      setPlaybackError("");
      Object.assign(player.current, { hidden: false, src: `api/conversations/${conversationId}/recording#t=${positionMs / 1000}` });
      player.current.play().catch(({ name }) => name === "NotSupportedError" && setPlaybackError("That interview was not recorded."));
    }
    return html`<${TimestampButton} positionMs=${positionMs} onSeek=${playRecording} />`;
  }

  return html`<main class="page analysis study">
    <div class="row">
      <h2>${title}<small>${formatCount(participants.length, "participant")}</small></h2>
      <span class="exports">
        Export <a href="${path}/export?format=csv" download>CSV</a><a href="${path}/export?format=markdown" download>Markdown</a>
      </span>
    </div>
    ${study.script_deleted ? html`<small>Its script was deleted, so it takes no new interviews.</small>` : html`<${Invitations} scriptId=${id} />`}
    <audio controls hidden ref=${player} onPlay=${startDownmix} />
    <${ErrorMessage} message=${playbackError} />
    ${!participants.length && !study.script_deleted && html`<p class="empty">Nobody has taken it yet. <a href="#/take/${id}">Start an interview</a></p>`}
    ${participants.length > 0 &&
    html`<div class="grid" tabindex="0">
      <table>
        <tr><td></td>${questions.map((/** @type {string} */ text) => html`<th scope="col">${text}</th>`)}</tr>
        ${participants.slice(0, rowCount).map(
          (/** @type {any} */ { label, conversation_id, started_at, answers }) =>
            html`<tr>
              <th scope="row"><a href="#/history/${conversation_id}/analysis">${label}</a><small>${formatDateTime(started_at)}</small></th>
              ${answers.map(
                (/** @type {any} */ cell) =>
                  html`<td>
                    ${cell?.text
                      ? html`<div>${renderTimestamp(conversation_id, cell.start_ms)}${cell.text}</div>`
                      : cell && html`<span class="tag ${cell.status}">${formatStatus(cell.status)}</span>`}
                  </td>`,
              )}
            </tr>`,
        )}
      </table>
      ${participants.length > rowCount && html`<button onClick=${() => setRowCount(2 * rowCount)}>Show more</button>`}
    </div>`}
    ${themes.length > 0 &&
    html`<section>
      <h3>Themes</h3>
      ${themes.map(
        (/** @type {any} */ theme) =>
          html`<h4>${theme.name} <span class="tag">${theme.participants} of ${participants.length}</span></h4>
            ${theme.quotes.map(
              (/** @type {any} */ { participant, conversation_id, start_ms, text }) =>
                html`<blockquote>${renderTimestamp(conversation_id, start_ms)} <b>${participant}</b> <q>${text}</q></blockquote>`,
            )}`,
      )}
    </section>`}
  </main>`;
}
