import { useState } from "../vendor/preact.js";

/**
 * Track an action that the user waits for.
 * @returns {{runAction: (action: Promise<unknown>) => void, isPending: boolean, error: string}} `error` is the last rejection's message
 */
export function useAsyncAction() {
  const [error, setError] = useState("");
  const [isPending, setPending] = useState(false);

  /** @param {Promise<unknown>} action */
  function runAction(action) {
    setPending(true);
    setError("");
    action.catch(({ message }) => setError(message)).finally(() => setPending(false));
  }

  return { runAction, isPending, error };
}
