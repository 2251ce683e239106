import { requestApi } from "../lib/api.js";
import { useEffect, useState } from "../vendor/preact.js";

/**
 * Fetch `path` with GET, and again when it changes. The response to a superseded request is discarded.
 * @param {string} path
 * @returns {{data: any, error: string, reload: () => void}} `data` is null until the first response
 */
export function useApi(path) {
  const [state, setState] = useState({ data: /** @type {any} */ (null), error: "" });
  const [version, setVersion] = useState(0);

  useEffect(() => {
    let isCurrent = true;
    requestApi(path).then(
      (data) => isCurrent && setState({ data, error: "" }),
      (error) => isCurrent && setState((previous) => ({ ...previous, error: error.message })),
    );
    return () => void (isCurrent = false);
  }, [path, version]);

  return { ...state, reload: () => setVersion((previous) => previous + 1) };
}
