import { ConversationPage } from "./conversation-page.js";
import { HistoryPage } from "./history-page.js";

/** @import { Route } from "../../lib/router.js" */

/** @type {Route[]} */
export const HISTORY_ROUTES = [
  { path: "history", component: HistoryPage, navLabel: "History" },
  { path: "history/:id", component: ConversationPage },
  { path: "history/:id/:tab", component: ConversationPage },
];
