import { CallView } from "../components/call-view.js";
import { HISTORY_ROUTES } from "./history/routes.js";
import { INTERVIEW_ROUTES } from "./interview/routes.js";
import { PANEL_ROUTES } from "./panel/routes.js";

/** @import { Route } from "../lib/router.js" */

/**
 * The route table, in the order of the navigation bar. A mode's directory exports its routes.
 * @type {Route[]}
 */
export const ROUTES = [
  { path: "", component: CallView, navLabel: "Call", showsCall: () => true },
  ...PANEL_ROUTES,
  ...INTERVIEW_ROUTES,
  ...HISTORY_ROUTES,
];
