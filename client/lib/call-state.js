/**
 * The displayed state of a call, as a pure function of the call's events.
 *
 * @typedef {{name: string, relevance: number, consistency: number, engagement: number}} Score
 * @typedef {{decided_by: string, scores: Score[]}} SpeakerSelection
 * @typedef {{id: number, speaker: string, text: string, final: boolean, interrupted: boolean, contest?: SpeakerSelection,
 *   client_id?: string}} TranscriptEntry
 * @typedef {{id: string, text: string}} TypedText
 * @typedef {{reply_ms: number, stt_ms: number, llm_ms: number, tts_ms: number, wait_ms: number}} TurnMetrics
 * @typedef {object} CallState
 * @property {"idle" | "connecting" | "live" | "ending" | "ended"} phase
 * @property {"listening" | "thinking" | "speaking"} status
 * @property {TranscriptEntry[]} entries
 * @property {TypedText[]} pendingTexts typed, and not yet confirmed by the server
 * @property {TypedText[]} failedTexts typed, and never confirmed
 * @property {Record<number, TurnMetrics>} metrics by the ID of the agent's transcript entry
 * @property {{code: string, message: string} | null} error
 * @property {boolean} playbackBlocked
 * @property {number} connectedAt
 * @property {string} conversationId
 * @property {string | undefined} resumeToken
 * @property {string} endReason
 * @property {Character[]} agents a panel's characters
 * @property {string} speaker the agent that spoke last
 * @property {boolean} recording
 * @property {boolean} recordingStopRequested
 * @property {boolean} reconnecting
 * @property {string} transportName
 * @property {number} questionCount 0 unless the call is an interview
 * @property {{action: string, question: number, asks: string} | null} interviewAction the interviewer's latest decision
 */

/**
 * @import { CallEvent } from "../call.js"
 * @import { Character } from "../pages/panel/character-editor.js"
 */

/** @type {CallState} */
export const INITIAL_CALL_STATE = {
  phase: "idle",
  status: "listening",
  entries: [],
  pendingTexts: [],
  failedTexts: [],
  metrics: {},
  error: null,
  playbackBlocked: false,
  connectedAt: 0,
  conversationId: "",
  resumeToken: undefined,
  endReason: "",
  agents: [],
  speaker: "",
  recording: false,
  recordingStopRequested: false,
  reconnecting: false,
  transportName: "",
  questionCount: 0,
  interviewAction: null,
};

/** Mark utterances in progress as interrupted. Unconfirmed typed text is in `pendingTexts` instead. @param {TranscriptEntry[]} entries */
function finalizeEntries(entries) {
  return entries
    .filter((entry) => entry.final || !entry.client_id)
    .map((entry) => (entry.final ? entry : { ...entry, final: true, interrupted: true }));
}

/**
 * @param {CallState} state
 * @param {CallEvent} event from the call, or `error:dismissed` or `text:dismissed` from the page
 * @returns {CallState} the state after `event`
 */
export function reduceCallState(state, event) {
  switch (event.type) {
    case "call:connecting":
      return { ...INITIAL_CALL_STATE, phase: "connecting", failedTexts: state.failedTexts };
    case "call:connected":
      return { ...state, phase: "live", reconnecting: false, transportName: event.over, connectedAt: state.connectedAt || event.at };
    case "call:reconnecting":
      return { ...state, reconnecting: true, error: null, entries: finalizeEntries(state.entries) };
    case "call:ending":
      return { ...state, phase: "ending", playbackBlocked: false };
    case "call:closed":
      return { ...state, phase: state.connectedAt ? "ended" : "idle", playbackBlocked: false, entries: finalizeEntries(state.entries) };
    case "text:pending":
      return { ...state, pendingTexts: [...state.pendingTexts, { id: event.id, text: event.text }] };
    case "text:failed": {
      const pendingTexts = state.pendingTexts.filter(({ id }) => id !== event.id);
      return { ...state, pendingTexts, failedTexts: [...state.failedTexts, { id: event.id, text: event.text }] };
    }
    case "text:dismissed":
      return { ...state, failedTexts: [] };
    case "recording:stopping":
      return { ...state, recordingStopRequested: true };
    case "recording:update":
      return { ...state, recording: event.recording };
    case "playback":
      return { ...state, playbackBlocked: event.blocked };
    case "conversation:started": {
      const { conversation_id, agents, recording, questions } = event;
      const resumeToken = event.resume_token ?? state.resumeToken;
      return { ...state, conversationId: conversation_id, resumeToken, agents, recording, questionCount: questions ?? 0 };
    }
    case "agent:speaking":
      return { ...state, speaker: event.speaker };
    case "conversation:ended":
      return { ...state, endReason: event.reason };
    case "status:update":
      return { ...state, status: event.status };
    case "transcript:update": {
      const { id, speaker, text, final, interrupted, contest, client_id } = event;
      const entries = state.entries.filter((entry) => entry.id !== id);
      if (text) entries.push({ id, speaker, text, final, interrupted, contest, client_id });
      const pendingTexts = state.pendingTexts.filter((pending) => !(final && pending.id === client_id));
      return { ...state, pendingTexts, interviewAction: event.note ?? state.interviewAction, entries: entries.sort((a, b) => a.id - b.id) };
    }
    case "turn:metrics": {
      const { id, reply_ms, stt_ms, llm_ms, tts_ms, wait_ms } = event;
      const metrics = { ...state.metrics, [id]: { reply_ms, stt_ms, llm_ms, tts_ms, wait_ms } };
      return { ...state, metrics };
    }
    case "error":
      return { ...state, error: { code: event.code, message: event.message } };
    case "error:dismissed":
      return { ...state, error: null };
    default:
      return state;
  }
}
