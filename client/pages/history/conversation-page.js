import { ErrorMessage, PageFallback } from "../../components/error-message.js";
import { TimestampButton } from "../../components/timestamp-button.js";
import { TranscriptMessage } from "../../components/transcript-message.js";
import { useApi } from "../../hooks/use-api.js";
import { useAsyncAction } from "../../hooks/use-async-action.js";
import { useMonoDownmix } from "../../hooks/use-mono-downmix.js";
import { requestApi } from "../../lib/api.js";
import { formatDateTime } from "../../lib/format.js";
import { html, useEffect, useRef, useState } from "../../vendor/preact.js";
import { Analysis } from "./analysis.js";

/**
 * @import { TranscriptEntry } from "../../lib/call-state.js"
 * @import { PageProps } from "../../lib/router.js"
 */

const EXPORT_FORMAT_LABELS = { markdown: "Markdown", json: "JSON", vtt: "WebVTT", audio: "Audio" };

/**
 * One stored conversation: its audio, transcript, analysis and exports.
 * @param {PageProps} props `params.id` is the conversation ID; any `params.tab` selects the analysis
 */
export function ConversationPage({ controller, params: { id, tab } }) {
  const path = `api/conversations/${encodeURIComponent(id)}`;
  const { data: conversation, error, reload } = useApi(path);
  const { runAction, error: deleteError } = useAsyncAction();
  const [playingId, setPlayingId] = useState(0);
  const player = useRef(/** @type {HTMLAudioElement | null} */ (null));
  const startDownmix = useMonoDownmix(player);

  useEffect(() => {
    document.querySelector("article[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }, [playingId]);

  if (!conversation) return html`<${PageFallback} error=${error} />`;
  const messages = /** @type {(TranscriptEntry & {start_ms: number})[]} */ (conversation.messages);

  function highlightPlayingMessage() {
    const positionMs = Math.round((player.current?.currentTime ?? 0) * 1000);
    setPlayingId(messages.findLast(({ start_ms }) => start_ms <= positionMs)?.id ?? 0);
  }

  /** @param {number} positionMs */
  function playFrom(positionMs) {
    if (!player.current) return;
    player.current.currentTime = positionMs / 1000;
    player.current.play().catch(() => {}); // the player's own button still works
  }

  const onSeek = conversation.recorded ? playFrom : undefined;

  function deleteConversation() {
    if (!confirm("Delete this conversation and its audio for good?")) return;
    runAction(requestApi(path, "DELETE").then(() => (location.hash = "#/history")));
  }

  return html`<main class="page record">
    <div>
      <h2>${conversation.topic || "Conversation"}</h2>
      <small>${formatDateTime(conversation.started_at)}${conversation.recorded ? "" : " · not recorded"}</small>
    </div>
    ${conversation.recorded &&
    html`<audio controls src="${path}/recording" ref=${player} onPlay=${startDownmix} onTimeUpdate=${highlightPlayingMessage} onError=${reload} />`}
    ${conversation.end_reason === "crashed" &&
    html`<p class="notice">The server stopped unexpectedly during this call, so its last moments may be missing.</p>`}
    <${ErrorMessage} message=${deleteError} />
    <div class="row">
      <nav>
        <a href="#/history/${id}" aria-current=${!tab}>Transcript</a>
        <a href="#/history/${id}/analysis" aria-current=${!!tab}>Analysis</a>
      </nav>
      <span class="exports">
        Export
        ${Object.entries(EXPORT_FORMAT_LABELS).map(
          ([format, label]) =>
            (conversation.recorded || format !== "audio") &&
            html`<a href="${path}/export?format=${format}" download>${label}</a>`,
        )}
      </span>
      <button class="danger" onClick=${deleteConversation}>Delete</button>
    </div>
    ${tab
      ? html`<${Analysis} path="${path}/analysis" onSeek=${onSeek} />`
      : html`<div class="log">
          ${messages.map(
            (message) =>
              html`<${TranscriptMessage}
                key=${message.id}
                entry=${message}
                showScores=${controller.preferences.scores}
                headerSuffix=${html`<${TimestampButton} positionMs=${message.start_ms} onSeek=${onSeek} />`}
                aria-current=${message.id === playingId}
                onClick=${() => getSelection()?.isCollapsed !== false && playFrom(message.start_ms)}
              />`,
          )}
        </div>`}
  </main>`;
}
