import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest

from talkover.cli import main

TOKEN = "a-token-of-twenty-four-characters"


@pytest.fixture
def run_doctor(tmp_path, capsys):
    def run_doctor(check_name, *flags):
        """Return the output line of `check_name`."""
        with suppress(SystemExit):
            main.main(
                ["doctor", "--engines=scripted", "--port=0", f"--data-dir={tmp_path}", *flags]
            )
        output = capsys.readouterr().out
        assert TOKEN not in output
        return next(line for line in output.splitlines() if line.split()[1] == check_name)

    return run_doctor


def test_credentials_check_reports_the_token_location(run_doctor, tmp_path, monkeypatch):
    path = tmp_path / "admin-token"
    assert "off" in run_doctor("credentials", "--no-auth")
    assert f"writes the admin token to {path}" in run_doctor("credentials", "--auth")
    path.write_text(TOKEN)
    path.chmod(0o644)
    assert run_doctor("credentials", "--auth").startswith("FAIL")
    path.chmod(0o600)
    assert run_doctor("credentials", "--auth").endswith(f"is in {path}")
    monkeypatch.setenv("TALKOVER_ADMIN_TOKEN", TOKEN)
    assert "TALKOVER_ADMIN_TOKEN" in run_doctor("credentials", "--auth")


@pytest.mark.parametrize(
    ("free_bytes", "status", "expected"), [(2.5e9, "ok", "2.5 GB free"), (3e6, "FAIL", "3 MB free")]
)
def test_disk_check_reports_free_space(run_doctor, monkeypatch, free_bytes, status, expected):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_bytes))
    line = run_doctor("disk")
    assert line.startswith(status) and expected in line
