import { useEffect } from "../vendor/preact.js";

/**
 * Keep the screen on.
 * @param {boolean} isEnabled
 * @param {() => void} onVisible called when the hidden page becomes visible while `isEnabled` is true
 */
export function useWakeLock(isEnabled, onVisible) {
  useEffect(() => {
    if (!isEnabled) return;
    // The browser releases the lock when the page is hidden, and denies it in battery-saving modes.
    const requestLock = () => navigator.wakeLock?.request().catch(() => {});
    let lockRequest = requestLock();
    function handleVisibilityChange() {
      if (document.hidden) return;
      lockRequest = requestLock();
      onVisible();
    }
    document.addEventListener("visibilitychange", handleVisibilityChange);
    return () => {
      document.removeEventListener("visibilitychange", handleVisibilityChange);
      lockRequest?.then((lock) => lock?.release());
    };
  }, [isEnabled]);
}
