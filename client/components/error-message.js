import { html } from "../vendor/preact.js";

/**
 * An alert, or nothing if `message` is empty.
 * @param {{message?: string | null}} props
 */
export function ErrorMessage({ message }) {
  return message ? html`<p class="notice error" role="alert">${message}</p>` : null;
}

/**
 * Replaces a page whose data has not loaded.
 * @param {object} props
 * @param {string} props.error the request's error message, or "" while it is pending
 * @param {unknown} [props.children] shown while there is no error
 */
export function PageFallback({ error, children }) {
  return html`<main class="page">${error ? html`<${ErrorMessage} message=${error} />` : children}</main>`;
}
