import { html, useEffect, useRef, useState } from "../vendor/preact.js";
import { Icon } from "./icons.js";

/**
 * @import { CallController } from "../hooks/use-call-controller.js"
 * @import { InputMode } from "../hooks/use-preferences.js"
 */

const INPUT_MODE_LABELS = { "hands-free": "Hands-free", "push-to-talk": "Push to talk", typing: "Typing" };

/**
 * The call buttons, their keyboard shortcuts, and the input mode selector.
 * @param {{controller: CallController}} props
 */
export function CallControls({ controller }) {
  const { isLive, isActive, isMuted, call, preferences } = controller;
  const [isTalking, setTalking] = useState(false);
  const isPushToTalk = preferences.mode === "push-to-talk";
  const canMute = isLive && preferences.mode === "hands-free";

  const isPressed = useRef(false);
  /** @param {boolean} pressed */
  function setTalkPressed(pressed) {
    if (pressed === isPressed.current || (pressed && !(isLive && isPushToTalk))) return;
    isPressed.current = pressed;
    setTalking(pressed);
    call.current?.talk(pressed);
  }

  useEffect(() => {
    if (!isLive) return;
    /** @param {KeyboardEvent} event */
    function handleKey(event) {
      const target = /** @type {Element} */ (event.target);
      const isKeyDown = event.type === "keydown";
      if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
      if (event.key === "Escape" && isKeyDown) call.current?.interrupt();
      if (target.matches("input[type=text]")) return;
      if (event.key.toLowerCase() === "m" && isKeyDown && canMute) controller.setMuted((wasMuted) => !wasMuted);
      if (event.key === " " && isPushToTalk) {
        event.preventDefault();
        setTalkPressed(isKeyDown);
      }
    }
    const releaseTalkButton = () => setTalkPressed(false);
    const listeners = new AbortController();
    addEventListener("keydown", handleKey, listeners);
    addEventListener("keyup", handleKey, listeners);
    addEventListener("blur", releaseTalkButton, listeners);
    return () => {
      listeners.abort();
      releaseTalkButton(); // no listener remains for the keyup
    };
  }, [isLive, preferences.mode]);

  return html`<div class="controls">
    <div class="buttons">
      ${isPushToTalk
        ? html`<button
            class="round hold"
            aria-pressed=${isTalking}
            disabled=${!isLive}
            onPointerDown=${() => setTalkPressed(true)}
            onPointerUp=${() => setTalkPressed(false)}
            onPointerLeave=${() => setTalkPressed(false)}
            onContextMenu=${(/** @type {Event} */ event) => event.preventDefault()}
          >
            <${Icon} name="microphone" />Hold to talk<kbd aria-hidden="true">Space</kbd>
          </button>`
        : html`<button
            class="round"
            aria-pressed=${isMuted}
            disabled=${!canMute}
            onClick=${() => controller.setMuted(!isMuted)}
          >
            <${Icon} name=${isMuted ? "muted" : "microphone"} />Mute<kbd aria-hidden="true">M</kbd>
          </button>`}
      <button
        class="round ${isActive ? "hang-up" : "dial"}"
        autofocus
        onClick=${() => (isActive ? call.current?.end() : controller.startCall())}
      >
        <${Icon} name="phone" />${isActive ? "Hang up" : "Call"}
      </button>
      <button class="round" disabled=${!isLive} onClick=${() => call.current?.interrupt()}>
        <${Icon} name="stop" />Interrupt<kbd aria-hidden="true">Esc</kbd>
      </button>
    </div>
    <div class="modes" role="radiogroup" aria-label="How you talk">
      ${Object.entries(INPUT_MODE_LABELS).map(
        ([mode, label]) =>
          html`<label>
            <input
              type="radio"
              name="mode"
              checked=${mode === preferences.mode}
              onChange=${() =>
                controller.updatePreferences({ mode: /** @type {InputMode} */ (mode) })}
            />${label}
          </label>`,
      )}
    </div>
  </div>`;
}
