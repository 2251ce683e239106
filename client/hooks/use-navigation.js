import { isParticipant, participantHash, saveParticipantInterview } from "../lib/participant.js";
import { useEffect, useState } from "../vendor/preact.js";

/**
 * Track the URL fragment, and consume the links that carry a credential.
 * @param {boolean} isCallActive
 * @returns {{hash: string, signInLink: {token: string} | null}} `signInLink` is the sign-in link that was opened last
 */
export function useNavigation(isCallActive) {
  const [signInLink, setSignInLink] = useState(takeSignInLink);
  const [hash, setHash] = useState(location.hash);

  useEffect(() => {
    function handleNavigation() {
      if (isParticipant && isCallActive && location.hash === participantHash) return;
      // A participant's link is a separate credential, so entering or leaving one reloads the page.
      if (isParticipant || location.hash.startsWith("#/join/")) {
        saveParticipantInterview(null);
        return location.reload();
      }
      const link = takeSignInLink();
      if (link) setSignInLink(link);
      setHash(location.hash);
    }
    if (location.hash !== hash && !isParticipant) handleNavigation(); // the hash changed before this effect ran
    // Unlike hashchange, popstate also fires when the same link is opened again.
    addEventListener("popstate", handleNavigation);
    return () => removeEventListener("popstate", handleNavigation);
  }, [isCallActive]);

  return { hash, signInLink };
}

/** Remove a sign-in link's token from the URL and the tab's history, and return it. */
function takeSignInLink() {
  const token = /^#\/sign-in\/(.+)/.exec(location.hash)?.[1];
  if (!token) return null;
  history.replaceState(null, "", "#/");
  return { token };
}
