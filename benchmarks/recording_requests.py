"""Recall and false matches of the English grammar for requests to stop recording.

The texts in `recording_requests.jsonl` are model-written and model-labelled, without sight of the
grammar. Only counts are printed, because a grammar that is tuned to the texts invalidates them.
"""

import json
from pathlib import Path

from talkover.languages import load_language
from talkover.text.recording_requests import RequestMatch

if __name__ == "__main__":
    grammar = load_language("en").stop_recording
    cases = [*map(json.loads, Path(__file__).with_suffix(".jsonl").read_text("utf-8").splitlines())]
    for is_request, label in (True, "requests"), (False, "other texts"):
        texts = [case["text"] for case in cases if case["is_request"] is is_request]
        match_count = sum(grammar.match_text(text) is not RequestMatch.NONE for text in texts)
        print(f"{match_count} of {len(texts)} {label} matched")
