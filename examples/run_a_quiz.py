"""An agent with no chat model. It reads its place from the history, so drafts do no harm."""

from talkover import End, Say, Turn, serve

QUESTIONS = [("What is the capital of Italy?", "rome"), ("Which planet is red?", "mars")]


async def agent(turn: Turn):
    _, *answers = (message.text.lower() for message in turn.history if message.speaker == "user")
    marks = [right in answer for answer, (_, right) in zip(answers, QUESTIONS, strict=False)]
    if marks:
        yield Say("Right! " if marks[-1] else "Not quite. ")
    if len(marks) < len(QUESTIONS):
        yield Say(QUESTIONS[len(marks)][0])
    else:
        yield Say(f"You got {sum(marks)} of {len(marks)}. Goodbye!")
        yield End()


if __name__ == "__main__":
    serve(agent)
