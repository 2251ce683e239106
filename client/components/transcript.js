import { isParticipant } from "../lib/participant.js";
import { html, useEffect, useRef } from "../vendor/preact.js";
import { TranscriptMessage } from "./transcript-message.js";

/**
 * @import { CallController } from "../hooks/use-call-controller.js"
 * @import { TurnMetrics } from "../lib/call-state.js"
 */

const LATENCY_STAGES = /** @type {const} */ ([
  ["stt_ms", "hear"],
  ["llm_ms", "think"],
  ["tts_ms", "voice"],
  ["wait_ms", "wait"],
]);
const AUTO_SCROLL_THRESHOLD_PX = 60;

/**
 * The live transcript. Scrolls to new messages unless the user has scrolled up.
 * @param {{controller: CallController}} props
 */
export function Transcript({ controller }) {
  const { entries, pendingTexts, metrics, phase, conversationId, questionCount } = controller.state;
  const unechoedTexts = pendingTexts.filter(({ id }) => !entries.some((entry) => entry.client_id === id));
  const log = useRef(/** @type {HTMLElement | null} */ (null));
  const shouldAutoScroll = useRef(true);

  useEffect(() => {
    if (shouldAutoScroll.current) log.current?.scrollTo(0, log.current.scrollHeight);
  });

  /** @param {{currentTarget: HTMLElement}} event */
  function handleScroll({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) {
    shouldAutoScroll.current = scrollHeight - scrollTop - clientHeight < AUTO_SCROLL_THRESHOLD_PX;
  }

  return html`<div class="log" role="log" tabindex="0" ref=${log} onScroll=${handleScroll}>
    ${entries.length + pendingTexts.length === 0 &&
    !questionCount &&
    html`<div class="empty">
      <h2>${controller.isLive ? "Say something" : "Press Call and start talking"}</h2>
      <p>Cut in whenever you like. Say “okay” and it carries on; say “stop” and it stops.</p>
      <p class="engines">${Object.values(controller.config?.engines ?? {}).join(" · ")}</p>
    </div>`}
    ${entries.map(
      (entry) =>
        html`<${TranscriptMessage} key=${entry.id} entry=${entry} showScores=${controller.preferences.scores} aria-busy=${!entry.final}>
          ${metrics[entry.id] && html`<${LatencyBreakdown} metrics=${metrics[entry.id]} />`}
        <//>`,
    )}
    ${unechoedTexts.map(
      ({ id, text }) => html`<${TranscriptMessage} key=${id} entry=${{ speaker: "user", text }} headerSuffix=" · sending…" aria-busy="true" />`,
    )}
    ${phase === "ended" &&
    !isParticipant &&
    entries.length > 0 &&
    html`<a href="#/history/${conversationId}">Replay, analyse or export it</a>`}
  </div>`;
}

/** @param {{metrics: TurnMetrics}} props */
function LatencyBreakdown({ metrics }) {
  return html`<footer class="latency">
    <b>${metrics.reply_ms} ms</b>
    <span class="bar" aria-hidden="true">
      ${LATENCY_STAGES.map(([key]) => html`<i class=${key} style=${{ flexGrow: metrics[key] }}></i>`)}
    </span>
    ${LATENCY_STAGES.map(([key, label]) => html`<span class="key ${key}">${label} ${metrics[key]}</span>`)}
  </footer>`;
}
