import { Avatar } from "../../components/avatar.js";
import { ErrorMessage } from "../../components/error-message.js";
import { IconButton } from "../../components/icons.js";
import { useApi } from "../../hooks/use-api.js";
import { html, useState } from "../../vendor/preact.js";
import { CharacterEditor } from "./character-editor.js";

/**
 * @import { FieldEvent } from "../../lib/forms.js"
 * @import { PageProps } from "../../lib/router.js"
 * @import { Character } from "./character-editor.js"
 */

/** @typedef {{title: string, topic: string, agent_ids: string[]}} PanelPreset */

const MAX_CHARACTER_COUNT = 3;

/**
 * The page that selects a panel's characters and topic, and starts the call.
 * @param {PageProps} props
 */
export function PanelPage({ controller }) {
  const agents = useApi("api/agents");
  const presets = useApi("api/casts");
  const [editedCharacter, setEditedCharacter] = useState(/** @type {Partial<Character> | null} */ (null));
  const { preferences, updatePreferences } = controller;
  const characters = /** @type {Character[]} */ (agents.data ?? []);
  const selectedIds = preferences.cast.filter((id) => characters.some((character) => character.id === id));

  /** @param {string} id */
  const toggleCharacter = (id) =>
    updatePreferences({ cast: selectedIds.includes(id) ? selectedIds.filter((otherId) => otherId !== id) : [...selectedIds, id] });

  /** @param {Character} [createdCharacter] */
  function handleEditorDone(createdCharacter) {
    setEditedCharacter(null);
    if (createdCharacter && selectedIds.length < MAX_CHARACTER_COUNT) toggleCharacter(createdCharacter.id);
    agents.reload();
    presets.reload();
  }

  /** @param {Event} event */
  function startPanel(event) {
    event.preventDefault();
    controller.startCall({ mode: "panel", agent_ids: selectedIds, topic: preferences.topic });
    location.hash = "#/";
  }

  return html`<main class="page">
    <h2>Put a panel together</h2>
    <${ErrorMessage} message=${agents.error} />
    <div class="row">
      ${presets.data?.map(
        (/** @type {PanelPreset} */ { title, topic, agent_ids }) =>
          html`<button
            aria-pressed=${agent_ids.join() === selectedIds.join()}
            onClick=${() => updatePreferences({ cast: agent_ids, topic })}
          >
            ${title}
          </button>`,
      )}
    </div>
    <form class="row input-row" onSubmit=${startPanel}>
      <input
        type="text"
        aria-label="Topic"
        placeholder="What shall they talk about?"
        maxlength="500"
        value=${preferences.topic}
        onInput=${(/** @type {FieldEvent} */ event) =>
          updatePreferences({ topic: event.currentTarget.value })}
      />
      <button class="primary" disabled=${!selectedIds.length || controller.isActive}>Start the panel</button>
    </form>
    <div class="row">
      <h3>${selectedIds.length} of up to ${MAX_CHARACTER_COUNT} chosen</h3>
      <button onClick=${() => setEditedCharacter({})}>New character</button>
    </div>
    <ul class="cards">
      ${characters.map(
        (character) =>
          html`<li key=${character.id}>
            <label class="choice">
              <input
                type="checkbox"
                checked=${selectedIds.includes(character.id)}
                disabled=${selectedIds.length === MAX_CHARACTER_COUNT && !selectedIds.includes(character.id)}
                onChange=${() => toggleCharacter(character.id)}
              />
              <${Avatar} avatar=${character.avatar} />
              <span><b>${character.name}</b><small>${character.role}</small></span>
            </label>
            <${IconButton} name="edit" label="Edit ${character.name}" onClick=${() => setEditedCharacter(character)} />
          </li>`,
      )}
    </ul>
    ${editedCharacter && html`<${CharacterEditor} character=${editedCharacter} onDone=${handleEditorDone} />`}
  </main>`;
}
