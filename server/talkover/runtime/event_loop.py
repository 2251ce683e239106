"""The event loop (uvloop, except on Windows) and its clock."""

import asyncio
import sys

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

__all__ = ["get_time", "run"]


def get_time() -> float:
    """Return the running loop's time in seconds, which is virtual in a `Rehearsal`."""
    return asyncio.get_running_loop().time()
