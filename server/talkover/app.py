"""The composition root: builds a server from its settings, and runs it."""

import asyncio
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from aiohttp import web
from yarl import URL

from talkover.agents.assistant import Assistant
from talkover.agents.loading import load_agent
from talkover.agents.mcp import MCP
from talkover.agents.protocol import Agent
from talkover.agents.tools import open_tools
from talkover.audio.frames import IN_SILENCE
from talkover.audio.vad import SileroDetector
from talkover.calls.admission import Admission
from talkover.calls.analysis_jobs import AnalysisRunner
from talkover.calls.maintenance import Maintenance
from talkover.calls.manager import CallManager
from talkover.calls.planning import CallPlanner
from talkover.calls.voices import VoiceCatalog
from talkover.engines.failover import Engines, start_engines
from talkover.engines.registry import create_engines
from talkover.errors import SetupError, import_extra
from talkover.http.application import create_application
from talkover.http.auth.authentication import Authenticator
from talkover.http.listener import ConnectionListener, get_connection_limit, raise_descriptor_limit
from talkover.http.services import SUPERVISOR, Services
from talkover.inference.models import Machine
from talkover.modes.builtin import create_modes, load_seed_rows
from talkover.modes.registry import ModeContext
from talkover.runtime import event_loop, garbage_collection
from talkover.runtime.signals import ShutdownPolicy, get_shutdown_signals
from talkover.runtime.supervisor import TaskSupervisor
from talkover.settings import Settings
from talkover.store import Store
from talkover.telemetry import logs
from talkover.telemetry.metrics import Metrics

ROLE_LABELS = {"stt": "Hears with", "llm": "Thinks with", "tts": "Speaks with"}


class Server:
    """One server process, in which `agent` answers the assistant mode's calls with `tools`.

    `given` maps a role ("stt", "llm" or "tts") to engine objects that replace the configured ones.
    """

    def __init__(
        self,
        settings: Settings,
        agent: Agent | None = None,
        tools: Sequence[Any] = (),
        given: Mapping[str, Sequence[Any]] = {},
    ) -> None:
        agent = agent or (load_agent(settings.agent) if settings.agent else None)
        agent = agent or Assistant(settings.system_prompt)
        self._tools = [*tools, *getattr(agent, "tools", ()), *map(MCP, settings.mcp)]
        self._settings = settings
        if settings.twilio_auth_token:
            import_extra("twilio", "twilio.twiml.voice_response")
        if not (isinstance(agent, Assistant) or settings.llm or settings.engines == "scripted"):
            given = {"llm": [], **given}  # a custom agent uses its own LLM, so none is loaded
        self.engines = create_engines(settings, given)
        engine_names = {role: chain.name for role, chain in self.engines.get_by_role().items()}
        store = Store(settings)
        metrics = Metrics(str(settings.otlp_url or ""))
        chains = [*self.engines.get_by_role().values()]
        self.admission = Admission(settings, chains, Machine.detect().cores, metrics)
        call_manager = CallManager(settings, engine_names, store, self.admission, metrics)
        llm, voices = self.engines.llm, VoiceCatalog(self.engines.tts, settings.language)
        modes = create_modes(ModeContext(settings, store, agent, llm, voices.list_ids))
        store.conversations.deletion_hooks.append(modes.delete_dependent_rows)
        analysis_runner = AnalysisRunner(
            llm, store, modes, settings.language, lambda: call_manager.active_call_count > 0
        )
        self._services = Services(
            settings,
            engine_names,
            store,
            modes,
            call_manager,
            voices,
            analysis_runner,
            metrics,
            Authenticator(settings, store.grants),
        )
        self.app = create_application(self._services)
        self.app[SUPERVISOR] = self._supervisor = TaskSupervisor(
            lambda name: metrics.task_failures.labels(name).inc()
        )

    def run(self, on_ready: Callable[[str], None], is_worker: bool = False) -> None:
        """Serve until a signal stops or drains the server. `on_ready` gets the banner."""
        logs.configure_logging(self._settings)
        raise_descriptor_limit()
        with suppress(asyncio.CancelledError, KeyboardInterrupt):
            event_loop.run(self._run(on_ready, is_worker))

    async def _run(self, on_ready: Callable[[str], None], is_worker: bool) -> None:
        task, drain_requested = asyncio.current_task(), asyncio.Event()
        assert task
        is_closing = False

        def request_stop() -> None:
            nonlocal is_closing
            if not is_closing:  # a cancellation during cleanup would lose the queued writes
                is_closing = True
                task.cancel()

        def request_drain() -> None:
            if self._services.planner:
                drain_requested.set()
            else:
                request_stop()

        calls = self._services.call_manager
        collect_garbage = partial(
            garbage_collection.schedule_collections,
            lambda: calls.active_call_count,
            lambda: calls.ended_call_count,
        )
        async with AsyncExitStack() as stack:
            if sys.platform != "win32":
                policy, loop = (
                    ShutdownPolicy(request_drain, request_stop, is_worker),
                    task.get_loop(),
                )
                for signal_number in get_shutdown_signals():
                    loop.add_signal_handler(signal_number, policy.handle_signal, signal_number)
                    stack.callback(loop.remove_signal_handler, signal_number)
            url = await stack.enter_async_context(self.serving())
            await stack.enter_async_context(self._supervisor.supervise("garbage", collect_garbage))
            try:
                on_ready(self._services.authenticator.format_sign_in_help(url))
                await drain_requested.wait()
                await calls.drain(self._settings.drain_s)
            except asyncio.CancelledError:
                task.uncancel()  # the cleanup must not see a pending cancellation
            finally:
                is_closing = True

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Listen at once, so that /healthz responds, and yield the URL after engine warm-up."""
        settings, tls = self._settings, _create_tls_context(self._settings)
        runner = web.AppRunner(self.app, shutdown_timeout=2)
        await runner.setup()
        assert runner.server
        max_connections = get_connection_limit(settings.max_calls)
        listener = ConnectionListener(runner.server, tls, max_connections, self._services.metrics)
        async with AsyncExitStack() as stack:
            stack.callback(listener.abort_connections)
            stack.push_async_callback(runner.cleanup)
            stack.callback(listener.close_sockets)
            try:
                await listener.bind(settings.host, settings.port, reuse_port=settings.workers > 1)
            except OSError as error:
                raise create_listen_error(settings, error) from error
            for index, server_socket in enumerate(listener.sockets):
                accept = partial(listener.accept_connections, server_socket)
                await stack.enter_async_context(
                    self._supervisor.supervise(f"listener_{index}", accept)
                )
            await stack.enter_async_context(self._open_services())
            port = listener.sockets[0].getsockname()[1]
            yield str(URL.build(scheme="https" if tls else "http", host=settings.host, port=port))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run without listening, for a parent application that serves `app`."""
        async with self._open_services():
            if self._settings.auth:
                print_banner(self._services.authenticator.format_sign_in_help(""))
            yield

    @asynccontextmanager
    async def _open_services(self) -> AsyncIterator[None]:
        """Open the store, engines, tools and background tasks. The store closes last."""
        services, chains = self._services, [*self.engines.get_by_role().values()]
        async with AsyncExitStack() as stack:
            stack.push_async_callback(services.store.close)
            await services.store.open(load_seed_rows())
            await services.authenticator.open()
            for chain in chains:
                stack.push_async_callback(chain.stop)
            await start_engines(chains, services.call_manager.report_engine_status)
            SileroDetector().is_speech(10 * IN_SILENCE, True)  # warm up before the first call
            tools = await stack.enter_async_context(open_tools(self._tools))
            if tools and not self.engines.llm.capabilities.tools:
                services.call_manager.report_engine_status(
                    "This chat model is too small for tools. See --llm."
                )
            stack.push_async_callback(asyncio.to_thread, services.metrics.close)
            maintenance = Maintenance(
                self._settings,
                services.store,
                services.call_manager,
                services.analysis_runner,
                services.authenticator.reload,
                [services.modes.delete_expired_data],
            )
            background_tasks: dict[str, Callable[[], Awaitable[None]]] = {
                "admission": partial(
                    self.admission.monitor_load, services.call_manager.get_sessions
                ),
                **maintenance.get_tasks(),
            }
            for name, run_task in background_tasks.items():
                await stack.enter_async_context(self._supervisor.supervise(name, run_task))
            stack.push_async_callback(services.voices.close)
            stack.push_async_callback(services.analysis_runner.cancel)
            stack.push_async_callback(services.call_manager.end_calls, "server_stopped")
            stack.callback(setattr, services, "planner", None)
            services.planner = CallPlanner(
                services.store,
                services.modes,
                self.engines,
                services.voices,
                tools,
                self._settings.language,
            )
            yield


def _create_tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key_file, password=lambda: "")
    except OSError as error:
        raise SetupError(
            f"--tls-cert and --tls-key-file must be a PEM pair with no password: {error}"
        ) from error
    return context


def create_listen_error(settings: Settings, error: OSError) -> SetupError:
    """Return the message for an `error` in binding the host and port of `settings`."""
    address = f"{settings.host}, port {settings.port}"
    return SetupError(
        f"Cannot listen on {address}: {error.strerror}. Try another --host or --port."
    )


def print_engines(engines: Engines) -> None:
    """Print the version, and the failover chain of each role in `engines`."""
    logs.print_line(f"talkover {version('talkover')}")
    for role, chain in engines.get_by_role().items():
        note = " (for tests and load: not a real model)" if chain.name == "scripted" else ""
        logs.print_line(f"  {ROLE_LABELS[role]:12} {chain.name.replace(',', ', then ')}{note}")


def print_banner(banner: str) -> None:
    """Print `banner`, indented and between blank lines."""
    logs.print_line(f"\n  {banner}\n")
