/**
 * The interface between a call and the network. One instance is one connection: a reconnection creates another.
 *
 * @typedef {object} Transport
 * @property {() => Promise<void>} connect start the call; rejects with `connection_failed` if the next transport may work
 * @property {(track: MediaStreamTrack | null) => Promise<void>} setInputTrack set the audio to send, also before `connect`
 * @property {(event: import("../call.js").CallEvent) => void} sendEvent send an event, or drop it while disconnected
 * @property {() => void} resumeAudio resume any audio processing that the autoplay policy suspended
 * @property {() => void} close release all resources, without calling `onClose`
 */

/**
 * @typedef {object} TransportOptions
 * @property {URL | string} server base URL
 * @property {Record<string, unknown>} request fields of the call request
 * @property {RTCIceServer[]} [iceServers] defaults to the server's
 * @property {string} [token] bearer token
 * @property {(fields: Record<string, any>) => void} onConversation receives `conversation_id` and `resume_token`, if they precede the events
 * @property {(event: import("../call.js").CallEvent) => void} onEvent receives each server event
 * @property {(track: MediaStreamTrack) => void} onRemoteTrack receives the agent's audio
 * @property {() => void} onClose the connection closed after `connect` resolved
 * @property {() => void} onStall the connection is open, but no data arrives
 */

/** @typedef {new (options: TransportOptions) => Transport} TransportClass */

export {};
