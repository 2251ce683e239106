import { Call } from "../call.js";
import { INITIAL_CALL_STATE, reduceCallState } from "../lib/call-state.js";
import { ClientError } from "../lib/errors.js";
import { getParticipantToken, isPersonalLink } from "../lib/participant.js";
import { resolveRules } from "../lib/rules.js";
import { useEffect, useReducer, useRef, useState } from "../vendor/preact.js";
import { useBrowserSpeech } from "./use-browser-speech.js";
import { useConfig } from "./use-config.js";
import { readPreferences, usePreferences } from "./use-preferences.js";
import { useUnloadWarning } from "./use-unload-warning.js";
import { useWakeLock } from "./use-wake-lock.js";

/** @import { InputMode, Preferences } from "./use-preferences.js" */

/** @typedef {ReturnType<typeof useCallController>} CallController */

/**
 * Own the page's single call, and apply the user's preferences to it.
 * @returns the call's state and actions, which components receive as `controller`. `isLive` means connected, and
 * `isActive` means connected or connecting. `callParameters` is the latest `parameters` of `startCall`.
 */
export function useCallController() {
  const [state, dispatch] = useReducer(reduceCallState, INITIAL_CALL_STATE);
  const { config, isRetrying: isRetryingConfig } = useConfig();
  // The consent page's checkbox. While it is undefined, `preferences.record` applies.
  const [interviewRecord, setInterviewRecord] = useState(/** @type {boolean | undefined} */ (undefined));
  const { preferences, savePreferences } = usePreferences(() => {
    setInterviewRecord((previous) => (previous ? undefined : previous));
    call.current?.stopRecording();
  });
  const [isMuted, setMuted] = useState(false);
  const [callParameters, setCallParameters] = useState(/** @type {Record<string, unknown>} */ ({}));
  const call = useRef(/** @type {Call | null} */ (null));
  const isLive = state.phase === "live";
  const isActive = isLive || state.phase === "connecting";
  const [usesBrowserSpeech, setUsesBrowserSpeech] = useState(false);
  // Until the config is known, the page must assume that the server records.
  const serverMayRecord = config?.record !== false;
  const isListening = preferences.mode === "hands-free" && !isMuted;
  useBrowserSpeech({
    isEnabled: usesBrowserSpeech && isLive,
    isListening,
    call,
    entries: state.entries,
    language: config?.language,
    onEvent: dispatch,
  });

  useEffect(() => {
    const { code, message } = new ClientError("insecure_origin");
    if (!isSecureContext) dispatch({ type: "error", code, message });
    addEventListener("pagehide", () => call.current?.end({ immediate: true }));
  }, []);

  useEffect(() => {
    if (state.error?.code === "unknown_voice") updatePreferences({ voice: null }); // the stored voice belongs to another engine
  }, [state.error]);

  useEffect(() => {
    call.current?.mute(!isListening || usesBrowserSpeech);
  }, [isListening, usesBrowserSpeech, isActive]);

  useEffect(() => {
    if (usesBrowserSpeech && state.phase === "ending") speechSynthesis.cancel();
  }, [state.phase]);

  useUnloadWarning(state.pendingTexts.length > 0);
  useWakeLock(isLive, () => {
    call.current?.play();
    call.current?.checkMicrophone();
  });

  /** Store `changes` and apply them to the active call. @param {Partial<Preferences>} changes */
  function updatePreferences(changes) {
    const updated = { ...preferences, ...changes };
    savePreferences(changes);
    if (!isActive) return;
    // The browser's speech recognition opens the microphone itself.
    if (updated.mode === "typing" || usesBrowserSpeech) call.current?.releaseMicrophone();
    else if (changes.input !== undefined || preferences.mode === "typing") call.current?.setInputDevice(updated.input);
    if (changes.output !== undefined) call.current?.setOutputDevice(updated.output);
    if (changes.rules && !state.questionCount) call.current?.setRules(resolveRules(config, updated.rules));
  }

  /** Return the offer's `record` from the current preferences. @param {Record<string, unknown>} fields */
  function resolveRecord(fields) {
    const explicitChoice = fields.mode === "interview" ? interviewRecord : undefined;
    if (!serverMayRecord || !(explicitChoice ?? readPreferences().record)) return false;
    // A default must not override the choice that a resumed conversation already has.
    return fields.conversation_id || isPersonalLink ? explicitChoice : true;
  }

  /**
   * @param {Record<string, unknown>} [parameters] a panel's or an interview's fields, with `token` to resume as a participant
   * @param {InputMode} [mode]
   */
  function startCall(parameters = {}, mode = preferences.mode) {
    const { token = getParticipantToken(), ...fields } = parameters;
    setCallParameters(parameters);
    if (mode !== preferences.mode) savePreferences({ mode });
    setMuted(false);
    setUsesBrowserSpeech(false);
    // An interview uses the server's interview rules.
    const rules = parameters.mode === "interview" ? {} : resolveRules(config, preferences.rules);
    const newCall = new Call({
      onEvent(event) {
        // The previous call may still be waiting for its last caption.
        if (call.current !== newCall && event.type !== "text:failed") return;
        const isWithdrawal = event.type === "recording:stopping" || (event.type === "recording:update" && !event.recording);
        if (isWithdrawal && fields.mode === "interview") setInterviewRecord(false);
        dispatch(event);
      },
      microphone: mode !== "typing",
      input: preferences.input,
      output: preferences.output,
      token: /** @type {string | undefined} */ (token),
      request: { rules, voice: preferences.voice, ...fields, record: resolveRecord(fields) },
    });
    call.current = newCall;
    newCall.start();
  }

  function enableBrowserSpeech() {
    setUsesBrowserSpeech(true);
    call.current?.releaseMicrophone();
    call.current?.reconnect({ speech: false });
  }

  const dismissError = () => dispatch({ type: "error:dismissed" });
  const dismissFailedTexts = () => dispatch({ type: "text:dismissed" });
  return {
    state,
    config,
    isRetryingConfig,
    preferences,
    callParameters,
    call,
    isMuted,
    isLive,
    isActive,
    usesBrowserSpeech,
    serverMayRecord,
    interviewRecord: interviewRecord ?? preferences.record,
    startCall,
    updatePreferences,
    setMuted,
    setInterviewRecord,
    dismissError,
    dismissFailedTexts,
    enableBrowserSpeech,
  };
}
