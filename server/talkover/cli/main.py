"""The `talkover` command. Each subcommand imports what it needs, so that --help is quick."""

import argparse
import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from talkover import settings
from talkover.errors import SetupError, format_validation_error
from talkover.loadtest.plan import INHERITED_SETTINGS, Objectives, Plan
from talkover.settings import Settings
from talkover.settings.entries import format_unknown_name
from talkover.settings.flags import reject_credentials
from talkover.settings.sources import LOADTEST_TOKEN_VARIABLE, format_flag
from talkover.turns.rules import TurnRules

Flags = dict[str, Any]


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand in `argv`, by default the process's arguments. Exit on a SetupError."""
    parser = _build_parser()
    namespace, extra_arguments = parser.parse_known_args(argv)
    flags = vars(namespace)
    command = flags.pop("command")
    try:
        reject_credentials(flags)
        if command is run_loadtest:
            server_options, unknown = parser.parse_known_args(["serve", *extra_arguments])
            reject_credentials(vars(server_options))
            _reject_unknown_arguments(unknown, Settings, TurnRules, Plan, Objectives)
        else:
            _reject_unknown_arguments(extra_arguments, Settings, TurnRules)
        command(flags, *extra_arguments)
    except SetupError as error:
        sys.exit(f"talkover: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def run_serve(flags: Flags) -> None:
    """Run the server with the settings in `flags`."""
    from talkover import app
    from talkover.cli import workers

    with settings.locate_errors(_load_settings(flags)) as loaded_settings:
        workers.run_server(loaded_settings, app.Server)


def run_backup(flags: Flags) -> None:
    """Write the store to the ZIP file in `flags`."""
    from talkover.cli import store_commands

    path, allow_missing = flags.pop("file"), flags.pop("allow_missing_recordings")
    asyncio.run(
        store_commands.back_up(_load_settings(flags), path, allow_missing_recordings=allow_missing)
    )


def run_restore(flags: Flags) -> None:
    """Restore the ZIP file in `flags` into the store."""
    from talkover.cli import store_commands

    path = flags.pop("file")
    asyncio.run(store_commands.restore(_load_settings(flags), path))


def run_new_admin_token(flags: Flags) -> None:
    """Replace the generated admin token of the store that `flags` select."""
    from talkover.cli import store_commands

    asyncio.run(store_commands.replace_admin_token(_load_settings(flags)))


def run_doctor(flags: Flags) -> None:
    """Run the diagnostic checks with the settings in `flags`."""
    from talkover.cli.doctor import run_diagnostics

    run_diagnostics(_load_settings(flags))


def run_models_pull(flags: Flags) -> None:
    """Download and convert the models that the settings in `flags` need."""
    from talkover.app import print_engines
    from talkover.engines.registry import create_engines

    with settings.locate_errors(_load_settings(flags)) as loaded_settings:
        print_engines(create_engines(loaded_settings))
    print("The models are ready: `talkover serve` need not download anything.")


def run_loadtest(flags: Flags, *server_flags: str) -> None:
    """Run the load test in `flags`, and exit with 1 if an objective is missed.

    `server_flags` are passed to the server that it starts.
    """
    from talkover.loadtest.command import execute_plan

    objective_flags = {name: flags.pop(name) for name in Objectives.model_fields if name in flags}
    settings.read_dotenv()
    token = os.environ.get(LOADTEST_TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SetupError(f"{LOADTEST_TOKEN_VARIABLE} must contain only printable ASCII.")
    try:
        plan = Plan(**flags, token=token or None)  # type: ignore[arg-type]
        objectives = Objectives(**objective_flags)
    except ValidationError as error:
        raise SetupError(f"An option is invalid. {format_validation_error(error)}") from error
    sys.exit(not execute_plan(plan, objectives, server_flags))


COMMANDS: dict[str, tuple[Callable[..., None], str]] = {
    "serve": (run_serve, "run the server"),
    "doctor": (
        run_doctor,
        "check credentials, disk space, keys, models, ports and each engine's latency",
    ),
    "loadtest": (
        run_loadtest,
        "place many calls and measure them; other flags go to the server that it starts",
    ),
    "backup": (run_backup, "write everything that is stored to a file"),
    "restore": (run_restore, "add what a backup has and the store lacks"),
    "new-admin-token": (run_new_admin_token, "replace the generated admin token, and print it"),
    "pull": (run_models_pull, "download and prepare them"),
}
"""Each subcommand's function and help text. `pull` is a subcommand of `models`."""


def _load_settings(flags: Flags) -> Settings:
    inherited_names = INHERITED_SETTINGS if flags.pop("for_loadtest", False) else None
    return settings.load_settings(flags, are_flags=True, inherited_names=inherited_names)


def _reject_unknown_arguments(arguments: Sequence[str], *models: type[BaseModel]) -> None:
    """Name the first unknown flag, but no value: it may be a secret."""
    if not arguments:
        return
    if not (flag := next((a.partition("=")[0] for a in arguments if a.startswith("--")), None)):
        raise SetupError("An argument belongs to no flag. Quote a value that contains spaces.")
    names = {format_flag(f.alias or n): n for m in models for n, f in m.model_fields.items()}
    if name := names.get(flag):
        is_table = name in ("rules", "prices")
        alternative = f"[{name}] in talkover.toml" if is_table else f"TALKOVER_{name.upper()}"
        raise SetupError(f"{flag} is not a flag. Set {alternative} instead.")
    raise SetupError(format_unknown_name(flag[2:], [known_flag[2:] for known_flag in names], "--"))


def _build_options(groups: dict[str, type[BaseModel]]) -> argparse.ArgumentParser:
    """Return a parent parser with a flag for each described field of the models in `groups`."""
    options = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    for title, model in groups.items():
        group = options.add_argument_group(title)
        for name, field in model.model_fields.items():
            if field.description and "SecretStr" not in str(field.annotation):  # `ps` shows flags
                default = "" if field.default in (None, (), []) else f" [{field.default}]"
                flag, help_text = (
                    f"--{field.alias or name}".replace("_", "-"),
                    f"{field.description}{default}",
                )
                argument_options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
                if field.annotation is not bool:
                    argument_options = {
                        "action": "append" if field.default == () else "store",
                        "metavar": "X",
                    }
                group.add_argument(flag, help=help_text.replace("%", "%%"), **argument_options)
    return options


def _build_parser() -> argparse.ArgumentParser:
    server_options = _build_options({"settings": Settings, "turn rules": TurnRules})
    loadtest_options = _build_options(
        {"the load": Plan, "objectives, which set the exit status": Objectives}
    )
    parser = argparse.ArgumentParser("talkover", description="A voice agent you can talk over.")
    parser.add_argument("--version", action="version", version=version("talkover"))
    commands = parser.add_subparsers(required=True)
    models = commands.add_parser("models", help="manage local models").add_subparsers(required=True)
    for name, (command, summary) in COMMANDS.items():
        parent = models if command is run_models_pull else commands
        options = loadtest_options if command is run_loadtest else server_options
        subparser = parent.add_parser(name, parents=[options], help=summary, allow_abbrev=False)
        subparser.set_defaults(command=command)
        if command is run_serve:
            subparser.add_argument("--for-loadtest", action="store_true", help=argparse.SUPPRESS)
        if command is run_backup:
            subparser.add_argument(
                "--allow-missing-recordings",
                action="store_true",
                help="back up although recordings are lost",
            )
        if command in (run_backup, run_restore):
            subparser.add_argument("file", type=Path, help="a ZIP file")
    return parser
