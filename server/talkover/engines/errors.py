"""Engine failures by cause.

Unusable model output, such as an empty reply or a malformed tool call, is a plain `EngineError`.
"""

from talkover.errors import EngineError


class EngineOutageError(EngineError):
    """The engine is unreachable, timed out, failed internally or ended its stream early."""


class EngineRateLimitError(EngineError):
    """The engine is over its rate limit, its quota or its queue capacity."""


class EngineBadRequestError(EngineError):
    """The engine rejected the request, its API key, or the name of its model or voice."""


class EngineRefusalError(EngineError):
    """The model declined to answer this prompt."""
