import { ErrorMessage } from "../../components/error-message.js";
import { useApi } from "../../hooks/use-api.js";
import { useAsyncAction } from "../../hooks/use-async-action.js";
import { requestApi } from "../../lib/api.js";
import { formatCount } from "../../lib/format.js";
import { html, useState } from "../../vendor/preact.js";

/** @import { FieldEvent } from "../../lib/forms.js" */

/** The list of interview scripts, with forms that create one from a job posting or a file. */
export function ScriptsPage() {
  const scripts = useApi("api/scripts");
  const deletedScripts = useApi("api/scripts?deleted=true");
  const [text, setText] = useState("");
  const { runAction, isPending, error } = useAsyncAction();

  /** @param {{id: string}} script */
  const openEditor = ({ id }) => (location.hash = `#/interviews/${id}`);

  /** @param {Event} event */
  function createFromPosting(event) {
    event.preventDefault();
    runAction(requestApi("api/scripts/from-vacancy", "POST", { text }).then(openEditor));
  }

  /** @param {FieldEvent} event */
  function uploadScript({ currentTarget: input }) {
    if (input.files?.length) runAction(requestApi("api/scripts", "POST", input.files[0]).then(openEditor));
    input.value = ""; // so that selecting the same file again fires `change`
  }

  return html`<main class="page">
    <form class="editor" onSubmit=${createFromPosting}>
      <h2>Practise for a job</h2>
      <textarea
        rows="5"
        required
        aria-label="Job posting"
        placeholder="Paste the job posting here"
        value=${text}
        onInput=${(/** @type {FieldEvent} */ event) => setText(event.currentTarget.value)}
      />
      <div class="row"><button class="primary" disabled=${isPending}>Make the questions</button></div>
    </form>
    <${ErrorMessage} message=${error || scripts.error || deletedScripts.error} />
    <div class="row">
      <h2>Scripts</h2>
      <label class="button choice">Upload JSON or YAML<input type="file" accept=".json,.yaml,.yml" onChange=${uploadScript} /></label>
      <a class="button" href="#/interviews/new">New script</a>
    </div>
    <ul class="scripts">
      ${scripts.data?.map(
        (/** @type {any} */ { id, title, questions, interviews }) =>
          html`<li key=${id} class="row">
            <span><b>${title}</b><small>${formatCount(questions.length, "question")} · ${formatCount(interviews, "interview")}</small></span>
            <a class="button" href="#/interviews/${id}">Edit</a>
            <a class="button" href="#/interviews/${id}/study">Study</a>
            <a class="button primary" href="#/take/${id}">Start</a>
          </li>`,
      )}
    </ul>
    ${deletedScripts.data?.length > 0 &&
    html`<h2>Studies of deleted scripts</h2>
      <ul class="scripts">
        ${deletedScripts.data.map(
          (/** @type {any} */ { id, title, interviews }) =>
            html`<li key=${id} class="row">
              <span><b>${title}</b><small>${formatCount(interviews, "interview")}</small></span>
              <a class="button" href="#/interviews/${id}/study">Study</a>
            </li>`,
        )}
      </ul>`}
  </main>`;
}
