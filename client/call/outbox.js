const MAX_TEXT_CHARS = 4000; // the server's limit
const MAX_PENDING_COUNT = 100;
const MAX_IN_FLIGHT_COUNT = 10; // keeps a backlog under the server's rate limit
const RESEND_TIMEOUT_MS = 3000;
const CHUNK_PATTERN = new RegExp(`\\S.{0,${MAX_TEXT_CHARS - 1}}(?=\\s|$)|\\S{${MAX_TEXT_CHARS}}`, "gsu");

/** Queue of typed messages that the server has not acknowledged. The server deduplicates by ID, so resending is safe. */
export class Outbox {
  /** @type {Map<string, {text: string, resendAt: number}>} */
  #pending = new Map();
  #onEvent;

  /** @param {(event: import("../call.js").CallEvent) => void} onEvent receives `text:pending` and `text:failed` */
  constructor(onEvent) {
    this.#onEvent = onEvent;
  }

  /** Queue `text`, split at spaces if it exceeds `MAX_TEXT_CHARS`. @param {string} text */
  addText(text) {
    for (const chunk of text.trim().match(CHUNK_PATTERN) ?? []) {
      const id = crypto.getRandomValues(new BigUint64Array(2)).join("-"); // insecure origins have no randomUUID
      const isFull = this.#pending.size >= MAX_PENDING_COUNT;
      if (!isFull) this.#pending.set(id, { text: chunk, resendAt: 0 });
      this.#onEvent({ type: isFull ? "text:failed" : "text:pending", id, text: chunk });
    }
  }

  /** Remove an acknowledged message. @param {string} id */
  acknowledgeText(id) {
    this.#pending.delete(id);
  }

  /** Return, oldest first, the `user:text` messages that are unsent or past `RESEND_TIMEOUT_MS`. */
  takeDueMessages() {
    const now = performance.now();
    const due = [...this.#pending].slice(0, MAX_IN_FLIGHT_COUNT).filter(([, { resendAt }]) => resendAt <= now);
    for (const [, entry] of due) entry.resendAt = now + RESEND_TIMEOUT_MS;
    return due.map(([id, { text }]) => ({ type: "user:text", id, text }));
  }

  /** Make every message due, for a new connection. */
  resetTimeouts() {
    for (const entry of this.#pending.values()) entry.resendAt = 0;
  }

  /** Remove every message, and report each as `text:failed`. */
  failPending() {
    for (const [id, { text }] of this.#pending) this.#onEvent({ type: "text:failed", id, text });
    this.#pending.clear();
  }
}
