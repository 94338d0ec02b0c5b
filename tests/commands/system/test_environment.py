"""File locks, job launchers, cgroup limits and write failures."""

import errno
import fcntl
import os
import pty
import resource
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from catalogue_helpers import (
    bin_catalogue,
    bin_expecting_rejection,
    make_galaxies,
    save_linked_hdf5,
)
from helpers import make_command

SIMULATE = "s3data simulate-kappa --size 64 --quiet -o k.fits"


def run_in_environment(command, variables=None, prefix=(), **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    environment = os.environ | (variables or {})
    arguments = [*prefix, *make_command(command)]
    return subprocess.run(arguments, env=environment, text=True, timeout=60, **options)


@pytest.mark.parametrize("path", ["data.h5", "linked.h5", "virtual.h5"])
def test_hdf5_is_read_where_flock_fails(path, monkeypatch):
    table = make_galaxies(count=300)
    save_linked_hdf5(table)
    with ExitStack() as stack:
        for name in {"data.h5", path}:
            fcntl.flock(stack.enter_context(open(name)), fcntl.LOCK_EX)
        if path == "virtual.h5":  # HDF5 opens a virtual dataset's sources itself
            assert "HDF5_USE_FILE_LOCKING=FALSE" in bin_expecting_rejection(path)
            monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "FALSE")
        np.testing.assert_array_equal(bin_catalogue(path)[0], bin_catalogue(table)[0])


@pytest.mark.parametrize("task_variables", [{}, {"SLURM_PROCID": "0"}])
def test_inherited_slurm_step_runs_one_process(task_variables):
    result = run_in_environment(SIMULATE, {"SLURM_STEP_NUM_TASKS": "4"} | task_variables)
    assert (result.returncode, Path("k.fits").exists()) == (0, True), result.stderr


def test_interactive_step_does_not_wait_for_other_ranks():
    def acquire_terminal():
        os.setsid()
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    controller, terminal = pty.openpty()
    variables = {"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4", "SLURM_PTY_PORT": "1"}
    result = run_in_environment(SIMULATE, variables, preexec_fn=acquire_terminal)
    os.close(terminal)
    os.close(controller)
    assert result.returncode == 0, result.stderr


def test_unconnected_tasks_are_rejected_except_for_help():
    variables = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}
    result = run_in_environment(SIMULATE, variables)
    assert (result.returncode, "--mpi=pmix" in result.stderr) == (2, True)
    assert "simulate-kappa" in run_in_environment("s3data --help", variables).stdout


def test_cgroup_v1_memory_limit_is_detected():
    """Uses a private mount namespace with Docker's cgroup layout."""
    Path("groups").write_text("5:cpu:/docker/abc\n4:blkio,memory:/docker/abc\n")
    Path("cgroup/memory").mkdir(parents=True)
    Path("cgroup/memory/memory.stat").write_text(
        f"hierarchical_memory_limit {2**27}\ntotal_rss {2**26}\n"
    )
    script = (
        'mount --bind cgroup /sys/fs/cgroup && mount --bind groups /proc/$$/cgroup && exec "$@"'
    )
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if run_in_environment("s3data --version", prefix=prefix).returncode != 0:
        pytest.skip("mount namespaces are not available")
    result = run_in_environment("s3data simulate-kappa --size 2048 -o k.fits", prefix=prefix)
    assert (result.returncode, "only 0.0625 GiB" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("command", "max_bytes"),
    [(SIMULATE, 6000), (SIMULATE, 20000), (f"{SIMULATE} --plot k.png", 26000)],
)
def test_write_failure_reports_errno(command, max_bytes):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))

    result = run_in_environment(command, preexec_fn=limit_file_size)
    assert (result.returncode, os.strerror(errno.EFBIG) in result.stderr) == (1, True)


@pytest.mark.parametrize("arguments", ["info k.fits", "info k.fits --json", "--help"])
def test_stdout_write_failure_is_error(arguments):
    run_in_environment(SIMULATE)
    with open("/dev/full", "w") as device:
        result = run_in_environment(f"s3data {arguments}", stdout=device)
    assert (result.returncode, os.strerror(errno.ENOSPC) in result.stderr) == (1, True)


def test_stderr_write_failure_is_ignored():
    with open("/dev/full", "w") as device:
        result = run_in_environment(SIMULATE.replace("--quiet", ""), stderr=device)
    assert (result.returncode, Path("k.fits").exists()) == (0, True)
