import { App } from "./app.js";
import { initializeParticipantSession } from "./lib/participant.js";
import { html, render } from "./vendor/preact.js";

initializeParticipantSession();
render(html`<${App} />`, document.body);
