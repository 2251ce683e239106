import { WebRtcTransport } from "./webrtc.js";

/**
 * @typedef {object} TransportEntry
 * @property {string} name reported as `over` in `call:connected`
 * @property {() => boolean} isSupported whether this browser has the APIs that the transport needs
 * @property {() => Promise<import("./transport.js").TransportClass>} loadClass
 */

/**
 * The transports in order of preference. A fallback is imported only when it is needed.
 * @type {TransportEntry[]}
 */
export const TRANSPORTS = [
  {
    name: "webrtc",
    isSupported: () => !!globalThis.RTCPeerConnection,
    loadClass: async () => WebRtcTransport,
  },
  {
    name: "websocket",
    isSupported: () => !!globalThis.WebSocket,
    loadClass: async () => (await import("./websocket.js")).WebSocketTransport,
  },
];
