import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import format_flags, run_server_process


@pytest.mark.integration
@pytest.mark.timeout(300)
def test_no_request_generated_from_the_openapi_description_returns_a_5xx(parametrized_store):
    os.environ["TALKOVER_TWILIO_AUTH_TOKEN"] = "for-tests"
    with run_server_process("--engines=scripted", *format_flags(parametrized_store)) as (url, _):
        options = (
            "--checks=not_a_server_error,response_schema_conformance --max-examples=15 --seed=1"
        )
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        run = subprocess.run(
            [*command, *options.split(), "--phases=coverage,fuzzing"],
            capture_output=True,
            text=True,
        )
    assert run.returncode == 0, run.stdout[-6000:]
