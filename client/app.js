import { IconButton } from "./components/icons.js";
import { Notices } from "./components/notices.js";
import { SettingsDialog } from "./components/settings-dialog.js";
import { useCallController } from "./hooks/use-call-controller.js";
import { useNavigation } from "./hooks/use-navigation.js";
import { sessionEvents } from "./lib/api.js";
import { isParticipant } from "./lib/participant.js";
import { matchRoute } from "./lib/router.js";
import { ROUTES } from "./pages/routes.js";
import { SignInPage } from "./pages/sign-in-page.js";
import { html, useEffect, useState } from "./vendor/preact.js";

/** The root component: header, notices and the page of the current route, or the sign-in form. */
export function App() {
  const controller = useCallController();
  const { hash, signInLink } = useNavigation(controller.isActive);
  const [isUnauthorized, setUnauthorized] = useState(false);
  const [prefersFullScreen, setPrefersFullScreen] = useState(() => matchMedia("(max-width: 760px)").matches);
  const [isSettingsOpen, setSettingsOpen] = useState(false);
  const needsSignIn = !isParticipant && (!!signInLink || isUnauthorized || controller.state.error?.code === "unauthorized");

  useEffect(() => {
    sessionEvents.addEventListener("unauthorized", () => setUnauthorized(true));
  }, []);

  useEffect(() => {
    if (needsSignIn) controller.call.current?.end(); // the form has no call controls
  }, [needsSignIn]);

  if (needsSignIn) return html`<${SignInPage} link=${signInLink} />`;

  const isTyping = controller.preferences.mode === "typing";
  const isFullScreen = prefersFullScreen && !isTyping;
  const { route, params } = matchRoute(ROUTES, hash);
  const pageProps = { controller, params, isFullScreen };
  const isCallVisible = route.showsCall?.(pageProps) ?? false;
  const navRoutes = isParticipant ? [] : ROUTES.filter(({ navLabel }) => navLabel);
  const [section] = route.path.split("/");

  return html`
    <header>
      <h1><img src="client/icon.svg" alt="" /><span>talkover</span></h1>
      <nav>${navRoutes.map(({ path, navLabel }) => html`<a href="#/${path}" aria-current=${path === section}>${navLabel}</a>`)}</nav>
      <${IconButton}
        name=${isFullScreen ? "transcript" : "expand"}
        label=${isFullScreen ? "Show the transcript" : "Full-screen call view"}
        disabled=${!isCallVisible || isTyping}
        onClick=${() => setPrefersFullScreen(!isFullScreen)}
      />
      ${!isParticipant && html`<${IconButton} name="settings" label="Settings" onClick=${() => setSettingsOpen(true)} />`}
    </header>
    <${Notices} controller=${controller} isCallVisible=${isCallVisible} />
    <${route.component} key=${params.id} ...${pageProps} />
    ${isSettingsOpen && html`<${SettingsDialog} controller=${controller} onClose=${() => setSettingsOpen(false)} />`}
  `;
}
