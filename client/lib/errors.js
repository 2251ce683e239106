/** User-facing messages for the errors that the browser detects, by error code. */
const DEFAULT_MESSAGES = {
  insecure_origin:
    "Browsers share the microphone only with secure pages. Open this page as http://localhost or over HTTPS.",
  microphone_denied:
    "The microphone is blocked. Allow it from the icon beside the address, then call again.",
  microphone_missing: "No microphone was found. Connect one, then call again.",
  microphone_busy:
    "The microphone could not be opened. Close other programs that use it, then call again.",
  microphone_silent: "The microphone went silent, so it is being reopened. Say that again.",
  server_unreachable: "The server does not answer. Check that talkover is running, then call again.",
  connection_failed:
    "Audio could not connect, by WebRTC or by WebSocket. Check your VPN, firewall or proxy, then call again.",
  connection_lost: "The connection was lost. Check that talkover is running, then call again.",
};

/** A browser or server error, with a machine-readable `code` and a user-facing `message`. */
export class ClientError extends Error {
  /**
   * @param {string} code
   * @param {string} [message] defaults to `DEFAULT_MESSAGES[code]`
   * @param {number} [status] HTTP status, if the error is a response
   */
  constructor(code, message, status) {
    super(message ?? DEFAULT_MESSAGES[/** @type {keyof typeof DEFAULT_MESSAGES} */ (code)]);
    this.code = code;
    this.status = status;
  }
}
