import { ErrorMessage } from "../../components/error-message.js";
import { LinkField } from "../../components/link-field.js";
import { useApi } from "../../hooks/use-api.js";
import { useAsyncAction } from "../../hooks/use-async-action.js";
import { requestApi } from "../../lib/api.js";
import { formatDateTime } from "../../lib/format.js";
import { html } from "../../vendor/preact.js";

/**
 * List, create and revoke a script's invitation links.
 * @param {{scriptId: string}} props
 */
export function Invitations({ scriptId }) {
  const path = `api/scripts/${encodeURIComponent(scriptId)}/invitations`;
  const { data, reload } = useApi(path);
  const { runAction, isPending, error } = useAsyncAction();
  const resolveUrl = (/** @type {string} */ url) => new URL(url, location.href);
  const isLocal = data?.some((/** @type {{url: string}} */ { url }) => /^(localhost|127\.|\[::1)/.test(resolveUrl(url).host));

  return html`<div class="editor">
    ${data?.map(
      (/** @type {any} */ { token, url, expires_at }) =>
        html`<div class="row input-row" key=${token}>
          <${LinkField} label="Invitation link" url=${resolveUrl(url).href} />
          <small>until ${formatDateTime(expires_at)}</small>
          <button class="danger" onClick=${() => runAction(requestApi(`api/invitations/${token}`, "DELETE").then(reload))}>Revoke</button>
        </div>`,
    )}
    ${isLocal && html`<small>Only this machine can open these. To invite others, see docs/deploy.md.</small>`}
    <${ErrorMessage} message=${error} />
    <div class="row">
      <button disabled=${isPending} onClick=${() => runAction(requestApi(path, "POST", {}).then(reload))}>New invitation link</button>
    </div>
  </div>`;
}
