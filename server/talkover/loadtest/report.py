"""A load test's results as a terminal table, as JSON, and as a self-contained HTML page."""

import html
import io
from importlib.resources import files
from string import Template
from typing import Any

from rich.table import Table

from talkover.loadtest.stages import LoadTest, Stage
from talkover.loadtest.statistics import are_callers_overloaded
from talkover.turns.latency import STAGES

ROWS = {
    "Calls dialled / refused / failed": ("dialled", "refused", "failed"),
    "Set-up p50 / p95, ms": ("setup_p50_ms", "setup_p95_ms"),
    "Turns": ("turns",),
    "Reply p50 / p95, ms": ("reply_p50_ms", "reply_p95_ms"),
    "Silence p50 / p95, ms": ("silence_p50_ms", "silence_p95_ms"),
    "Unanswered / cut off, %": ("unanswered_pct", "cut_off_pct"),
    "False stops, %": ("false_stop_pct",),
    "Late frames, % / audio gaps": ("late_pct", "gaps"),
    "Server CPU, % of a core": ("cpu_pct",),
    "CPU ms per call-second": ("cpu_ms_per_call_s",),
    "Memory, MiB / a call": ("memory_mib", "mib_per_call"),
    "Memory growth, MiB an hour": ("growth_mib_per_hour",),
    "Callers' CPU / late, %": ("callers_cpu_pct", "callers_late_pct"),
}


def build_rows(load_test: LoadTest) -> list[list[str]]:
    """Return the results table of `load_test` as text, header first, with a column per stage."""

    def format_cell(stage: Stage, names: tuple[str, ...]) -> str:
        values = (stage.summary.get(name) for name in names)
        return " / ".join(
            "-" if v is None else f"{v:.0f}" if v >= 100 else f"{v:.3g}" for v in values
        )

    stages = _sort_stages(load_test)
    body = [
        [label, *(format_cell(stage, names) for stage in stages)] for label, names in ROWS.items()
    ]
    return [
        ["Calls", *(str(stage.calls) for stage in stages)],
        *(row for row in body if any(text.strip("-/ ") for text in row[1:])),
        ["Objectives", *("missed" if stage.violations else "met" for stage in stages)],
    ]


def build_table(load_test: LoadTest) -> Table:
    """Return the results table of `load_test` for the terminal."""
    header, *body = build_rows(load_test)
    table = Table(*header)
    for row in body:
        table.add_row(*row)
    return table


def format_verdicts(load_test: LoadTest) -> list[str]:
    """Return the violations and errors of each stage of `load_test`, then its overall result."""
    lines = []
    for stage in _sort_stages(load_test):
        notes = [
            *stage.violations,
            *(f"{n} × {text}" for text, n in stage.statistics.errors.most_common(3)),
        ]
        if are_callers_overloaded(stage.summary):
            notes.append(
                "the callers themselves fell behind, so the server may be better than this shows. "
                "Give them more --processes, or a machine of their own"
            )
        lines += [f"At {stage.calls} calls: {note}" for note in notes]
    if load_test.plan.find_capacity or load_test.plan.ramp:
        bound = "" if any(stage.violations for stage in load_test.stages) else "at least "
        return [*lines, f"Capacity: {bound}{load_test.capacity} good calls."]
    return [*lines, "Every objective was met." if load_test.passed else "An objective was missed."]


def to_json(load_test: LoadTest, engines: str) -> dict[str, Any]:
    """Return the JSON report of `load_test`. `engines` describes the server's engines."""
    return {
        "engines": engines,
        "plan": load_test.plan.model_dump(mode="json", exclude={"token", "json_file", "html"}),
        "objectives": load_test.objectives.model_dump(exclude_none=True),
        "stages": [stage.to_json() for stage in load_test.stages],
        "capacity": load_test.capacity,
        "passed": load_test.passed,
    }


def render_html(load_test: LoadTest, engines: str) -> str:
    """Return the HTML report of `load_test`. `engines` describes the server's engines."""

    def format_elements(name: str, texts: list[str]) -> str:
        return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

    (header, *body), plan = build_rows(load_test), load_test.plan
    limits = load_test.objectives.model_dump(exclude_none=True).items()
    about = [
        f"Scenario {plan.scenario}, mode {plan.mode}, {plan.duration:g} s a stage.",
        f"Engines: {engines}.",
        f"Loss {plan.loss:g}%, jitter {plan.jitter_ms:g} ms, "
        f"reordering {plan.reorder:g}%, seed {plan.seed}.",
        f"Objectives: {', '.join(f'{name} {limit:g}' for name, limit in limits)}.",
    ]
    return Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        about=format_elements("p", about),
        verdicts=format_elements("li", format_verdicts(load_test)),
        rows=f"<tr>{format_elements('th', header)}</tr>"
        + "".join(f"<tr>{format_elements('td', row)}</tr>" for row in body),
        plots="".join(_render_plots(_sort_stages(load_test))),
    )


def _sort_stages(load_test: LoadTest) -> list[Stage]:
    return sorted(load_test.stages, key=lambda stage: stage.calls)


def _render_plots(stages: list[Stage]) -> list[str]:
    from matplotlib.figure import Figure

    def add_plot(title: str, x: str, y: str) -> Any:
        figure = Figure((5.4, 3.4), layout="constrained")
        plots.append(axes := figure.add_subplot(title=title, xlabel=x, ylabel=y))
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    plots: list[Any] = []
    axes = add_plot("Latency against calls", "calls", "ms")
    for name in ("reply_p95_ms", "reply_p50_ms", "silence_p95_ms", "setup_p95_ms"):
        if points := [(s.calls, v) for s in stages if (v := s.summary[name]) is not None]:
            axes.plot(
                *zip(*points, strict=True), "o-", label=name.removesuffix("_ms").replace("_", " ")
            )
    axes.set_ylim(bottom=0)
    axes, labels = (
        add_plot("Where a reply's time goes (medians)", "ms", "calls"),
        [str(s.calls) for s in stages],
    )
    for index, name in enumerate(STAGES):
        starts = [sum(s.summary[earlier] or 0 for earlier in STAGES[:index]) for s in stages]
        axes.barh(labels, [s.summary[name] or 0 for s in stages], left=starts, label=name[:-3])
    for name in ("reply", "silence"):
        axes = add_plot(f"Distribution of {name} time", "ms", "share of turns")
        for stage in stages:
            if values := stage.statistics.samples.get(f"{name}_ms"):
                axes.ecdf(values, label=f"{stage.calls} calls")
    axes = add_plot("Server memory", "seconds into the stage", "MiB")
    for stage in filter(lambda stage: stage.usage, stages):
        times, _, mib = zip(*stage.usage, strict=True)
        axes.plot([timestamp - times[0] for timestamp in times], mib, label=f"{stage.calls} calls")
    return [_render_svg(axes) for axes in plots if axes.has_data()]


def _render_svg(axes: Any) -> str:
    axes.figure.legend(loc="outside lower center", ncols=4, fontsize="small", frameon=False)
    axes.figure.savefig(
        file := io.StringIO(),
        format="svg",
        metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]),
    )
    return "<svg" + file.getvalue().partition("<svg")[2]
