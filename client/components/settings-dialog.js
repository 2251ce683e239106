import { useAsyncAction } from "../hooks/use-async-action.js";
import { requestApi } from "../lib/api.js";
import { resolveRules } from "../lib/rules.js";
import { html, useEffect, useState } from "../vendor/preact.js";
import { Dialog } from "./dialog.js";
import { ErrorMessage } from "./error-message.js";
import { VoicePicker } from "./voice-picker.js";

/**
 * @import { CallController } from "../hooks/use-call-controller.js"
 * @import { FieldEvent } from "../lib/forms.js"
 */

const DEVICE_LABELS = /** @type {const} */ ([
  ["input", "Microphone"],
  ["output", "Loudspeaker"],
]);

/**
 * The dialog for voice, recording, devices and turn-taking rules.
 * @param {object} props
 * @param {CallController} props.controller
 * @param {() => void} props.onClose
 */
export function SettingsDialog({ controller, onClose }) {
  const { config, preferences, updatePreferences, serverMayRecord } = controller;
  const { runAction, isPending, error } = useAsyncAction();
  const isRecording = controller.isActive && controller.state.recording;
  // A recorded interview may have its own consent, and the checkbox must be able to stop that too.
  const isRecordChecked = (serverMayRecord && preferences.record) || (isRecording && !controller.state.recordingStopRequested);
  const [devices, setDevices] = useState(/** @type {MediaDeviceInfo[]} */ ([]));
  // Captions re-render the page during a call, which must not discard uncommitted input.
  const [draftValues, setDraftValues] = useState(/** @type {Record<string, string>} */ ({}));
  const ruleValues = resolveRules(config, preferences.rules);

  useEffect(() => {
    navigator.mediaDevices?.enumerateDevices().then(setDevices);
  }, []);

  /** @param {string} name @param {HTMLInputElement} field */
  function setRule(name, field) {
    if (!field.reportValidity()) return;
    const value = field.valueAsNumber;
    const rules = { ...preferences.rules, [name]: value };
    // Keep `short_wait_ms` <= `long_wait_ms` by adjusting the other rule.
    if (name === "short_wait_ms" && value > ruleValues.long_wait_ms) rules.long_wait_ms = value;
    if (name === "long_wait_ms" && value < ruleValues.short_wait_ms) rules.short_wait_ms = value;
    updatePreferences({ rules });
    setDraftValues({});
  }

  return html`<${Dialog} title="Settings" onClose=${onClose}>
    <h3>From the next call</h3>
    <${VoicePicker}
      value=${preferences.voice}
      defaultLabel="The server's own"
      onChange=${(/** @type {string | null} */ voice) => updatePreferences({ voice })}
    />
    <h3>Recording</h3>
    <label class="setting">
      <span>
        Record the audio
        <small>
          ${serverMayRecord
            ? "Turning it off also stops recording a call in progress. Transcripts are kept either way."
            : "This server records no calls."}
        </small>
      </span>
      <input
        type="checkbox"
        disabled=${!serverMayRecord && !isRecording}
        checked=${isRecordChecked}
        onChange=${() => updatePreferences({ record: !isRecordChecked })}
      />
    </label>
    <h3>Panels</h3>
    <label class="setting">
      <span>Show scores<small>How each speaker won the turn.</small></span>
      <input type="checkbox" checked=${preferences.scores} onChange=${() => updatePreferences({ scores: !preferences.scores })} />
    </label>
    <h3>Devices</h3>
    ${DEVICE_LABELS.map(
      ([direction, label]) =>
        html`<label class="setting">
          <span>${label}</span>
          <select
            onChange=${(/** @type {FieldEvent} */ event) => updatePreferences({ [direction]: event.currentTarget.value })}
          >
            <option value="">System default</option>
            ${devices
              .filter(({ kind, label }) => kind === `audio${direction}` && label)
              .map(
                ({ deviceId, label }) =>
                  html`<option value=${deviceId} selected=${deviceId === preferences[direction]}>${label}</option>`,
              )}
          </select>
        </label>`,
    )}
    ${!devices.some(({ label }) => label) &&
    html`<small>The browser lists devices once you have allowed the microphone.</small>`}
    <h3>Turn-taking</h3>
    ${Object.entries(config?.rules ?? {}).map(
      ([name, rule]) =>
        html`<label class="setting" key=${name}>
          <span>${rule.title}<small>${rule.description}</small></span>
          <input
            type="number"
            name=${name}
            required
            min=${rule.minimum}
            max=${rule.maximum}
            value=${draftValues[name] ?? ruleValues[name]}
            onInput=${(/** @type {FieldEvent} */ event) => setDraftValues({ [name]: event.currentTarget.value })}
            onChange=${(/** @type {FieldEvent} */ event) => setRule(name, event.currentTarget)}
          />
          <small class="unit">${name.endsWith("_ms") ? "ms" : name.endsWith("_db") ? "dB" : ""}</small>
        </label>`,
    )}
    <button onClick=${() => updatePreferences({ rules: {} })}>Restore the server's rules</button>
    ${config?.signed_in &&
    html` <button disabled=${isPending} onClick=${() => runAction(requestApi("api/session", "DELETE").then(() => location.reload()))}>Sign out</button>`}
    <${ErrorMessage} message=${error} />
  <//>`;
}
