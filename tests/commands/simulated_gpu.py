"""Runs commands on the simulated GPU of tests/shim."""

import json
import subprocess

import pytest

from helpers import BIN, MPIRUN, make_command

SHIM_BIN = BIN.parent / "shim/bin"
TWO_RANKS = [*MPIRUN, "-n", "2"]
needs_simulated_gpu = pytest.mark.skipif(not SHIM_BIN.exists(), reason="built without CUDA")


def make_gpu_command(*arguments):
    program, *options = make_command(*arguments, "--device cuda --json --quiet")
    return [SHIM_BIN / program.name, *options]


def run_on_gpu(*arguments, launcher=()):
    command = [*launcher, *make_gpu_command(*arguments, "--overwrite")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["device"] == "cuda:0"
    return summary


def count_bus_bytes(summary):
    return summary["host_to_device_bytes"] + summary["device_to_host_bytes"]
