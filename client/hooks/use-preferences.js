/** The user's settings, which all tabs share through localStorage. */
import { useEffect, useState } from "../vendor/preact.js";

/**
 * The property names of `Preferences` are stored data. `cast` holds the IDs of the selected panel characters.
 * @typedef {"hands-free" | "push-to-talk" | "typing"} InputMode
 * @typedef {{mode: InputMode, input: string, output: string, rules: Record<string, number>, voice: string | null,
 *   record: boolean, scores: boolean, cast: string[], topic: string}} Preferences
 */

const STORAGE_KEY = "talkover.choices";
/** @type {Preferences} */
const DEFAULT_PREFERENCES = {
  mode: "hands-free",
  input: "",
  output: "",
  rules: {},
  voice: null,
  record: true,
  scores: false,
  cast: [],
  topic: "",
};

/**
 * @param {string | null} [json] defaults to the stored value
 * @returns {Preferences} with a default for each missing property
 */
export function readPreferences(json = localStorage.getItem(STORAGE_KEY)) {
  return { ...DEFAULT_PREFERENCES, ...JSON.parse(json ?? "{}") };
}

/**
 * Keep the preferences in sync with localStorage.
 * @param {() => void} onRecordingOff called when any tab turns `record` off; the first render's value is kept
 * @returns {{preferences: Preferences, savePreferences: (changes: Partial<Preferences>) => void}}
 */
export function usePreferences(onRecordingOff) {
  const [preferences, setPreferences] = useState(() => readPreferences());

  useEffect(() => {
    // `mode` is not synchronized: another tab must not open this tab's microphone.
    const refreshPreferences = () => setPreferences(({ mode }) => ({ ...readPreferences(), mode }));
    refreshPreferences();
    addEventListener("pageshow", refreshPreferences); // the back/forward cache delivers no storage events
    addEventListener("storage", ({ key, oldValue, newValue }) => {
      if (key === STORAGE_KEY && readPreferences(oldValue).record && !readPreferences(newValue).record) onRecordingOff();
      refreshPreferences();
    });
  }, []);

  /** Merge `changes` into the stored value, which another tab may have updated. @param {Partial<Preferences>} changes */
  function savePreferences(changes) {
    if (changes.record === false) onRecordingOff();
    setPreferences((previous) => ({ ...previous, ...changes }));
    localStorage[STORAGE_KEY] = JSON.stringify({ ...readPreferences(), ...changes });
  }

  return { preferences, savePreferences };
}
