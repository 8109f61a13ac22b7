import json
import os
import subprocess

import pytest

# The reference binary. Tests compare its output with that of the installed `stopsell` package.
BINARY = os.environ["STOPSELL"]


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Returns a function that runs the binary and parses its JSON output. Changes to an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        process = subprocess.run([BINARY, *arguments, "--format=json"], capture_output=True, text=True, check=False)
        assert process.returncode in (0, 1), process.stderr
        return json.loads(process.stdout)

    return run_command
