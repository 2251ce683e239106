"""An assistant from a system prompt alone, on the local models."""

from talkover import Assistant, serve

agent = Assistant("You are a museum guide. Answer in two short spoken sentences.")

if __name__ == "__main__":
    serve(agent)
