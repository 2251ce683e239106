import { Avatar, BUILT_IN_AVATARS } from "../../components/avatar.js";
import { Dialog } from "../../components/dialog.js";
import { ErrorMessage } from "../../components/error-message.js";
import { VoicePicker } from "../../components/voice-picker.js";
import { useAsyncAction } from "../../hooks/use-async-action.js";
import { requestApi } from "../../lib/api.js";
import { createFieldBinder } from "../../lib/forms.js";
import { html, useState } from "../../vendor/preact.js";

/** @import { FieldEvent } from "../../lib/forms.js" */

/** @typedef {{id: string, name: string, role: string, persona: string, voice: string | null, avatar: string}} Character */

const EMPTY_CHARACTER = { id: "", name: "", role: "", persona: "", voice: null, avatar: "amber" };

/**
 * The dialog that creates, updates or deletes a character.
 * @param {object} props
 * @param {Partial<Character>} props.character without `id`, a new character
 * @param {(created?: Character) => void} props.onDone called when the dialog should close
 */
export function CharacterEditor({ character, onDone }) {
  const [draft, setDraft] = useState(/** @type {Character} */ ({ ...EMPTY_CHARACTER, ...character }));
  const { runAction, isPending, error } = useAsyncAction();
  const path = `api/agents/${draft.id}`;

  /** @param {Partial<Character>} changes */
  const updateDraft = (changes) => setDraft((previous) => ({ ...previous, ...changes }));
  const bindField = createFieldBinder(draft, updateDraft);

  /** @param {Event} event */
  function saveCharacter(event) {
    event.preventDefault();
    if (draft.id) runAction(requestApi(path, "PUT", draft).then(() => onDone()));
    else runAction(requestApi("api/agents", "POST", draft).then(onDone));
  }

  function deleteCharacter() {
    if (!confirm(`Delete ${character.name}? Past conversations stay as they are. An uploaded picture goes once nothing shows it.`)) return;
    runAction(requestApi(path, "DELETE").then(() => onDone()));
  }

  /** @param {FieldEvent} event */
  function uploadAvatar({ currentTarget: { files } }) {
    if (!files?.length) return;
    runAction(requestApi("api/agents/upload-avatar", "POST", files[0]).then(({ avatar }) => updateDraft({ avatar })));
  }

  return html`<${Dialog} title=${draft.id ? "Edit character" : "New character"} onClose=${() => onDone()}>
    <form class="editor" onSubmit=${saveCharacter}>
      <label>Name<input type="text" required maxlength="40" ...${bindField("name")} /></label>
      <label>Role<input type="text" maxlength="80" placeholder="ship's captain" ...${bindField("role")} /></label>
      <label>
        Persona
        <textarea rows="3" maxlength="1000" placeholder="You are dry, impatient and fond of the sea." ...${bindField("persona")} />
      </label>
      <${VoicePicker}
        value=${draft.voice}
        defaultLabel="Any free voice"
        onChange=${(/** @type {string | null} */ voice) => updateDraft({ voice })}
      />
      <div class="avatar-options" role="radiogroup" aria-label="Avatar">
        ${[...new Set([...Object.keys(BUILT_IN_AVATARS), draft.avatar])].map(
          (avatar) =>
            html`<label class="choice">
              <input
                type="radio"
                name="avatar"
                aria-label=${avatar in BUILT_IN_AVATARS ? avatar : "Your picture"}
                checked=${avatar === draft.avatar}
                onChange=${() => updateDraft({ avatar })}
              /><${Avatar} avatar=${avatar} />
            </label>`,
        )}
      </div>
      <label>Or upload a picture<input type="file" accept="image/jpeg,image/png,image/webp" onChange=${uploadAvatar} /></label>
      <${ErrorMessage} message=${error} />
      <div class="row">
        <button class="primary" disabled=${isPending}>Save</button>
        ${draft.id && html`<button type="button" class="danger" onClick=${deleteCharacter}>Delete</button>`}
      </div>
    </form>
  <//>`;
}
