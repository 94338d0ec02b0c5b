"""bench/compare.py fails if a peer implementation's result differs from the command's."""

import json
import subprocess
import sys

import pytest

from helpers import BIN, ROOT

pytest.importorskip("torch")


def test_commands_match_their_peers():
    cases = ["massmap/wiener", "skymap/destripe", "spectrum"]
    script = ROOT / "bench/compare.py"
    options = ["--programs", BIN, "--cases", "|".join(cases), "--scale=0.003", "--threads=1"]
    output = subprocess.check_output([sys.executable, script, *options, "--no-compile", "--json"])
    assert [json.loads(line)["case"] for line in output.splitlines()] == cases
