/**
 * The unfinished interview that this browser can resume. The admin's entry is in localStorage.
 * An entry from a personal link has only `token` until its call connects.
 *
 * @typedef {{conversation_id?: string, token?: string, record?: boolean}} SavedInterview
 */
import { isParticipant, loadParticipantInterview, saveParticipantInterview } from "../../lib/participant.js";

/**
 * @param {string} key localStorage key; ignored for a participant
 * @returns {SavedInterview | null} null if there is no interview to resume
 */
export function loadInterview(key) {
  return isParticipant ? loadParticipantInterview() : JSON.parse(localStorage[key] ?? "null");
}

/**
 * @param {string} key localStorage key; ignored for a participant
 * @param {SavedInterview | null} saved null deletes the entry
 */
export function saveInterview(key, saved) {
  if (isParticipant) saveParticipantInterview(saved);
  else if (saved) localStorage[key] = JSON.stringify(saved);
  else delete localStorage[key];
}
