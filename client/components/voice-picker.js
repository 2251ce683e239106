import { useApi } from "../hooks/use-api.js";
import { html, useEffect, useRef, useState } from "../vendor/preact.js";
import { IconButton } from "./icons.js";

/** @typedef {{id: string, name: string, description: string, preview_url: string}} Voice */

/**
 * A selector for the server's voices, with a preview button.
 * @param {object} props
 * @param {string | null} props.value ID of the selected voice
 * @param {string} props.defaultLabel label of the option whose value is null
 * @param {(id: string | null) => void} props.onChange
 */
export function VoicePicker({ value, defaultLabel, onChange }) {
  const { data, error } = useApi("api/voices");
  const [hasPreviewFailed, setPreviewFailed] = useState(false);
  const player = useRef(new Audio());
  const voices = /** @type {Voice[]} */ (data ?? []);
  const selectedVoice = voices.find(({ id }) => id === value);

  useEffect(() => () => player.current.pause(), []);
  useEffect(() => {
    if (data && value && !selectedVoice) onChange(null); // `value` belongs to another engine
  }, [data]);

  function playPreview() {
    player.current.src = (selectedVoice ?? voices[0]).preview_url;
    player.current.play().then(
      () => setPreviewFailed(false),
      ({ name }) => setPreviewFailed(name !== "AbortError"),
    );
  }

  return html`<div class="setting">
    <span>Voice<small role="status">${hasPreviewFailed ? "The sample could not be played." : error}</small></span>
    <select
      aria-label="Voice"
      onChange=${(/** @type {{currentTarget: HTMLSelectElement}} */ event) =>
        onChange(event.currentTarget.value || null)}
    >
      <option value="">${defaultLabel}</option>
      ${voices.map(({ id, name }) => html`<option value=${id} selected=${id === value}>${name}</option>`)}
    </select>
    <${IconButton} name="play" label="Hear this voice" disabled=${!voices.length} onClick=${playPreview} />
  </div>`;
}
