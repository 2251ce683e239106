import { LinkField } from "../../components/link-field.js";
import { formatPersonalLink } from "../../lib/participant.js";
import { html, useState } from "../../vendor/preact.js";

/** @import { SavedInterview } from "./saved-interview.js" */

/**
 * The URL that resumes a participant's interview, with a copy button.
 * @param {object} props
 * @param {SavedInterview} props.saved
 */
export function PersonalLink({ saved }) {
  const [copiedLink, setCopiedLink] = useState("");
  const link = formatPersonalLink(saved);
  // If clipboard access is denied, the link can still be copied from the field.
  const copyLink = () => navigator.clipboard.writeText(link).then(() => setCopiedLink(link), () => {});

  return html`<div class="editor">
    <small>Save this link to go on later, or on another device. Keep it to yourself: it opens your interview.</small>
    <div class="row input-row">
      <${LinkField} label="Your personal link" url=${link} />
      ${navigator.clipboard && html`<button onClick=${copyLink}>${copiedLink === link ? "Copied" : "Copy"}</button>`}
    </div>
  </div>`;
}
