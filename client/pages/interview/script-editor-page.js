import { ErrorMessage, PageFallback } from "../../components/error-message.js";
import { IconButton } from "../../components/icons.js";
import { useAsyncAction } from "../../hooks/use-async-action.js";
import { requestApi } from "../../lib/api.js";
import { createFieldBinder } from "../../lib/forms.js";
import { html, useEffect, useState } from "../../vendor/preact.js";

/** @import { PageProps } from "../../lib/router.js" */

/** @typedef {Record<string, any>} Fields */

const EMPTY_SCRIPT = { title: "", max_follow_ups: 1, thinking_seconds: 15, questions: [{ text: "" }] };

/**
 * The form that creates, updates or deletes an interview script.
 * @param {PageProps} props `params.id` is the script ID, or "new"
 */
export function ScriptEditorPage({ params: { id } }) {
  const [script, setScript] = useState(/** @type {Fields | null} */ (id === "new" ? EMPTY_SCRIPT : null));
  const { runAction, isPending, error } = useAsyncAction();
  const path = `api/scripts/${encodeURIComponent(id)}`;

  useEffect(() => void (script || runAction(requestApi(path).then(setScript))), []);
  if (!script) return html`<${PageFallback} error=${error} />`;

  const questions = /** @type {Fields[]} */ (script.questions);
  /** @param {Fields} changes */
  const updateScript = (changes) => setScript({ ...script, ...changes });
  /** @param {number} startIndex @param {number} deleteCount @param {Fields[]} insertedQuestions */
  const spliceQuestions = (startIndex, deleteCount, ...insertedQuestions) =>
    updateScript({ questions: questions.toSpliced(startIndex, deleteCount, ...insertedQuestions) });
  const bindField = createFieldBinder(script, updateScript, null);

  /** @param {SubmitEvent} event */
  function saveScript(event) {
    event.preventDefault();
    const nextHash = /** @type {HTMLButtonElement} */ (event.submitter).value;
    const request = id === "new" ? requestApi("api/scripts", "POST", script ?? {}) : requestApi(path, "PUT", script ?? {});
    runAction(request.then((saved) => (location.hash = nextHash.replace("ID", saved.id))));
  }

  function deleteScript() {
    const effects = "Its invitation links stop working, and calls made with them end. Its interviews and their study stay.";
    if (!confirm(`Delete this script? ${effects}`)) return;
    runAction(requestApi(path, "DELETE").then(() => (location.hash = "#/interviews")));
  }

  return html`<main class="page">
    <form class="editor script" onSubmit=${saveScript}>
      <label>Title<input type="text" required maxlength="200" ...${bindField("title")} /></label>
      <details>
        <summary>Opening, consent and limits</summary>
        <div class="editor">
          <label>Said first<textarea maxlength="1000" ...${bindField("intro")} /></label>
          <label>Said last<textarea maxlength="1000" ...${bindField("outro")} /></label>
          <label>Added to the consent notice<textarea maxlength="4000" ...${bindField("consent")} /></label>
          <${LimitFields} bindField=${bindField} />
        </div>
      </details>
      ${questions.map((question, index) => {
        const bindField = createFieldBinder(question, (changes) => spliceQuestions(index, 1, { ...question, ...changes }), null);
        return html`<fieldset class="editor">
          <div class="row">
            <h3>Question ${index + 1}</h3>
            <${IconButton} name="up" label="Move up" disabled=${!index} onClick=${() => spliceQuestions(index - 1, 2, question, questions[index - 1])} />
            <${IconButton} name="close" label="Remove" disabled=${questions.length < 2} onClick=${() => spliceQuestions(index, 1)} />
          </div>
          <textarea required maxlength="1000" aria-label="Question ${index + 1}" ...${bindField("text")} />
          ${question.requirement && html`<small>From the posting: <q>${question.requirement}</q></small>`}
          <label><small>Meant to learn</small><input type="text" maxlength="1000" ...${bindField("goal")} /></label>
          <${LimitFields} bindField=${bindField} defaults=${script} />
        </fieldset>`;
      })}
      <div class="row"><button type="button" onClick=${() => spliceQuestions(questions.length, 0, { text: "" })}>Add a question</button></div>
      <div class="row actions">
        <${ErrorMessage} message=${error} />
        <button disabled=${isPending} value="#/interviews">Save</button>
        <button disabled=${isPending} value="#/take/ID/trial">Save and try</button>
        <button class="primary" disabled=${isPending} value="#/take/ID">Save and start</button>
        ${id !== "new" && html`<button type="button" class="danger" onClick=${deleteScript}>Delete</button>`}
      </div>
    </form>
  </main>`;
}

/** @param {{bindField: ReturnType<typeof createFieldBinder>, defaults?: Fields}} props `defaults` supplies the placeholders */
function LimitFields({ bindField, defaults }) {
  return html`<div class="row limits">
    <label>Follow-ups <input type="number" min="0" max="5" placeholder=${defaults?.max_follow_ups} ...${bindField("max_follow_ups")} /></label>
    <label>
      Seconds to think
      <input type="number" min="2" max="600" step="any" placeholder=${defaults?.thinking_seconds} ...${bindField("thinking_seconds")} />
    </label>
  </div>`;
}
