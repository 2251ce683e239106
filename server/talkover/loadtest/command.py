"""The `loadtest` subcommand: check the options, run the stages and write the reports."""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from rich.console import Console
from rich.progress import Progress

from talkover.errors import SetupError
from talkover.loadtest import clips, report, target
from talkover.loadtest.plan import Objectives, Plan
from talkover.loadtest.scenarios import Workload
from talkover.loadtest.stages import LoadTest, Stage


def execute_plan(plan: Plan, objectives: Objectives, server_flags: Sequence[str]) -> bool:
    """Run `plan`, and return whether it met `objectives`.

    Without `plan.url`, a server is started with `server_flags`.
    """
    if plan.url and (server_flags or plan.server_cores):
        flag = [*server_flags, "--server-cores"][0].partition("=")[0]
        raise SetupError(f"{flag} is for a server that is started without --url.")
    for path in filter(None, [plan.json_file, plan.html]):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise SetupError(f"{path} cannot be written.")
    token = plan.token.get_secret_value() if plan.token else None
    external_target = target.Target(
        str(plan.url).rstrip("/"), headers=target.build_auth_headers(token)
    )
    if plan.url and external_target.is_unauthorized():
        problem = "rejected the token" if token else "requires a token"
        raise SetupError(f"{external_target.url} {problem}. Set TALKOVER_TOKEN to its admin token.")
    turns, disturbances = _prepare_clips(plan)
    server_cores, caller_cores = split_cores(plan.server_cores)
    console = Console(markup=False, highlight=False, emoji=False)
    with (
        nullcontext(external_target)
        if plan.url
        else target.start_talkover(server_flags, server_cores) as server
    ):
        engines = _describe_engines(server)
        console.print(f"Calling {server.url}. Engines: {engines}.")
        workload = Workload(turns, disturbances, _build_call_request(plan, server))
        load_test = LoadTest(server, plan, workload, objectives, caller_cores)
        try:
            _run_with_progress(load_test, console)
        finally:  # Ctrl-C keeps the stages that are done
            _write_reports(load_test, engines, console)
    return load_test.passed


def split_cores(server_core_count: int | None) -> tuple[list[int], list[int]]:
    """Return the cores for the server and for the callers: both empty if the count is None."""
    if not server_core_count:
        return [], []
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) <= server_core_count:
        raise SetupError("--server-cores needs Linux, and must leave a core for the callers.")
    return cores[:server_core_count], cores[server_core_count:]


def _prepare_clips(plan: Plan) -> tuple[list[clips.Clip], list[clips.Clip]]:
    recorded = clips.load_clips(plan.audio) if plan.audio else []
    needs_voice = plan.scenario == "backchannel" or not recorded
    questions, backchannels = clips.synthesize_clips() if needs_voice else ([], [])
    is_noise = plan.scenario == "noise"
    disturbances = clips.generate_noise_bursts(plan.seed) if is_noise else backchannels
    return recorded or questions, disturbances


def _describe_engines(server: target.Target) -> str:
    engines = (server.fetch_json("/api/config") or {}).get("engines", {})
    return ", ".join(f"{role} {name}" for role, name in engines.items()) or "unknown"


def _build_call_request(plan: Plan, server: target.Target) -> dict[str, Any]:
    if plan.mode != "panel":
        return {"mode": plan.mode, "trial": True}
    if not (casts := server.fetch_json("/api/casts")):
        raise SetupError("The server lists no ready-made cast for a panel.")
    return {"mode": "panel", "agent_ids": casts[0]["agent_ids"], "topic": casts[0]["topic"]}


def _run_with_progress(load_test: LoadTest, console: Console) -> None:
    def describe_stage(stage: Stage) -> str:
        counts, reply_ms = stage.statistics.counts, stage.statistics.get_percentile("reply_ms", 50)
        failure_count = counts["refused"] + counts["failed"] + counts["unanswered"]
        replies = f"{counts['turns']} turns, reply p50 {reply_ms or 0:.0f} ms"
        return f"{stage.calls} calls: {replies}, {failure_count} failures"

    with Progress(console=console, transient=True, refresh_per_second=1) as progress:
        task_id = progress.add_task("Starting", total=1)
        load_test.on_progress = lambda stage, fraction: progress.update(
            task_id, description=describe_stage(stage), completed=fraction
        )
        for stage in load_test.run_stages():
            console.print(describe_stage(stage))


def _write_reports(load_test: LoadTest, engines: str, console: Console) -> None:
    if not load_test.stages:
        return
    console.print(report.build_table(load_test), *report.format_verdicts(load_test), sep="\n")
    if load_test.plan.json_file:
        load_test.plan.json_file.write_text(
            json.dumps(report.to_json(load_test, engines), indent=2), "utf-8"
        )
    if load_test.plan.html:
        load_test.plan.html.write_text(report.render_html(load_test, engines), "utf-8")
