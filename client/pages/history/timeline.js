import { formatDuration, formatSpeaker } from "../../lib/format.js";
import { html } from "../../vendor/preact.js";

/** @typedef {{speaker: string, start_ms: number, end_ms: number, interrupted: boolean}} Segment */

/**
 * A chart of the speech segments, with one row for each speaker.
 * @param {object} props
 * @param {any} props.timeline the analysis's `timeline` field
 * @param {(positionMs: number) => void} [props.onSeek] plays the recording from a position; absent if there is no recording
 */
export function Timeline({ timeline, onSeek }) {
  const { duration_ms, speakers, segments, pauses, interruptions } = timeline;
  /** @param {number} timeMs */
  const formatPercentage = (timeMs) => `${(100 * timeMs) / (duration_ms || 1)}%`;

  return html`<section>
    <h3>Timeline</h3>
    <small>Length ${formatDuration(duration_ms)} · long pauses ${pauses.length} · interruptions ${interruptions}</small>
    ${speakers.map(
      (/** @type {any} */ { speaker, talk_share, words_per_minute }) =>
        html`<div class="lane ${speaker === "user" ? "caller" : ""}">
          <span>
            <b>${formatSpeaker(speaker)}</b>
            <small>${Math.round(100 * talk_share)}%${words_per_minute ? ` · ${words_per_minute} wpm` : ""}</small>
          </span>
          <div aria-hidden="true">
            ${segments.map(
              (/** @type {Segment} */ segment) =>
                segment.speaker === speaker &&
                html`<i
                  class=${segment.interrupted ? "interrupted" : ""}
                  style=${{ left: formatPercentage(segment.start_ms), width: formatPercentage(segment.end_ms - segment.start_ms) }}
                  onClick=${() => onSeek?.(segment.start_ms)}
                />`,
            )}
          </div>
        </div>`,
    )}
  </section>`;
}
