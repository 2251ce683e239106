import { html } from "../vendor/preact.js";

const SHORT_HAIR_PATH = "M27 46q-2-28 23-28t23 28q-4-14-14-16-14 6-27 5-4 4-5 11";
const BOB_HAIR_PATH = "M24 68q-8-50 26-51t26 51l-6-2q3-22-6-33-14 10-32 9-4 10-2 24z";
const CURLY_HAIR_PATH = "M27 48q-9-8-1-15-1-13 12-13 12-9 24 0 13 0 12 13 8 7-1 15 0-14-10-15H37q-10 1-10 15";
const BEARD_PATH = "M27 50q0 30 23 32 23-2 23-32-5 12-12 9H39q-7 3-12-9M28 42q2-22 22-22t22 22q-8-13-22-13T28 42";

/** Background color, skin color, hair color and hair path, by avatar name. @type {Record<string, string[]>} */
export const BUILT_IN_AVATARS = {
  amber: ["#f3c56b", "#e9b58f", "#5b3220", BOB_HAIR_PATH],
  slate: ["#9db0c4", "#8d5a3b", "#1f1b1a", SHORT_HAIR_PATH],
  coral: ["#f0a08a", "#f2c9a6", "#a8481f", BEARD_PATH],
  moss: ["#a4c48c", "#b87a50", "#241c19", CURLY_HAIR_PATH],
  plum: ["#b9a0d8", "#f0cdb0", "#c9c9cf", BOB_HAIR_PATH],
  sky: ["#96cdea", "#f5d5b8", "#d9a83c", CURLY_HAIR_PATH],
  sand: ["#d9c9a3", "#d39b6e", "#6f6f73", SHORT_HAIR_PATH],
  rose: ["#eeb0c6", "#9a6240", "#17130f", BOB_HAIR_PATH],
};

/**
 * An animated portrait. The CSS variable `--voice` drives its mouth.
 * @param {object} props
 * @param {string} props.avatar a key of `BUILT_IN_AVATARS`, or the name of an uploaded image
 * @param {string} [props.state] selects the pose: "idle", "listening", "thinking" or "speaking"
 */
export function Avatar({ avatar, state = "idle" }) {
  const builtIn = Object.hasOwn(BUILT_IN_AVATARS, avatar) && BUILT_IN_AVATARS[avatar];
  const [background, skin, hair, hairPath] = builtIn || ["#fff", "#fff", "none", ""];
  // Vary the blink period, so that avatars do not blink in sync.
  const style = { "--blink": `${3.2 + (avatar.charCodeAt(1) % 9) / 4}s` };
  return html`<span class="avatar" data-state=${state} style=${style} aria-hidden="true">
    ${!builtIn && html`<img src="api/avatars/${avatar}" alt="" />`}
    <svg viewBox=${builtIn ? "0 0 100 100" : "25 31 50 50"}>
      <rect width="100" height="100" fill=${background} />
      ${builtIn && html`<ellipse cx="50" cy="104" rx="32" ry="23" fill="#0006" />`}
      <g class="head">
        <ellipse cx="50" cy="52" rx="23" ry="27" fill=${skin} />
        <path d=${hairPath} fill=${hair} />
        <g class="gaze"><g class="eyes"><circle cx="41" cy="50" r="2.7" /><circle cx="59" cy="50" r="2.7" /></g></g>
        <path class="mouth" d="M42 63h16q-1 11-8 11t-8-11" />
      </g>
    </svg>
  </span>`;
}
