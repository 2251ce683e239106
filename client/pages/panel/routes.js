import { PanelPage } from "./panel-page.js";

/** @import { Route } from "../../lib/router.js" */

/** @type {Route[]} */
export const PANEL_ROUTES = [{ path: "panel", component: PanelPage, navLabel: "Panel" }];
