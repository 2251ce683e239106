import { html } from "../vendor/preact.js";

const MICROPHONE_PATH = "M9 6a3 3 0 0 1 6 0v5a3 3 0 0 1-6 0zM5.5 11a6.5 6.5 0 0 0 13 0M12 17.5V21";
const ICON_PATHS = {
  phone: "M5 4h4l1.5 4.5-2.2 1.6a12 12 0 0 0 5.6 5.6l1.6-2.2L20 15v4l-1 1A15.5 15.5 0 0 1 4 5z",
  microphone: MICROPHONE_PATH,
  muted: `${MICROPHONE_PATH}M4 3l16 18`,
  stop: "M7 7h10v10H7z",
  send: "M12 19V5M6 11l6-6 6 6",
  settings: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4.5v5M9 14.5v5",
  expand: "M4 9V4h5M20 9V4h-5M4 15v5h5M20 15v5h-5",
  transcript: "M4 6h16M4 12h16M4 18h10",
  play: "M8 5l11 7-11 7z",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  up: "M6 14l6-6 6 6",
  close: "M6 6l12 12M18 6 6 18",
};

/**
 * A decorative SVG icon.
 * @param {{name: keyof typeof ICON_PATHS}} props
 */
export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${ICON_PATHS[name]} /></svg>`;
}

/**
 * A button that shows only an icon.
 * @param {object} props
 * @param {keyof typeof ICON_PATHS} props.name
 * @param {string} props.label accessible name and tooltip
 * @param {() => void} [props.onClick]
 * @param {boolean} [props.disabled]
 */
export function IconButton({ name, label, ...rest }) {
  return html`<button type="button" class="plain" aria-label=${label} title=${label} ...${rest}>
    <${Icon} name=${name} />
  </button>`;
}
