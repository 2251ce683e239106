import { ErrorMessage } from "../../components/error-message.js";
import { useApi } from "../../hooks/use-api.js";
import { formatCount, formatDateTime, formatDuration } from "../../lib/format.js";
import { html, useState } from "../../vendor/preact.js";

/** @import { FieldEvent } from "../../lib/forms.js" */

const PAGE_SIZE = 20;

/** The searchable, paginated list of stored conversations. */
export function HistoryPage() {
  const [{ searchText, offset }, setQuery] = useState({ searchText: "", offset: 0 });
  const { data, error } = useApi(`api/conversations?q=${encodeURIComponent(searchText)}&offset=${offset}&limit=${PAGE_SIZE}`);

  return html`<main class="page">
    <h2>History</h2>
    <input
      type="search"
      aria-label="Search"
      placeholder="Search what was said"
      maxlength="200"
      onInput=${(/** @type {FieldEvent} */ event) =>
        setQuery({ searchText: event.currentTarget.value, offset: 0 })}
    />
    <${ErrorMessage} message=${error} />
    ${data?.total === 0 && html`<p class="empty">${searchText ? "Nothing matches." : "Your calls will be kept here."}</p>`}
    <ul class="entries">
      ${data?.conversations.map(
        (/** @type {any} */ conversation) =>
          html`<li key=${conversation.id}>
            <a href="#/history/${conversation.id}">
              <b>${conversation.topic || conversation.speakers.join(", ") || "Assistant"}</b>
              <span>${conversation.preview}</span>
              <small>${formatDateTime(conversation.started_at)} · ${formatDuration(conversation.duration_ms)} · ${formatCount(conversation.message_count, "turn")}</small>
            </a>
          </li>`,
      )}
    </ul>
    ${data?.total > PAGE_SIZE &&
    html`<div class="row">
      <button disabled=${!offset} onClick=${() => setQuery({ searchText, offset: offset - PAGE_SIZE })}>Newer</button>
      <small>${offset + 1} to ${Math.min(offset + PAGE_SIZE, data.total)} of ${data.total}</small>
      <button disabled=${offset + PAGE_SIZE >= data.total} onClick=${() => setQuery({ searchText, offset: offset + PAGE_SIZE })}>
        Older
      </button>
    </div>`}
  </main>`;
}
