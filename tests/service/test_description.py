"""Schemathesis makes calls, good and bad, from the OpenAPI description."""

import subprocess
import sys
from pathlib import Path

from running import OWNER, ok

SETTINGS = """
[dictionaries.tests]
values = ["fuzzed", "fuzzed-catalog"]

[parameters]
"path.name" = { dictionary = "tests" }
"""


def test_no_call_gives_a_500_or_a_reply_that_is_not_described(server, tests, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    command += ["--header", f"Authorization: Bearer {OWNER}", "--seed", "0", "--max-examples", "15"]
    command += ["--phases", "examples,coverage,fuzzing", "--generation-database", "none", "--request-timeout", "120"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert tests["fuzzed"].status().entries > 5
    assert ok(server.owner.get("/v1/tests/fuzzed/report"))["curve"]
