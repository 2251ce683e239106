import { requestApi } from "../lib/api.js";
import { useEffect, useState } from "../vendor/preact.js";

/**
 * @typedef {{title: string, description: string, minimum: number, maximum: number, default: number}} Rule
 * @typedef {{engines: Record<string, string>, language: string, record: boolean, public_url: string | null,
 *   signed_in: boolean, rules: Record<string, Rule>}} Config
 */

const INITIAL_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 10_000;

/**
 * Load /api/config, retrying with exponential backoff unless the status is 401.
 * @returns {{config: Config | null, isRetrying: boolean}} `config` is null until it has loaded
 */
export function useConfig() {
  const [state, setState] = useState({ config: /** @type {Config | null} */ (null), isRetrying: false });

  useEffect(() => {
    /** @param {number} retryDelayMs */
    function loadConfig(retryDelayMs) {
      requestApi("api/config").then(
        (config) => setState({ config, isRetrying: false }),
        (error) => {
          const isRetrying = error.status !== 401;
          setState({ config: null, isRetrying });
          if (isRetrying) setTimeout(() => loadConfig(Math.min(2 * retryDelayMs, MAX_RETRY_DELAY_MS)), retryDelayMs);
        },
      );
    }
    loadConfig(INITIAL_RETRY_DELAY_MS);
  }, []);

  return state;
}
