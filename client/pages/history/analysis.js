import { ErrorMessage } from "../../components/error-message.js";
import { TimestampButton } from "../../components/timestamp-button.js";
import { useApi } from "../../hooks/use-api.js";
import { requestApi } from "../../lib/api.js";
import { formatSpeaker } from "../../lib/format.js";
import { html, useEffect } from "../../vendor/preact.js";
import { Findings } from "../interview/findings.js";
import { Timeline } from "./timeline.js";

/** @typedef {{text: string, speaker: string, quote: string, start_ms: number}} Observation */

const POLL_INTERVAL_MS = 700;
const SECTION_TITLES = { strengths: "Strengths", areas_to_improve: "Areas to improve", key_moments: "Key moments" };

/**
 * A conversation's analysis. Polls until the analysis has finished.
 * @param {object} props
 * @param {string} props.path the analysis's API path
 * @param {(positionMs: number) => void} [props.onSeek] plays the recording from a position; absent if there is no recording
 */
export function Analysis({ path, onSeek }) {
  const { data: analysis, error, reload } = useApi(path);
  const isPending = ["waiting", "running"].includes(analysis?.status);

  useEffect(() => {
    if (!isPending) return;
    const timer = setInterval(reload, POLL_INTERVAL_MS);
    return () => clearInterval(timer);
  }, [isPending]);

  if (!analysis) return html`<${ErrorMessage} message=${error} />`;
  return html`<div class="log analysis">
    <${ErrorMessage} message=${error || analysis.error} />
    ${isPending &&
    html`<label role="status">
      ${analysis.status === "waiting" ? "Waiting for live calls and earlier analyses…" : "Reading the transcript…"}
      <progress value=${analysis.progress} />
    </label>`}
    ${analysis.summary && html`<section><h3>Summary</h3><p>${analysis.summary}</p></section>`}
    ${analysis.interview && html`<${Findings} findings=${analysis.interview} onSeek=${onSeek} />`}
    <${Timeline} timeline=${analysis.timeline} onSeek=${onSeek} />
    ${Object.entries(SECTION_TITLES).map(
      ([key, title]) =>
        analysis[key].length > 0 &&
        html`<section>
          <h3>${title}</h3>
          ${analysis[key].map(
            (/** @type {Observation} */ { text, speaker, quote, start_ms }) =>
              html`<blockquote>
                  <${TimestampButton} positionMs=${start_ms} onSeek=${onSeek} /> <b>${formatSpeaker(speaker)}</b> <q>${quote}</q>
                </blockquote>
                <p>${text}</p>`,
          )}
        </section>`,
    )}
    ${analysis.feedback && html`<section><h3>Feedback</h3><p>${analysis.feedback}</p></section>`}
    ${!isPending &&
    analysis.engine !== "rules" &&
    html`<div class="row">
      <button onClick=${() => requestApi(path, "POST").then(reload, reload)}>Analyse again</button>
      <small>Figures are measured and quotes are exact. The rest is the opinion of ${analysis.engine}.</small>
    </div>`}
  </div>`;
}
