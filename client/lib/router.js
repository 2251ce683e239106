/** @import { CallController } from "../hooks/use-call-controller.js" */

/**
 * @typedef {object} PageProps
 * @property {CallController} controller
 * @property {Record<string, string>} params the values of the route's `:name` segments
 * @property {boolean} isFullScreen whether a call is shown without its transcript
 */

/**
 * @typedef {object} Route
 * @property {string} path the URL fragment after `#/`; a `:name` segment matches any non-empty value
 * @property {(props: PageProps) => unknown} component remounted when `params.id` changes
 * @property {string} [navLabel] adds the route to the navigation bar
 * @property {(props: PageProps) => boolean} [showsCall] whether the page displays the current call; defaults to false
 */

/**
 * Find the route whose path is the longest prefix of `hash`.
 * @param {Route[]} routes must include the path "", which matches every `hash`
 * @param {string} hash such as "#/history/42"
 * @returns {{route: Route, params: Record<string, string>}}
 */
export function matchRoute(routes, hash) {
  const segments = hash.split("/").slice(1);
  const [{ route, patterns }] = routes
    .map((route) => ({ route, patterns: route.path.split("/").filter(Boolean) }))
    .filter(({ patterns }) => patterns.every((pattern, index) => (pattern.startsWith(":") ? segments[index] : pattern === segments[index])))
    .sort((a, b) => b.patterns.length - a.patterns.length);
  const params = patterns.flatMap((pattern, index) => (pattern.startsWith(":") ? [[pattern.slice(1), segments[index]]] : []));
  return { route, params: Object.fromEntries(params) };
}
