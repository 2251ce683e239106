"""A tool that runs exactly once, however the caller interrupts. Needs OPENAI_API_KEY."""

import asyncio
from typing import Literal

from talkover import Assistant, ToolError, serve

free_seats = {"friday": 6, "saturday": 2}


async def book_table(day: Literal["friday", "saturday"], seats: int) -> str:
    """Book a table for dinner."""
    await asyncio.sleep(2)  # a slow booking system
    if not 0 < seats <= free_seats[day]:
        raise ToolError(f"There is room for 1 to {free_seats[day]}.")
    free_seats[day] -= seats
    return f"Booked {seats} seats for {day}."


agent = Assistant("You take a restaurant's bookings by phone. Be brief.", tools=[book_table])

if __name__ == "__main__":
    serve(agent, llm="openai")
