"""Checkpointing: runs that are killed and resumed."""

import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import h5py
import pytest
from safetensors.numpy import load_file

from helpers import (
    make_command,
    read_table,
    run_command,
    run_expecting_rejection,
    run_process,
    save_table,
    signal_when,
)
from tod_helpers import copy_peer_sample

CHECKPOINT = Path("out.checkpoint")
TRAINING = "s3train denoiser --widths 8,8 --crop 32 --batch 4"


def supports_tmpfile():
    """NFS and Lustre lack O_TMPFILE, so SIGKILL can leave a partial file there."""
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


def run_uninterrupted(*arguments):
    result = run_process(*arguments, "-o out --threads 1")
    assert result.returncode == 0, result.stderr
    content = Path("out").read_bytes()
    Path("out").unlink()
    return content


def make_resumable_command(*arguments):
    return make_command(*arguments, "-o out --threads 1 --resume --checkpoint-seconds 0.01")


def kill_after_checkpoint(command, max_delay):
    """Sends SIGKILL at most max_delay seconds after the next checkpoint update."""

    def get_checkpoint_mtime():
        with contextlib.suppress(FileNotFoundError):
            return CHECKPOINT.stat().st_mtime_ns

    def should_kill(initial_mtime=get_checkpoint_mtime()):  # noqa: B008
        return (
            get_checkpoint_mtime() != initial_mtime
            and time.sleep(random.uniform(0, max_delay)) is None
        )

    return signal_when(command, should_kill, signal.SIGKILL)


def get_max_open_file_size(process):
    try:
        files = Path(f"/proc/{process.pid}/fd").iterdir()
        return max(file.stat().st_size for file in files if file.resolve().parent == Path.cwd())
    except (OSError, ValueError):
        return 0


def run_to_completion(command):
    result = subprocess.run([*command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert not CHECKPOINT.exists()
    return result.stderr


def test_training_is_bit_identical_after_twenty_kills(samples):
    command = TRAINING, samples / "kappa.fits", "--steps 4000"
    expected = run_uninterrupted(*command)
    step_counts = []
    for _ in range(20):
        assert (
            kill_after_checkpoint(make_resumable_command(*command), 0.03).returncode
            == -signal.SIGKILL
        )
        if supports_tmpfile():
            assert all(load_file(path) for path in Path().iterdir())
        step_counts.append(len(load_file(CHECKPOINT)["training.losses"]))
    assert step_counts == sorted(step_counts)
    assert 0 < step_counts[0] < step_counts[-1] < 4000
    assert "resuming from out.checkpoint" in run_to_completion(make_resumable_command(*command))
    assert Path("out").read_bytes() == expected


def simulate_shear_cube(count):
    run_command(f"s3data simulate-kappa --size 64 --count {count} -o k.fits")
    run_command("s3data simulate-shear k.fits -o s.fits")


@pytest.mark.parametrize(
    "command",
    [
        "s3infer skymap rings.fits --epochs 1200 --split half-mission",
        "s3infer skymap rings.fits --epochs 200 --template template.fits",
        "s3train decoder template.fits --loss direct --arch 2d --epochs 1500",
        "s3train unrolled --like one.fits --widths 8,8 --crop 32 --batch 2 --steps 400",
        "s3infer massmap s.fits --calibration-maps 40",
        "s3infer massmap s.fits --method pnp --no-bounds",
        "s3train calibration --like s.fits --rule cqr --count 80",
        "s3infer massmap one.fits --method dlposterior --samples 24 --iterations 4 --no-bounds",
    ],
)
def test_every_long_command_resumes(samples, command):
    for name in ("rings.fits", "template.fits"):
        Path(name).symlink_to(samples / name)
    simulate_shear_cube(1)
    Path("s.fits").rename("one.fits")
    simulate_shear_cube(60)
    expected = run_uninterrupted(command)
    kill_count = 0
    while (
        kill_count < 6
        and kill_after_checkpoint(make_resumable_command(command), 0.1).returncode != 0
    ):
        kill_count += 1
        if Path("out").exists():
            break
    assert kill_count > 0
    if not Path("out").exists():
        run_to_completion(make_resumable_command(command))
    assert Path("out").read_bytes() == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_saves_checkpoint_before_exit(samples, signal_number):
    command = make_command(TRAINING, samples / "kappa.fits", "--steps 1000000 -o out")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        line = next(line for line in process.stderr if line.startswith("training"))
        process.send_signal(signal_number)
        assert "pass --resume" in process.stderr.read()
    assert process.returncode == -signal_number
    assert list(Path().iterdir()) == [CHECKPOINT]
    reported_step = int(line.split()[1].split("/")[0])
    assert len(load_file(CHECKPOINT)["training.losses"]) >= reported_step - 10


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_partial_output(signal_number):
    if signal_number == signal.SIGKILL and not supports_tmpfile():
        pytest.skip("this file system does not support O_TMPFILE")
    command = make_command("s3data simulate-rings --nside 256 --rings 8000 -o r.fits")
    with subprocess.Popen(command) as process:
        while process.poll() is None and get_max_open_file_size(process) < 1e6:
            time.sleep(0.002)
        process.send_signal(signal_number)
    assert process.returncode == -signal_number
    assert not any(Path().iterdir())


def test_mismatched_or_corrupt_checkpoint_is_rejected(samples):
    table = read_table(samples / "rings.fits")
    command = "s3infer skymap", save_table(table, "r.fits"), "--epochs 100000"
    kill_after_checkpoint(make_resumable_command(*command), 0)
    for partial_path in Path().glob("*.part"):
        partial_path.unlink()
    original_bytes = CHECKPOINT.read_bytes()
    resume_options = "-o out --resume"
    assert "pass --resume" in run_expecting_rejection(*command, "-o out")
    assert "--seed is 1 now, but was 0" in run_expecting_rejection(
        *command, resume_options, "--seed 1"
    )
    assert "--epochs is 5 now" in run_expecting_rejection(
        *command[:2], "--epochs 5", resume_options
    )
    assert "the command is s3train decoder" in run_expecting_rejection(
        "s3train decoder", *command[1:], resume_options
    )
    table["SIGNAL"][5] += 1
    save_table(table, "r.fits")
    assert "file r.fits" in run_expecting_rejection(*command, resume_options)
    assert CHECKPOINT.read_bytes() == original_bytes
    assert run_command("s3data info", CHECKPOINT)["kind"] == "checkpoint"

    CHECKPOINT.write_bytes(original_bytes[:-1] + bytes([original_bytes[-1] ^ 1]))
    assert "out.checkpoint: is corrupt" in run_expecting_rejection(*command, resume_options)
    CHECKPOINT.write_bytes(original_bytes[:-9])
    assert "out.checkpoint: is truncated" in run_expecting_rejection(*command, resume_options)
    run_command(*command[:2], "--epochs 5 -o out")  # --overwrite discards the checkpoint
    assert not CHECKPOINT.exists()


def test_checkpoint_identifies_the_files_of_a_volume():
    path = copy_peer_sample("litebird")[1]
    command = "s3infer skymap tod --nside 4 --stokes I --epochs 100000"
    kill_after_checkpoint(make_resumable_command(command), 0)
    for partial_path in Path().glob("*.part"):
        partial_path.unlink()
    with h5py.File(path, "r+") as file:
        file["tod"][0, 5] += 1e-5
    assert f"file {path}" in run_expecting_rejection(command, "-o out --resume")


def test_output_write_failure_preserves_checkpoint(samples):
    Path("gone").mkdir()
    command = TRAINING, samples / "kappa.fits", "--steps 1500 --checkpoint out.checkpoint"
    with subprocess.Popen(
        make_command(*command, "-o gone/out --checkpoint-seconds 0.2")
    ) as process:
        while process.poll() is None and not CHECKPOINT.exists():
            time.sleep(0.002)
        Path("gone").rmdir()
    assert process.returncode == 1
    assert len(load_file(CHECKPOINT)["training.losses"]) == 1500
    run_to_completion(make_command(*command, "-o out --resume"))
