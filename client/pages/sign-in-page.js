import { ErrorMessage } from "../components/error-message.js";
import { useAsyncAction } from "../hooks/use-async-action.js";
import { requestApi } from "../lib/api.js";
import { html, useEffect } from "../vendor/preact.js";

const REJECTED_LINK_MESSAGE = "That sign-in link is wrong, incomplete or out of date.";

/**
 * The sign-in form. Reloads the page after it has created a session.
 * @param {object} props
 * @param {{token: string} | null} [props.link] a sign-in link, submitted immediately; `token` is percent-encoded
 */
export function SignInPage({ link }) {
  const { runAction, isPending, error } = useAsyncAction();

  /** @param {string} token */
  const createSession = (token) => requestApi("api/session", "POST", { token }).then(() => location.reload());

  /** @param {string} encodedToken */
  async function submitLink(encodedToken) {
    try {
      await createSession(decodeURIComponent(encodedToken));
    } catch (/** @type {any} */ error) {
      const isRejected = error.status === 401 && error.code !== "foreign_origin";
      throw isRejected || error instanceof URIError ? new Error(REJECTED_LINK_MESSAGE) : error;
    }
  }

  useEffect(() => {
    if (link) runAction(submitLink(link.token));
  }, [link]);

  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function handleSubmit(event) {
    event.preventDefault();
    runAction(createSession(`${new FormData(event.currentTarget).get("token")}`.trim()));
  }

  return html`<main class="page consent">
    <h2>Sign in to talkover</h2>
    <form class="editor" onSubmit=${handleSubmit}>
      <label>Admin token<input type="password" name="token" required autofocus autocomplete="current-password" /></label>
      <small>
        Open the sign-in link shown in the terminal where the server runs, or paste the token from the
        file <code>admin-token</code> in its data directory. <code>talkover new-admin-token</code> makes another.
      </small>
      <${ErrorMessage} message=${error} />
      <div class="row"><button class="primary" disabled=${isPending}>${isPending ? "Signing in…" : "Sign in"}</button></div>
    </form>
  </main>`;
}
