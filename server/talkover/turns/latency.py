"""The latency of a reply, by pipeline stage."""

from itertools import pairwise

from talkover.turns.events import Commit

STAGES = "stt_ms", "llm_ms", "tts_ms", "wait_ms"


def compute_stage_latencies(
    turn: Commit, text_ms: int, audio_ms: int, audible_ms: int
) -> dict[str, int]:
    """Return `reply_ms` and the duration of each of `STAGES`, from the end of `turn`.

    `text_ms`, `audio_ms` and `audible_ms` are the times of the reply's first text, first
    synthesized audio and first played frame.
    """
    # A draft can be ready before the last transcript confirms it; no stage is negative.
    timestamps = [turn.end_ms]
    for timestamp in (turn.transcribed_ms, text_ms, audio_ms, audible_ms):
        timestamps.append(max(timestamp, timestamps[-1]))
    durations = (end - start for start, end in pairwise(timestamps))
    return {"reply_ms": timestamps[-1] - timestamps[0], **dict(zip(STAGES, durations, strict=True))}
