import { END_REASON_MESSAGES } from "../lib/end-reasons.js";
import { formatDuration } from "../lib/format.js";
import { html, useEffect, useRef, useState } from "../vendor/preact.js";
import { Avatar } from "./avatar.js";
import { StopRecordingButton } from "./stop-recording-button.js";

/** @import { CallController } from "../hooks/use-call-controller.js" */

const STATUS_LABELS = { listening: "Listening", thinking: "Thinking", speaking: "Speaking" };
const PHASE_LABELS = { idle: "Ready when you are", connecting: "Connecting…", ending: "Call ended", ended: "Call ended" };
const INTERVIEWER = { name: "Interviewer", role: "", avatar: "plum" };
const SIDES = /** @type {const} */ (["caller", "agent"]);
const METER_RANGE_DB = 55;

/**
 * The call's status, speakers, audio levels and latest caption.
 * @param {{controller: CallController}} props
 */
export function CallStatus({ controller }) {
  const { phase, status, connectedAt, endReason, entries, agents, speaker, recording } = controller.state;
  const container = useRef(/** @type {HTMLElement | null} */ (null));

  useEffect(() => {
    // Levels change every frame, so they set CSS variables and cause no re-render.
    let frameId = requestAnimationFrame(function drawLevels() {
      for (const side of SIDES) {
        const level = (controller.isLive && controller.call.current?.level(side)) || 0;
        const fraction = Math.max(0, 1 + (20 * Math.log10(level)) / METER_RANGE_DB);
        container.current?.style.setProperty(`--${side}-level`, fraction.toFixed(2));
      }
      if (controller.isLive) frameId = requestAnimationFrame(drawLevels);
    });
    return () => cancelAnimationFrame(frameId);
  }, [controller.isLive]);

  const isMuted = controller.isMuted && status === "listening";
  const liveLabel = controller.state.reconnecting ? "Reconnecting…" : isMuted ? "Muted" : STATUS_LABELS[status];
  const label = phase === "live" ? liveLabel : PHASE_LABELS[phase];
  const speakers = controller.state.questionCount ? [INTERVIEWER] : agents;
  const lastEntry = controller.isLive ? entries.at(-1) : undefined;
  return html`<div class="stage" ref=${container} data-status=${controller.isLive ? status : phase}>
    ${controller.isLive && speakers.length
      ? html`<ul class="speakers">
          ${speakers.map(({ name, role, avatar }) => {
            const state = status === "speaking" && name !== speaker ? "listening" : status;
            return html`<li><${Avatar} avatar=${avatar} state=${state} /><b>${name}</b><small>${role}</small></li>`;
          })}
        </ul>`
      : html`<div class="orb" aria-hidden="true"></div>`}
    <div class="state">
      <p class="status" role="status">${label}</p>
      <p class="detail">
        ${controller.isLive ? html`<${CallTimer} startedAt=${connectedAt} />` : phase === "ending" ? "Saving the last words…" : END_REASON_MESSAGES[endReason]}
        ${controller.isLive && recording && html`<span class="recording">Recording</span>`}
        ${controller.isLive && controller.state.transportName === "websocket" && html`<small>Over a WebSocket</small>`}
      </p>
      <${StopRecordingButton} controller=${controller} />
    </div>
    <div class="meters" aria-hidden="true">
      <span>You</span><i class="meter caller"></i><span>Agent</span><i class="meter agent"></i>
    </div>
    <p class="caption ${lastEntry?.speaker === "user" ? "caller" : ""}"><span>${lastEntry?.text}</span></p>
  </div>`;
}

/** @param {{startedAt: number}} props `startedAt` is in epoch milliseconds */
function CallTimer({ startedAt }) {
  const [seconds, setSeconds] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setSeconds(Math.floor((Date.now() - startedAt) / 1000)), 250);
    return () => clearInterval(timer);
  }, [startedAt]);
  return html`<span role="timer">${formatDuration(seconds * 1000)}</span>`;
}
