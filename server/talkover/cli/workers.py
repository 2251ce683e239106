"""Run a server in this process, or in several that share its port."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from prometheus_client import multiprocess, values

from talkover.app import Server, create_listen_error, print_banner, print_engines
from talkover.calls.slots import CallSlots, SharedCallSlots
from talkover.errors import SetupError
from talkover.runtime.signals import ShutdownPolicy, get_shutdown_signals
from talkover.settings import Settings
from talkover.telemetry import logs
from talkover.telemetry.metrics import MULTIPROCESS_DIRECTORY_VARIABLE

ServerFactory = Callable[[Settings], Server]


def run_server(settings: Settings, create_server: ServerFactory) -> None:
    """Run `create_server(settings)` in each of `settings.workers` processes, until shutdown."""
    try:
        if settings.workers > 1:
            _run_workers(settings, create_server)
        else:
            server = create_server(settings)
            print_engines(server.engines)
            server.run(print_banner)
    finally:
        logs.discard_unwritable_output()


def _run_workers(settings: Settings, create_server: ServerFactory) -> None:
    if sys.platform != "linux":
        raise SetupError("--workers needs Linux. Elsewhere, run several servers behind a proxy.")
    with (
        _reserve_port(settings) as reserved_socket,
        tempfile.TemporaryDirectory() as metrics_directory,
        tempfile.TemporaryFile() as lock_file,
    ):
        os.environ[MULTIPROCESS_DIRECTORY_VARIABLE] = metrics_directory
        values.ValueClass = values.MultiProcessValue()  # type: ignore[no-untyped-call]
        settings = settings.model_copy(update={"port": reserved_socket.getsockname()[1]})
        _WorkerSupervisor(
            settings, create_server, SharedCallSlots(settings.max_calls, lock_file.fileno())
        ).run()


class _WorkerSupervisor:
    """Starts and restarts workers. They are forked, to inherit agents and tools given in Python."""

    def __init__(
        self, settings: Settings, create_server: ServerFactory, call_slots: CallSlots
    ) -> None:
        self._settings, self._create_server, self._call_slots = settings, create_server, call_slots
        self._fork_context = multiprocessing.get_context("fork")
        self._banner_reader, self._banner_writer = self._fork_context.Pipe(duplex=False)
        self._workers: list[BaseProcess] = []
        self._signals = get_shutdown_signals()
        self._stop_signal: int | None = None
        """The last signal sent to the workers: SIGTERM to drain, or SIGINT to stop."""

    def run(self) -> None:
        policy = ShutdownPolicy(
            drain=lambda: self._signal_workers(signal.SIGTERM),
            stop=lambda: self._signal_workers(signal.SIGINT),
        )
        for signal_number in self._signals:
            signal.signal(signal_number, lambda number, _: policy.handle_signal(number))
        for index in range(self._settings.workers):
            self._start_worker(prints_engines=index == 0)
        starting_count, has_failed = self._settings.workers, False
        while self._workers:
            if self._banner_reader in wait(
                [self._banner_reader, *(worker.sentinel for worker in self._workers)]
            ):
                banner, starting_count = self._banner_reader.recv(), starting_count - 1
                if starting_count == 0:
                    print_banner(banner)
            for exited in [worker for worker in self._workers if not worker.is_alive()]:
                self._workers.remove(exited)
                multiprocess.mark_process_dead(exited.pid)  # type: ignore[no-untyped-call]
                if starting_count > 0 and not self._stop_signal:
                    has_failed = True
                    self._signal_workers(signal.SIGINT)
                elif not self._stop_signal:
                    logs.print_line(
                        f"A worker exited with {exited.exitcode}, and is replaced.", file=sys.stderr
                    )
                    time.sleep(1)
                    self._start_worker()
        if has_failed:
            raise SetupError("A worker could not start.")

    def _signal_workers(self, signal_number: int) -> None:
        self._stop_signal = signal_number
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, signal_number)

    def _start_worker(self, prints_engines: bool = False) -> None:
        if self._stop_signal:
            return
        logs.discard_unwritable_output()
        worker = self._fork_context.Process(
            target=self._run_worker, args=[prints_engines, os.getpid()]
        )
        # The child inherits this process's handlers, which must not run in it.
        signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)
        try:
            worker.start()
            self._workers.append(worker)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._signals)
        if self._stop_signal:  # received by another thread during the fork
            self._signal_workers(self._stop_signal)

    def _run_worker(self, prints_engines: bool, parent_pid: int) -> None:
        os.setpgid(0, 0)  # the terminal's signals arrive through the parent alone
        for signal_number in self._signals:
            signal.signal(signal_number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=_stop_with_parent, args=[parent_pid], daemon=True).start()
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, self._signals)
            server = self._create_server(self._settings)
            server.admission.slots = self._call_slots
            if prints_engines:
                print_engines(server.engines)
            server.run(self._banner_writer.send, is_worker=True)
        except SetupError as error:
            sys.exit(f"talkover: {error}")
        except KeyboardInterrupt:
            pass


def _stop_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGINT)


def _reserve_port(settings: Settings) -> socket.socket:
    """Bind the port before enabling `SO_REUSEPORT`, to detect that another server has it."""
    try:
        family, *_, address = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM
        )[0]
        reserved_socket = socket.socket(family)
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved_socket.bind(address)
    except OSError as error:
        raise create_listen_error(settings, error) from error
    reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return reserved_socket
