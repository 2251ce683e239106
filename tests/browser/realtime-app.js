// An application that uses OpenAI's unmodified client, with a different base URL and API key.
import { OpenAIRealtimeWebRTC, RealtimeAgent, RealtimeSession, tool } from "@openai/agents-realtime";
import { z } from "zod";

const observed = (window.observed = { events: [], errors: [], cities: [] });
const weather = tool({
  name: "weather",
  description: "The weather in a city",
  parameters: z.object({ city: z.string() }),
  execute: async ({ city }) => (observed.cities.push(city), "rain"),
});

window.start = async (server, apiKey, withTool) => {
  const agent = new RealtimeAgent({ name: "Guide", instructions: "Answer at length.", tools: withTool ? [weather] : [] });
  const audioElement = (window.player = new Audio());
  audioElement.autoplay = true;
  const transport = new OpenAIRealtimeWebRTC({ baseUrl: `${server}/v1/realtime/calls`, audioElement });
  const session = (window.session = new RealtimeSession(agent, { transport }));
  session.on("transport_event", (event) => observed.events.push(event));
  session.on("error", (error) => observed.errors.push(JSON.stringify(error)));
  await session.connect({ apiKey });
};
