"""This checkout against other installations of talkover, with the same caller and audio.

Each round starts every installation once, and odd rounds reverse the order (A B B A), so that
linear drift in the machine's speed cancels. The exit status is 1 if a value exceeds a baseline's
by more than the tolerance, or could not be measured, or if a call failed.
"""

import argparse
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import compare, harness
from talkover.errors import SetupError
from talkover.loadtest import target
from talkover.loadtest.clips import Clip
from talkover.loadtest.stages import Stage
from talkover.loadtest.statistics import Statistics

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "server"
MAX_TURN_DURATION_S = 5  # a longer turn adds run time but no sample
CPU_KEY = "cpu_ms_per_call_s"
COMPARED_KEYS = {
    "local": ("reply_p50_ms", "silence_p50_ms"),
    "scripted": ("reply_p50_ms", "silence_p50_ms", CPU_KEY),
}
"""By part, which is named for its engines."""


@dataclass(frozen=True)
class Installation:
    """The talkover that `python` imports, with `variables` added to its environment."""

    name: str
    python: str
    variables: Mapping[str, str] = field(default_factory=dict)

    def build_environment(self) -> dict[str, str]:
        """Return this process's environment without PYTHONPATH or settings, plus `variables`."""
        excluded = ("PYTHONPATH", "TALKOVER_")
        inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith(excluded)}
        return {**inherited, **self.variables}

    def find_package(self) -> str:
        """Return the directory of the imported package. Raise SetupError if there is none."""
        command = [self.python, "-P", "-c", "import talkover; print(*talkover.__path__)"]
        result = subprocess.run(command, env=self.build_environment(), capture_output=True)
        if result.returncode:
            raise SetupError(f"{self.python} cannot import talkover.")
        return os.fsdecode(result.stdout).strip()

    @contextmanager
    def start_server(self, engines: str, cores: list[int]) -> Iterator[target.Target]:
        """Yield a server that runs in an empty directory, and so reads no configuration file."""
        with (
            tempfile.TemporaryDirectory() as directory,
            target.start_server(
                target.build_serve_command(self.python, directory, [f"--engines={engines}"]),
                cores,
                secrets.token_hex(24),
                environment=self.build_environment(),
                working_directory=directory,
            ) as server,
        ):
            yield server


def run_rounds(
    installations: Sequence[Installation],
    engines: str,
    turns: Sequence[Clip],
    plan: dict[str, Any],
    round_count: int,
) -> dict[str, list[Stage]]:
    """Return one stage per round for each installation's name. A round has one seed for all."""
    stages: dict[str, list[Stage]] = {installation.name: [] for installation in installations}
    for round_index in range(round_count):
        for installation in reversed(installations) if round_index % 2 else installations:
            name, seeded_plan = installation.name, plan | {"seed": round_index}
            stages[name] += compare.run_plans(
                name, installation.start_server, engines, turns, seeded_plan
            )
    return stages


def pool_stages(stages: Sequence[Stage]) -> dict[str, float | None]:
    """Return the summary of all samples in `stages`, with the mean of their CPU costs."""
    pooled = Statistics()
    for stage in stages:
        pooled.merge(stage.statistics)
    costs = [cost for stage in stages if (cost := stage.summary.get(CPU_KEY)) is not None]
    return pooled.summarize() | {CPU_KEY: fmean(costs) if len(costs) == len(stages) else None}


def print_comparison(engines: str, stages: Mapping[str, list[Stage]], tolerance_pct: float) -> bool:
    """Print the first entry of `stages` against each other one, and return whether it passed."""
    summaries = {name: pool_stages(stages[name]) for name in stages}
    checkout_name, *baseline_names = stages
    has_passed = True
    print(f"\n{engines} engines")
    for name, summary in summaries.items():
        if summary["failed_pct"] or summary["unanswered_pct"]:
            print(f"  {name}: INVALID, because calls failed or turns were unanswered")
            has_passed = False
    for key in COMPARED_KEYS[engines]:
        print(f"  {key}")
        actual = summaries[checkout_name][key]
        for name, summary in summaries.items():
            value = summary[key]
            by_round = ", ".join(format_value(stage.summary.get(key)) for stage in stages[name])
            line = f"    {name}: {format_value(value)} (by round: {by_round})"
            if name in baseline_names and value and actual is not None:
                change_pct = 100 * (actual - value) / value
                is_regression = change_pct > tolerance_pct
                line += f"; {checkout_name} {change_pct:+.1f}%" + " REGRESSION" * is_regression
                has_passed &= not is_regression
            elif name in baseline_names:
                line += "; NOT COMPARABLE"
                has_passed = False
            print(line)
    return has_passed


def format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def parse_options() -> argparse.Namespace:
    parser = harness.create_argument_parser(__doc__)
    parser.add_argument(
        "--baseline",
        action="append",
        required=True,
        metavar="PYTHON",
        help="the interpreter of another installation; may be repeated",
    )
    parser.add_argument("--part", choices=COMPARED_KEYS, action="append", help="by default, both")
    parser.add_argument("--rounds", type=int, default=2, help="only an even count cancels drift")
    parser.add_argument("--turns", type=int, default=12, help="per round, with local engines")
    parser.add_argument("--duration", type=int, default=35, help="seconds per scripted round")
    parser.add_argument("--calls", type=int, default=4, help="concurrent, with scripted engines")
    parser.add_argument("--tolerance-pct", type=float, default=5)
    options = parser.parse_args()
    # A silence time needs a previous reply, and a CPU cost needs two samples.
    for name, minimum in (("rounds", 1), ("turns", 2), ("duration", 3)):
        if getattr(options, name) < minimum:
            parser.error(f"--{name} must be at least {minimum}")
    return options


def main() -> int:
    options = parse_options()
    installations = [
        Installation("checkout", sys.executable, {"PYTHONPATH": str(SOURCE_DIRECTORY)})
    ]
    for number, python in enumerate(options.baseline, 1):
        if not (path := shutil.which(python)):
            raise SetupError(f"--baseline {python} is not an executable.")
        # Resolving the symbolic link would bypass the virtual environment.
        installations.append(Installation(f"baseline {number}", str(Path(path).absolute())))
    for installation in installations:
        print(f"{installation.name}: {installation.find_package()}", flush=True)
    recordings = [
        clip
        for clip in harness.load_complete_turns(options.speech)
        # A goodbye would end the call.
        if clip.end_s <= MAX_TURN_DURATION_S and "bye" not in clip.metadata["text"].lower()
    ]
    if not (turns := harness.to_loadtest_clips(recordings)):
        raise SetupError(f"{options.speech} has no complete turn of up to {MAX_TURN_DURATION_S} s.")
    plans = {
        "local": compare.build_reply_plan(options.turns),
        "scripted": compare.COST_PLAN | {"calls": options.calls, "duration": options.duration},
    }
    results = {
        engines: run_rounds(installations, engines, turns, plans[engines], options.rounds)
        for engines in dict.fromkeys(options.part or plans)
    }
    verdicts = [print_comparison(*result, options.tolerance_pct) for result in results.items()]
    return int(not all(verdicts))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
