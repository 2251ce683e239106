"""Test an agent in a scripted call, including barge-in, in virtual time."""

from talkover.engines.scripted import ScriptedLLM, ScriptedTTS
from talkover.testing.rehearsal import Rehearsal
from talkover.testing.virtual_time import VirtualLoop

__all__ = ["Rehearsal", "ScriptedLLM", "ScriptedTTS", "VirtualLoop"]
