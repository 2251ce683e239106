"""How make finds its interpreter, on a PATH that contains only what each test provides."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VERSION = (ROOT / ".python-version").read_text().strip()
INTERPRETER = Path(sys.executable).resolve()

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.fixture(autouse=True)
def checkout(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("Makefile", ".python-version", "pyproject.toml", "package.json"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("make", "sh", "dirname", "tr"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))


def write_program(path, script):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


def run_make(*arguments):
    directory = Path.cwd()
    environment = {"PATH": f"{directory}/shims:{directory}/bin", "HOME": str(directory)}
    return subprocess.run(["make", *arguments], env=environment, capture_output=True, text=True)


def test_stale_venv_is_rebuilt_once_despite_a_failing_shim():
    write_program(f"shims/python{VERSION}", "exit 127")
    write_program("shims/python3", "echo 3.99")
    write_program(".venv/bin/python", "echo 3.11")
    write_program(".venv/bin/pip", "true")
    Path(f"bin/python{VERSION}").symlink_to(INTERPRETER)
    assert run_make("venv").returncode == 0
    assert f"(python {VERSION})" in subprocess.check_output([".venv/bin/pip", "-V"], text=True)
    Path(".venv/marker").touch()
    assert run_make("venv").returncode == 0
    assert Path(".venv/marker").exists()


def test_uv_is_installed_with_another_python_and_asked_for_the_version():
    write_program("uv", 'echo "$@" >uv-arguments')
    write_program("pip", f"{shutil.which('cp')} uv .venv-uv/bin/uv")
    install_pip = f"{shutil.which('mkdir')} -p $4/bin; {shutil.which('cp')} pip $4/bin"
    write_program("bin/python3", f'if [ "$1" = -m ]; then {install_pip}; else echo 3.99 >&2; fi')
    assert run_make("venv").returncode == 0
    assert f"--python {VERSION} .venv" in Path("uv-arguments").read_text()


def test_python_without_ensurepip_gives_one_message():
    write_program("bin/python3", f'case "$2" in *ensurepip*) exit 1;; esac; echo {VERSION}')
    result = run_make("run")
    message, _make_status = result.stderr.splitlines()
    assert result.returncode and "Install uv" in message and f"python{VERSION}-venv" in message


def test_python_variable_of_another_version_is_refused():
    write_program("bin/python3", "echo 3.99")
    assert f"PYTHON=python3 is not Python {VERSION}" in run_make("run", "PYTHON=python3").stderr


def test_lint_names_the_required_node_version():
    write_program("bin/node", "echo 22")
    assert "needs Node.js 26" in run_make("lint").stderr
