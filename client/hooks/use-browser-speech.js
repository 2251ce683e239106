import { BUSY_INTERVAL_MS } from "../lib/timers.js";
import { useEffect, useRef, useState } from "../vendor/preact.js";

/**
 * @import { Call, CallEvent } from "../call.js"
 * @import { TranscriptEntry } from "../lib/call-state.js"
 */

const END_OF_TURN_TIMEOUT_MS = 2000;
const Recognition = /** @type {any} */ (window).SpeechRecognition ?? /** @type {any} */ (window).webkitSpeechRecognition;

/**
 * Use the Web Speech API for synthesis and recognition, on a call that carries only text.
 * @param {object} options
 * @param {boolean} options.isEnabled
 * @param {boolean} options.isListening false disables recognition only
 * @param {{current: Call | null}} options.call receives the recognized text
 * @param {TranscriptEntry[]} options.entries each new final entry of an agent is spoken
 * @param {string} [options.language]
 * @param {(event: CallEvent) => void} options.onEvent receives `error` if recognition is unavailable
 */
export function useBrowserSpeech({ isEnabled, isListening, call, entries, language = "en", onEvent }) {
  const [queuedCount, setQueuedCount] = useState(0);
  const lastSpokenId = useRef(0);
  const latestReply = entries.findLast((entry) => entry.final && !entry.interrupted && entry.speaker !== "user");

  useEffect(() => {
    if (isEnabled && latestReply && latestReply.id > lastSpokenId.current) {
      const utterance = Object.assign(new SpeechSynthesisUtterance(latestReply.text), { lang: language });
      utterance.onend = utterance.onerror = () => setQueuedCount((count) => count - 1);
      setQueuedCount((count) => count + 1);
      speechSynthesis.speak(utterance);
    }
    lastSpokenId.current = latestReply?.id ?? 0;
  }, [latestReply?.id]);

  useEffect(() => {
    if (!isEnabled) return;
    if (queuedCount) {
      const busyTimer = setInterval(() => call.current?.sendBusy(), BUSY_INTERVAL_MS);
      return () => clearInterval(busyTimer);
    }
    // Half duplex: during synthesis, recognition would transcribe the agent's voice.
    if (isListening) return startRecognition(call, language, onEvent);
  }, [isEnabled, isListening, queuedCount > 0]);
}

/**
 * Send each recognized turn to `call`.
 * @param {{current: Call | null}} call
 * @param {string} language
 * @param {(event: CallEvent) => void} onEvent
 * @returns {(() => void) | void} stops the recognition
 */
function startRecognition(call, language, onEvent) {
  const reportUnavailable = () => {
    onEvent({ type: "error", code: "no_recognition", message: "This browser cannot recognise speech now. Type instead." });
  };
  if (!Recognition) return reportUnavailable();
  const recognition = Object.assign(new Recognition(), { lang: language, continuous: true, interimResults: true });
  let [previousText, currentText, endOfTurnTimer] = ["", "", 0];
  recognition.onresult = (/** @type {{results: any}} */ { results }) => {
    currentText = [...results].map((result) => result[0].transcript.trim()).join(" ");
    if (!endOfTurnTimer) call.current?.sendBusy();
    clearTimeout(endOfTurnTimer);
    endOfTurnTimer = setTimeout(submitTurn, END_OF_TURN_TIMEOUT_MS);
  };
  const busyTimer = setInterval(() => endOfTurnTimer && call.current?.sendBusy(), BUSY_INTERVAL_MS);
  function submitTurn() {
    const text = `${previousText} ${currentText}`.trim();
    [previousText, currentText, endOfTurnTimer] = ["", "", 0];
    if (text) call.current?.say(text);
    recognition.abort();
  }
  recognition.onend = () => {
    [previousText, currentText] = [`${previousText} ${currentText}`, ""]; // browsers end recognition after a minute
    recognition.start();
  };
  recognition.onerror = (/** @type {{error: string}} */ { error }) => {
    if (error === "no-speech" || error === "aborted") return;
    recognition.onend = null;
    reportUnavailable();
  };
  recognition.start();
  return () => {
    clearTimeout(endOfTurnTimer);
    clearInterval(busyTimer);
    recognition.onend = recognition.onresult = null;
    submitTurn(); // sends the text recognized so far, and releases the microphone
  };
}
