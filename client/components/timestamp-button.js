import { formatDuration } from "../lib/format.js";
import { html } from "../vendor/preact.js";

/**
 * A button that plays a recording from a position.
 * @param {object} props
 * @param {number} props.positionMs
 * @param {(positionMs: number) => void} [props.onSeek] if absent, the button is disabled
 */
export function TimestampButton({ positionMs, onSeek }) {
  const label = formatDuration(positionMs);
  return html`<button class="timestamp" disabled=${!onSeek} aria-label="Play from ${label}" onClick=${() => onSeek?.(positionMs)}>
    ${label}
  </button>`;
}
