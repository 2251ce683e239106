/** Interval between `user:busy` events while the caller is active but sends no audio. */
export const BUSY_INTERVAL_MS = 1000;

/**
 * @param {number} durationMs
 * @returns {Promise<void>} resolves after `durationMs`
 */
export function sleep(durationMs) {
  return new Promise((resolve) => setTimeout(resolve, durationMs));
}
