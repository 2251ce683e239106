/**
 * @param {number} durationMs
 * @returns {string} minutes and seconds, such as "1:05"
 */
export function formatDuration(durationMs) {
  const seconds = Math.floor(durationMs / 1000);
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/**
 * @param {string} timestamp in ISO 8601
 * @returns {string} date and time in the browser's locale
 */
export function formatDateTime(timestamp) {
  return new Date(timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

/**
 * @param {string} speaker "user", or an agent's name
 * @returns {string} the name to display
 */
export function formatSpeaker(speaker) {
  return speaker === "user" ? "You" : speaker;
}

/**
 * @param {number} amount
 * @param {string} noun singular, with a regular plural
 * @returns {string} such as "1 turn" or "2 turns"
 */
export function formatCount(amount, noun) {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * @param {string} status an answer's status code
 * @returns {string} the label to display
 */
export function formatStatus(status) {
  return status.replace("_", " ");
}
