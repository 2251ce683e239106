import { useEffect } from "../vendor/preact.js";

/** Make the browser confirm before it leaves the page. @param {boolean} isEnabled */
export function useUnloadWarning(isEnabled) {
  useEffect(() => {
    if (!isEnabled) return;
    const confirmUnload = (/** @type {Event} */ event) => event.preventDefault();
    addEventListener("beforeunload", confirmUnload);
    return () => removeEventListener("beforeunload", confirmUnload);
  }, [isEnabled]);
}
