"""Script a conversation against an agent. A minute of talk takes a fraction of a second."""

from run_a_quiz import agent

from talkover.testing import Rehearsal

with Rehearsal(agent) as call:
    call.say("Quiz me.")
    call.listen(1.2)
    call.say("Rome, of course!")  # over the end of the question
    call.listen()
    call.cough()
    call.say("Is it Venus?")
    call.listen()

print(*call.transcript, sep="\n")
assert call.messages[1].interrupted
assert "1 of 2" in call.transcript[-1]
