/**
 * A participant's credential and saved interview. There are two kinds of link:
 *
 * - `#/join/INVITATION_TOKEN` starts interviews.
 * - `#/join/RESUME_TOKEN`, the personal link, resumes one interview. Its token is moved out of the URL on page load.
 *
 * The saved interview holds a resume token, so it is in sessionStorage and survives only reloads of the tab: the next
 * person to open the invitation must not inherit it.
 */

/** @import { SavedInterview } from "../pages/interview/saved-interview.js" */

const STORAGE_KEY = "talkover.participant";
/** Replaces a personal link's token in the URL. */
const RESUME_SEGMENT = "resume";

const linkSegment = /^#\/join\/([\w.-]+)/.exec(location.hash)?.[1];
const hasResumeToken = !!linkSegment?.includes("."); // a JWT

/** False on the admin's pages. */
export const isParticipant = !!linkSegment;

/** Whether the page was opened by a personal link, and so cannot start an interview. */
export const isPersonalLink = hasResumeToken || linkSegment === RESUME_SEGMENT;

/** The URL fragment of a participant's page after `initializeParticipantSession`. */
export const participantHash = `#/join/${isPersonalLink ? RESUME_SEGMENT : linkSegment}`;

/** Return the page's bearer token: the invitation token, a personal link's resume token, or undefined. */
export function getParticipantToken() {
  return isPersonalLink ? loadParticipantInterview()?.token : linkSegment;
}

/** @returns {SavedInterview | null} null if there is no interview to resume on this page */
export function loadParticipantInterview() {
  const saved = JSON.parse(sessionStorage[STORAGE_KEY] ?? "null");
  return saved?.hash === participantHash ? saved : null;
}

/** @param {SavedInterview | null} saved null deletes the entry */
export function saveParticipantInterview(saved) {
  if (saved) sessionStorage[STORAGE_KEY] = JSON.stringify({ ...saved, hash: participantHash });
  else delete sessionStorage[STORAGE_KEY];
}

/** Return the URL that resumes `saved` in any browser. It grants nothing else. @param {SavedInterview} saved */
export function formatPersonalLink({ token }) {
  return new URL(`#/join/${token}`, location.href).href;
}

/** On page load: drop the previous visitor's entry, and move a personal link's token out of the URL. */
export function initializeParticipantSession() {
  const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (performance.getEntriesByType("navigation"));
  if (navigation?.type === "navigate") saveParticipantInterview(null);
  if (!hasResumeToken) return;
  saveParticipantInterview({ token: linkSegment });
  history.replaceState(null, "", participantHash);
}
