"""Rate limiting, per process: requests per credential, failed authentications per address."""

from ipaddress import ip_network

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from talkover.errors import RequestError

MAX_TRACKED_OWNERS = 20_000
FAILURES_PER_ADDRESS = RateLimitItemPerMinute(30)
# Limits distributed guessing, and with it the number of addresses that are tracked.
FAILURES_IN_TOTAL = RateLimitItemPerMinute(3000)


class RequestLimiter:
    """Limits each credential owner to `requests_per_minute`, in fixed windows."""

    def __init__(self, requests_per_minute: int) -> None:
        self._limit = RateLimitItemPerMinute(requests_per_minute)
        self._storage = MemoryStorage()
        self._limiter = FixedWindowRateLimiter(self._storage)

    def count_request(self, owner: str) -> None:
        """Raise a 429 if `owner` has exceeded `requests_per_minute`."""
        if len(self._storage.storage) > MAX_TRACKED_OWNERS:
            self._storage.reset()
        if not self._limiter.hit(self._limit, owner):
            message = f"That is over {self._limit.amount} requests a minute. Wait a little."
            raise RequestError(429, "too_fast", message)


class FailureLimiter:
    """Limits failed authentications, per client address and in total."""

    def __init__(self) -> None:
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def is_throttled(self, address: str | None) -> bool:
        """Return whether `address`, or all addresses together, have reached the limit."""
        return not (
            self._limiter.test(FAILURES_IN_TOTAL)
            and self._limiter.test(FAILURES_PER_ADDRESS, _get_network(address))
        )

    def count_failure(self, address: str | None) -> None:
        """Record one failed authentication from `address`."""
        self._limiter.hit(FAILURES_IN_TOTAL)
        self._limiter.hit(FAILURES_PER_ADDRESS, _get_network(address))


def _get_network(address: str | None) -> str:
    """Return the /64 of an IPv6 `address`, since one host controls all of it."""
    if address and ":" in address and "." not in address:
        return str(ip_network((address.partition("%")[0], 64), strict=False))
    return address or "unix socket"
