"""Translates SIGTERM, SIGHUP and SIGINT into requests to drain or to stop."""

import math
import signal
import sys
import time
from collections.abc import Callable

# A wrapper such as `make` or `uv run` forwards a SIGTERM that this process also got directly.
DUPLICATE_WINDOW_S = 0.25


def get_shutdown_signals() -> list[signal.Signals]:
    """Return the signals to handle. SIGHUP is omitted if it is ignored, as under `nohup`."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


class ShutdownPolicy:
    """SIGTERM and SIGHUP call `drain`. SIGINT calls `stop`, and so does a second SIGTERM.

    With `is_worker`, SIGTERM never calls `stop`: a worker may get it from both its parent and
    the service manager. Both callbacks must be idempotent.
    """

    def __init__(
        self, drain: Callable[[], None], stop: Callable[[], None], is_worker: bool = False
    ) -> None:
        self._drain, self._stop, self._is_worker = drain, stop, is_worker
        self._first_sigterm_at = math.inf

    def handle_signal(self, signal_number: int) -> None:
        """Call `drain` or `stop` for `signal_number`."""
        is_repeat = False
        if signal_number == signal.SIGTERM and not self._is_worker:
            is_repeat = time.monotonic() - self._first_sigterm_at > DUPLICATE_WINDOW_S
            self._first_sigterm_at = min(self._first_sigterm_at, time.monotonic())
        if is_repeat or signal_number == signal.SIGINT:
            self._stop()
        else:
            self._drain()
