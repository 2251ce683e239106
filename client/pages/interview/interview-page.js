import { Avatar } from "../../components/avatar.js";
import { CallView } from "../../components/call-view.js";
import { ErrorMessage, PageFallback } from "../../components/error-message.js";
import { useApi } from "../../hooks/use-api.js";
import { END_REASON_MESSAGES } from "../../lib/end-reasons.js";
import { isParticipant, isPersonalLink } from "../../lib/participant.js";
import { html, useEffect, useState } from "../../vendor/preact.js";
import { ConsentForm } from "./consent-form.js";
import { InterviewProgress } from "./interview-progress.js";
import { loadInterview, saveInterview } from "./saved-interview.js";

/**
 * @import { PageProps } from "../../lib/router.js"
 * @import { SavedInterview } from "./saved-interview.js"
 */

/**
 * An interview from consent to completion. Saves it, so that it can be resumed.
 * @param {PageProps} props `params.id` is the script ID, which the server ignores for a participant; `params.variant` may be "trial"
 */
export function InterviewPage({ controller, params, isFullScreen }) {
  const { id } = params;
  const isTrial = params.variant === "trial";
  const { data: script, error, reload } = useApi(isParticipant ? "api/invitation" : `api/scripts/${encodeURIComponent(id)}`);
  const { conversationId, resumeToken, recording, endReason, interviewAction, error: callError } = controller.state;
  const { interviewRecord, isActive, isLive, config } = controller;
  const storageKey = `talkover.interview.${id}.${isTrial}`;
  const [saved, setSaved] = useState(() => loadInterview(storageKey));
  const [hasStarted, setStarted] = useState(isActive);
  const ownsCall = hasStarted && controller.callParameters.script_id === id;
  const isFinished = ownsCall && interviewAction?.action === "end_interview";
  const isUnavailable =
    ownsCall && (["deleted", "revoked"].includes(endReason) || ["not_found", "bad_token"].includes(callError?.code ?? ""));

  /** @param {SavedInterview | null} [resumed] */
  function startInterview(resumed) {
    setStarted(true);
    const resumeFields = resumed && { conversation_id: resumed.conversation_id, token: resumed.token };
    controller.startCall({ mode: "interview", script_id: id, trial: isTrial, consent: true, ...resumeFields });
  }

  /** @param {SavedInterview | null} interview null deletes the entry */
  function updateSaved(interview) {
    saveInterview(storageKey, interview);
    setSaved(interview);
  }

  useEffect(() => {
    if (saved?.record === false && !isActive) controller.setInterviewRecord(false);
  }, []);

  useEffect(() => {
    if (isFinished || isUnavailable) updateSaved(null);
    else if (ownsCall && conversationId && isActive) {
      updateSaved({ conversation_id: conversationId, token: resumeToken, record: recording && interviewRecord });
    }
  }, [ownsCall, conversationId, resumeToken, recording, interviewRecord, isFinished, isUnavailable]);

  // A reload during the interview resumes it automatically. A later visit or a personal link shows the consent form.
  const [wasLive] = useState(() => !!saved && sessionStorage[storageKey] === saved.conversation_id && saved.record !== undefined);
  useEffect(() => {
    delete sessionStorage[storageKey];
    if (!config) return;
    if (error) reload();
    if (wasLive && controller.state.phase === "idle") startInterview(saved);
  }, [config]);
  useEffect(() => {
    if (!ownsCall || !isLive || isFinished) return;
    const saveLiveMarker = () => (sessionStorage[storageKey] = conversationId);
    addEventListener("pagehide", saveLiveMarker);
    return () => removeEventListener("pagehide", saveLiveMarker);
  }, [ownsCall, isLive, isFinished, conversationId]);

  if (ownsCall && isActive) {
    return html`<${InterviewProgress} controller=${controller} title=${script?.title} isTrial=${isTrial} isFinished=${isFinished} saved=${saved} />
      <${CallView} controller=${controller} isFullScreen=${isFullScreen} />`;
  }

  if (isPersonalLink && !saved && !isFinished && endReason !== "revoked") {
    const message = isUnavailable ? "This interview is no longer available." : "Open your personal link again to go on with your interview.";
    return html`<main class="page consent"><p class="notice">${message}</p></main>`;
  }

  if (!script) return html`<${PageFallback} error=${error} />`;
  if (ownsCall && endReason === "revoked") {
    return html`<main class="page consent"><${ErrorMessage} message=${END_REASON_MESSAGES.revoked} /></main>`;
  }

  const summaryLink = !isParticipant && html`<a class="button primary" href="#/history/${conversationId}/analysis">See the summary</a>`;
  if (isFinished) {
    return html`<main class="page consent">
      <${Avatar} avatar="plum" /><h2>Thank you. That was all.</h2>
      <div class="row">${summaryLink}</div>
    </main>`;
  }

  return html`<${ConsentForm}
    controller=${controller}
    script=${script}
    isTrial=${isTrial}
    saved=${saved}
    endMessage=${ownsCall ? END_REASON_MESSAGES[endReason] : undefined}
    onStart=${startInterview}
    onForget=${() => updateSaved(null)}
  >
    ${ownsCall && conversationId && summaryLink}
  <//>`;
}
