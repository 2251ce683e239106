import { html, useState } from "../vendor/preact.js";
import { IconButton } from "./icons.js";

/**
 * @import { CallController } from "../hooks/use-call-controller.js"
 * @import { FieldEvent } from "../lib/forms.js"
 */

/**
 * The form that sends a typed message.
 * @param {{controller: CallController}} props
 */
export function Composer({ controller }) {
  const [text, setText] = useState("");

  /** @param {Event} event */
  function handleSubmit(event) {
    event.preventDefault();
    if (text.trim()) controller.call.current?.say(text);
    setText("");
  }

  return html`<form class="composer" onSubmit=${handleSubmit}>
    <input
      type="text"
      aria-label="Message"
      placeholder=${controller.isLive ? "Or type a message" : "Call first, then you can type too"}
      maxlength="4000"
      autocomplete="off"
      disabled=${!controller.isLive}
      value=${text}
      onInput=${(/** @type {FieldEvent} */ event) => {
        setText(event.currentTarget.value);
        controller.call.current?.sendBusy();
      }}
    />
    <${IconButton} name="send" label="Send" disabled=${!controller.isLive} />
  </form>`;
}
