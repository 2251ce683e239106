import { isParticipant } from "../../lib/participant.js";
import { InterviewPage } from "./interview-page.js";
import { ScriptEditorPage } from "./script-editor-page.js";
import { ScriptsPage } from "./scripts-page.js";
import { StudyPage } from "./study-page.js";

/** @import { PageProps, Route } from "../../lib/router.js" */

/** Return false while a call for anything but this script is active. @param {PageProps} props */
const showsCall = ({ controller, params }) => !controller.isActive || controller.callParameters.script_id === params.id;

/** @type {Route[]} */
export const INTERVIEW_ROUTES = [
  { path: "interviews", component: ScriptsPage, navLabel: "Interviews" },
  { path: "interviews/:id", component: ScriptEditorPage },
  { path: "interviews/:id/study", component: StudyPage },
  { path: "take/:id", component: InterviewPage, showsCall },
  { path: "take/:id/:variant", component: InterviewPage, showsCall },
  ...(isParticipant ? [{ path: "join/:id", component: InterviewPage, showsCall: () => true }] : []),
];
