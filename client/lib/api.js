/** The server's HTTP API. */
import { fetchJson } from "./http.js";
import { getParticipantToken, isParticipant } from "./participant.js";

/** Dispatches "unauthorized" when an admin request receives status 401. */
export const sessionEvents = new EventTarget();

/**
 * Send a request with the page's credential: a participant's token or the session cookie.
 * @param {string | URL} path relative to the page
 * @param {string} [method]
 * @param {object} [body] a `Blob` is sent as it is, any other value as JSON
 * @returns {Promise<any>} the parsed response body; rejects with a `ClientError`
 */
export async function requestApi(path, method = "GET", body) {
  try {
    return await fetchJson(path, { method, body: body instanceof Blob ? body : JSON.stringify(body) }, getParticipantToken());
  } catch (/** @type {any} */ error) {
    if (error.status === 401 && !isParticipant) sessionEvents.dispatchEvent(new Event("unauthorized"));
    throw error;
  }
}
