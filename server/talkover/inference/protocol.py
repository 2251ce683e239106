"""The interface between the local engines and whatever runs their models."""

from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, Protocol

from talkover.runtime.context import Priority


class JobError(Exception):
    """A job failed: the model raised an exception, or its process exited or timed out."""


class QueueFullError(JobError):
    """A job was rejected, because the queue is at its capacity."""


class InvalidJobError(JobError):
    """A job was rejected, because its arguments cannot be serialized."""


class ModelServer(Protocol):
    """Runs jobs on one model. A job calls a method of its `Model` class, such as `llama.Model`."""

    @property
    def name(self) -> str:
        """The model's name in error messages and usage records."""

    @property
    def is_ready(self) -> bool:
        """Whether the model is loaded. Until it is, jobs wait in the queue."""

    @property
    def pids(self) -> Sequence[int]:
        """The IDs of the processes on this machine that run the model."""

    async def start(self, report: Callable[[str], None]) -> None:
        """Load the model, or raise `SetupError`. `report` gets a message for each later restart."""

    async def stop(self) -> None:
        """Unload the model."""

    def submit_job(
        self, method: str, arguments: Sequence[Any], get_priority: Callable[[], Priority]
    ) -> AsyncGenerator[Any]:
        """Queue a call of `method` with `arguments`, and yield its results or raise `JobError`.

        The job is queued on the first iteration. Closing the generator cancels it, and a job that
        is cancelled in the queue never starts. `get_priority` is called at each scheduling
        decision, because a draft's priority rises when it is committed.
        """
