import { ClientError } from "./errors.js";

/**
 * Send one HTTP request to the server.
 * @param {string | URL} url
 * @param {RequestInit} init options for `fetch`, without headers
 * @param {string} [token] bearer token
 * @returns {Promise<any>} the parsed response body, or null for status 204
 * @throws {ClientError} the server's error, or `server_unreachable`
 */
export async function fetchJson(url, init, token) {
  const rejectUnreachable = () => Promise.reject(new ClientError("server_unreachable"));
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(url, { ...init, headers }).catch(rejectUnreachable);
  // A body that is not JSON is a proxy's error page.
  const body = response.status === 204 ? null : await response.json().catch(rejectUnreachable);
  if (!response.ok) throw new ClientError(body?.error?.code ?? "server_unreachable", body?.error?.message, response.status);
  return body;
}
