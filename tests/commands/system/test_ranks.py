"""The same commands on one, two and three MPI ranks."""

import json
import os
import signal
import subprocess
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from safetensors.numpy import load_file

from helpers import (
    HAS_MPI,
    MPIRUN,
    make_command,
    read_image,
    read_table,
    run_command,
    save_map,
    save_table,
    signal_when,
)
from tod_helpers import PEER_DIRECTORY, read_iqu

pytestmark = pytest.mark.skipif(not HAS_MPI, reason="built without MPI")


def launch_ranks(*groups):
    """Each group is a tuple of a rank count and command arguments."""
    tokens = [
        token
        for rank_count, *arguments in groups
        for token in (":", "-n", str(rank_count), *make_command(*arguments))
    ]
    return subprocess.run(
        MPIRUN + tokens[1:], capture_output=True, text=True, timeout=120, check=False
    )


def run_on_ranks(rank_count, *arguments):
    if rank_count == 1:
        return run_command(*arguments, "--threads 1")
    result = launch_ranks((rank_count, *arguments, "--json --quiet --overwrite --threads 1"))
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["ranks"] == rank_count
    return summary


def run_skymap_on_ranks(rank_count, *arguments):
    summary = run_on_ranks(rank_count, "s3infer skymap", *arguments, f"-o {rank_count}.fits")
    return summary, hp.read_map(f"{rank_count}.fits", field=(0, 1), dtype=float)


def assert_skymap_matches_serial(*arguments):
    summary, (serial, weight) = run_skymap_on_ranks(1, *arguments)
    noise = np.mean(1 / weight[weight > 0]) ** 0.5  # a hit has unit noise
    for rank_count in (2, 3):
        parallel, (values, parallel_weight) = run_skymap_on_ranks(rank_count, *arguments)
        np.testing.assert_allclose(parallel_weight, weight, rtol=1e-6)
        np.testing.assert_allclose(values, serial, rtol=0, atol=1e-3 * noise)
        metrics = {name: value for name, value in summary.items() if not isinstance(value, str)}
        for name in metrics.keys() - {"seconds"}:
            assert float(parallel[name]) == pytest.approx(float(metrics[name]), 1e-4, 1e-6), name


@pytest.mark.parametrize(
    "options",
    [
        "--epochs 50",
        "--epochs 50 --arch 2d-wide",
        "--epochs 50 --template",
        "--method destripe",
    ],
)
def test_skymap_is_independent_of_rank_count(samples, options):
    template = [samples / "template.fits"] if "template" in options else []
    assert_skymap_matches_serial(samples / "rings.fits", options, *template)


def test_map_constraint_is_independent_of_rank_count(samples):
    """A zero reference would contradict the sky, and Adam would amplify rounding errors."""
    run_command("s3infer skymap --method binned -o sky.fits", samples / "clean.fits")
    options = "--epochs 50 --interpolation linear --map-weight 1 --reference-map sky.fits"
    assert_skymap_matches_serial(samples / "rings.fits", options)


def test_ranks_drop_the_same_glitches_and_fit_the_same_subpixel_term():
    run_command(
        "s3data simulate-rings --nside 16 --rings 301 --sky-nside 64 --glitch-rate 3e-4 -o r.fits"
    )
    table = read_table("r.fits")
    table["SIGNAL"][1000] = 1e12
    assert_skymap_matches_serial(save_table(table, "r.fits"), "--method auto --epochs 30")


def test_ranks_agree_on_gains_masks_splits_and_removed_signal():
    run_command(
        "s3data simulate-rings --nside 16 --rings 200 --detectors 2 --gain-error 0.02 -o r.fits"
    )
    save_map(np.arange(3072) % 1500 > 300, "mask.fits", coord="E")
    command = "r.fits r-2.fits --epochs 50 --mask mask.fits --split odd-even --removed gone.fits"
    assert_skymap_matches_serial(command)
    parallel = read_table("gone-2.fits")
    run_skymap_on_ranks(1, command)
    serial = read_table("gone-2.fits")
    for table in (parallel, serial):
        table.sort(["RING", "PIXEL", "PHASE"])
    np.testing.assert_array_equal(parallel["PIXEL"], serial["PIXEL"])
    np.testing.assert_allclose(parallel["SIGNAL"], serial["SIGNAL"], atol=1e-3)
    parallel_difference, serial_difference = (
        fits.getdata(f"{rank_count}.fits", "DIFF1_2")["SIGNAL"] for rank_count in (3, 1)
    )
    np.testing.assert_allclose(parallel_difference, serial_difference, atol=1e-3)


def test_rank_may_have_no_pixels():
    run_command("s3data simulate-rings --nside 4 --rings 100 -o r.fits")  # too few pixels to divide
    assert_skymap_matches_serial("r.fits --epochs 50 --split half-mission")


def assert_training_matches_serial(*arguments):
    serial = run_on_ranks(1, "s3train", *arguments, "-o 1.safetensors")
    weights = load_file("1.safetensors")
    for rank_count in (2, 3):
        parallel = run_on_ranks(rank_count, "s3train", *arguments, f"-o {rank_count}.safetensors")
        for name in serial.keys() & {"first_loss", "final_loss", "validation_loss"}:
            assert parallel[name] == pytest.approx(serial[name], rel=1e-4)
        parallel_weights = load_file(f"{rank_count}.safetensors")
        differences = [abs(parallel_weights[name] - weights[name]).ravel() for name in weights]
        assert np.median(np.concatenate(differences)) < 1e-5


@pytest.mark.parametrize("network", ["unrolled --batch 5", "denoiser --batch 2"])
def test_network_training_matches_serial_with_fewer_crops_than_ranks(samples, network):
    assert_training_matches_serial(
        network, "--widths 8,8 --crop 32 --steps 50 --like", samples / "shear.fits"
    )


@pytest.mark.parametrize("arch", ["1d", "2d"])
def test_decoder_training_matches_serial_with_fewer_templates_than_ranks(samples, arch):
    assert_training_matches_serial(
        f"decoder --arch {arch} --phase-shifts 0:5:5 --epochs 30", samples / "template.fits"
    )


@pytest.mark.parametrize(
    ("map_count", "options"),
    [
        (7, "--calibration-maps 20"),
        (2, "--method wiener --rule cqr --calibration-maps 19"),
        (1, "--method dlposterior --samples 4 --iterations 2 --no-bounds"),
    ],
)
def test_massmap_is_bit_identical_for_any_rank_count(map_count, options):
    run_command(f"s3data simulate-kappa --size 40 --count {map_count} -o k.fits")
    run_command("s3data simulate-shear k.fits -o s.fits")
    for rank_count in (1, 2, 3):
        run_on_ranks(rank_count, f"s3infer massmap s.fits {options} -o {rank_count}.fits")
    for hdu in fits.open("1.fits")[1:]:
        for rank_count in (2, 3):
            np.testing.assert_array_equal(read_image(f"{rank_count}.fits", hdu.name), hdu.data)


def test_serial_command_runs_on_root_rank_only():
    run_command("s3data simulate-kappa --size 16 -o 1.fits")
    run_on_ranks(2, "s3data simulate-kappa --size 16 -o 2.fits")
    np.testing.assert_array_equal(read_image("1.fits"), read_image("2.fits"))


def get_single_error(*groups):
    initial_paths = set(Path().iterdir())
    result = launch_ranks(*groups)
    assert result.returncode == 2, result.stderr
    assert set(Path().iterdir()) == initial_paths
    (message,) = (line for line in result.stderr.splitlines() if line.startswith("s3"))
    return message


def test_invalid_input_on_any_rank_aborts_all_with_one_message(samples):
    table = read_table(samples / "rings.fits")
    table["PIXEL"][20000] = 10**6  # in the second rank's batch
    command = "s3infer skymap -o m.fits"
    assert "row 20001" in get_single_error((3, command, save_table(table, "bad.fits")))
    assert "absent.fits" in get_single_error((3, command, "absent.fits"))
    valid_path = samples / "rings.fits"
    assert "absent.fits" in get_single_error((2, command, valid_path), (1, command, "absent.fits"))
    assert "--epochs" in get_single_error(
        (1, command, valid_path, "--epochs 2"), (1, command, valid_path, "--epochs 3")
    )
    assert "--wrong" in get_single_error(
        (1, command, valid_path), (2, command, valid_path, "--wrong")
    )
    assert "already exists" in get_single_error((2, "s3infer skymap", valid_path, "-o bad.fits"))


def test_invalid_training_map_on_one_rank_aborts_all():
    run_command("s3data simulate-kappa --size 40 --count 9 -o k.fits")
    maps = read_image("k.fits")
    maps[8, 3, 3] = np.nan
    np.save("k.npy", maps)
    command = "s3train calibration k.npy --alpha 0.2 --method ks --like s.fits -o c.fits --quiet"
    run_command("s3data simulate-shear k.fits -o s.fits")
    result = launch_ranks((3, command))
    assert result.returncode == 2
    assert result.stderr.count("map 9 of 9") == 1
    assert not Path("c.fits").exists()


def test_ranks_checkpoint_on_signal_and_resume(samples):
    Path("k.fits").symlink_to(samples / "kappa.fits")
    command = "s3train denoiser k.fits --widths 8,8 --crop 32 --steps 600 --threads 1"
    run_on_ranks(2, command.removesuffix("--threads 1"), "-o whole")
    mpi_command = [*MPIRUN, "-n", "2", *make_command(command, "-o cut --checkpoint-seconds 0.05")]
    assert signal_when(mpi_command, Path("cut.checkpoint").exists, signal.SIGTERM).returncode != 0
    assert not Path("cut").exists()
    assert "resuming" in launch_ranks((2, command, "-o cut --resume")).stderr
    for name, values in load_file("whole").items():
        np.testing.assert_array_equal(load_file("cut")[name], values)


@pytest.mark.parametrize(("variables", "exit_status"), [({}, 2), ({"SKYTAPE_MPI": "off"}, 0)])
def test_processes_without_mpi_connection_are_rejected(variables, exit_status):
    environment = os.environ | {"PMI_SIZE": "2"} | variables
    command = make_command("s3data simulate-kappa --size 16 -o k.fits")
    assert subprocess.run(command, env=environment, check=False).returncode == exit_status


def test_ranks_share_the_files_of_a_volume():
    command = "s3infer skymap --nside 4 --method binned", PEER_DIRECTORY / "toast_hwp/tod"
    for rank_count in (1, 3):
        run_on_ranks(rank_count, *command, f"-o {rank_count}.fits")
    np.testing.assert_allclose(read_iqu("3.fits"), read_iqu("1.fits"), 0, 1e-9)
