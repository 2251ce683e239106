import { html } from "../vendor/preact.js";

/** @import { FieldEvent } from "../lib/forms.js" */

/**
 * A read-only field that selects its URL on focus, for copying.
 * @param {object} props
 * @param {string} props.label accessible name
 * @param {string} props.url
 */
export function LinkField({ label, url }) {
  const selectText = (/** @type {FieldEvent} */ event) => event.currentTarget.select();
  return html`<input type="text" readonly aria-label=${label} value=${url} onFocus=${selectText} />`;
}
