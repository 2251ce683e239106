import { useEffect, useRef } from "../vendor/preact.js";

/**
 * Downmix a recording to mono, because it has one channel for each side of the call.
 * @param {{current: HTMLAudioElement | null}} player
 * @returns {() => void} the player's `onPlay` handler
 */
export function useMonoDownmix(player) {
  const contextRef = useRef(/** @type {AudioContext | null} */ (null));
  useEffect(() => () => void contextRef.current?.close(), []);

  return () => {
    if (contextRef.current || !player.current) return;
    const context = (contextRef.current = new AudioContext());
    const mono = new GainNode(context, { channelCount: 1, channelCountMode: "explicit", gain: 1.5 });
    context.createMediaElementSource(player.current).connect(mono).connect(context.destination);
  };
}
