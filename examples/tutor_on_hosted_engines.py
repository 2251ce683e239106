"""Your own agent on hosted engines. Needs OPENAI_API_KEY, DEEPGRAM_API_KEY and CARTESIA_API_KEY."""

from talkover import Say, Turn, serve
from talkover.engines import Cartesia, Deepgram, OpenAI

llm = OpenAI(model="gpt-6-luna")


async def agent(turn: Turn):
    async for text in llm.stream(turn.history.messages(system="Teach Spanish. Be brief.")):
        yield Say(text)


if __name__ == "__main__":
    serve(agent, llm=llm, stt=Deepgram(), tts=Cartesia())
