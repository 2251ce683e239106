import { html, useEffect, useRef } from "../vendor/preact.js";
import { IconButton } from "./icons.js";

/**
 * A modal dialog that opens when it mounts.
 * @param {object} props
 * @param {string} props.title
 * @param {() => void} props.onClose called after the user closes it
 * @param {unknown} props.children
 */
export function Dialog({ title, onClose, children }) {
  const dialog = useRef(/** @type {HTMLDialogElement | null} */ (null));
  useEffect(() => {
    dialog.current?.showModal();
    dialog.current?.addEventListener("close", onClose);
  }, []);

  return html`<dialog ref=${dialog} aria-label=${title}>
    <header>
      <h2>${title}</h2>
      <${IconButton} name="close" label="Close" onClick=${() => dialog.current?.close()} />
    </header>
    ${children}
  </dialog>`;
}
