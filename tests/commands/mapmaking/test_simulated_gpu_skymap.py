"""Map-making commands on the simulated GPU, against the CPU."""

import os
import signal
import subprocess
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from safetensors.numpy import load_file

from helpers import HAS_MPI, read_table, run_command, save_map, signal_when
from simulated_gpu import (
    TWO_RANKS,
    count_bus_bytes,
    make_gpu_command,
    needs_simulated_gpu,
    run_on_gpu,
)

pytestmark = needs_simulated_gpu
SMALL_DECODER = "--epochs 6 --depth 2 --channels 4"
TRANSFER_KEYS = {"device_sync_count", "host_to_device_bytes", "device_to_host_bytes"}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    scan = "s3data simulate-rings --nside 4 --rings 48"
    run_command(scan, "--detectors 2 --gain-error 0.03 --offsets 1 -o", directory / "rings.fits")
    zero_map = save_map(np.zeros(12), directory / "dark.fits", coord="E")
    run_command(
        scan, "--noise 0 --phase-shift 5 --sky", zero_map, "-o", directory / "template.fits"
    )
    save_map(1.0 * (np.arange(192) % 7 > 0), directory / "mask.fits")
    return directory


@pytest.fixture(autouse=True)
def _link_scans(scans, _temporary_directory):
    for path in scans.iterdir():
        Path(path.name).symlink_to(path)


def assert_equal_maps(actual_path, expected_path, tolerance=1e-3):
    """Compares every table. One hit has unit noise."""
    with fits.open(actual_path) as actual, fits.open(expected_path) as expected:
        assert [hdu.name for hdu in actual] == [hdu.name for hdu in expected]
        for hdu in expected[1:]:
            for name in hdu.columns.names:
                np.testing.assert_allclose(
                    actual[hdu.name].data[name], hdu.data[name], rtol=1e-6, atol=tolerance
                )


def assert_equal_summaries(actual, expected):
    for key in expected.keys() - TRANSFER_KEYS - {"seconds"}:
        if not isinstance(expected[key], str):
            assert float(actual[key]) == pytest.approx(float(expected[key]), 1e-3, 1e-3), key


@pytest.mark.parametrize(
    "options",
    [
        "--method binned",
        "--method destripe --mask mask.fits",
        "--method template --template template.fits --fit-shift",
        f"{SMALL_DECODER} --arch 1d",
        f"{SMALL_DECODER} --arch 1d --interpolation linear --map-weight 1 --reference-map zero",
        f"{SMALL_DECODER} --arch 2d --interpolation linear",
        "--epochs 6 --depth 1 --channels 4 --arch 2d-wide --template template.fits",
        "rings-2.fits --method destripe --split detector",
        "--method destripe --split half-mission --mask mask.fits",
        "--method destripe --split odd-even --split-solution shared",
    ],
)
def test_skymap_matches_the_cpu(options):
    expected = run_command("s3infer skymap rings.fits", options, "-o cpu.fits")
    actual = run_on_gpu("s3infer skymap rings.fits", options, "-o gpu.fits")
    assert_equal_maps("gpu.fits", "cpu.fits")
    assert_equal_summaries(actual, expected)


def test_auto_matches_the_cpu_on_a_realistic_scan():
    run_command(
        "s3data simulate-rings --nside 8 --rings 100 --sky-nside 32 --dipole 100 --detectors 2",
        "--bandpass-error 0.2 --glitch-rate 0.0005 --noise 0.3 --sidelobe-rms 0.3 -o hard.fits",
    )
    command = "s3infer skymap hard.fits hard-2.fits --method auto", SMALL_DECODER, "-o"
    expected = run_command(*command, "cpu.fits")
    assert (
        min(expected[key] for key in ("glitches_dropped", "subpixel_amplitude", "bandpass_2")) > 0
    )
    assert_equal_summaries(run_on_gpu(*command, "gpu.fits"), expected)
    assert_equal_maps("gpu.fits", "cpu.fits", tolerance=1e-2)


def test_removed_signal_matches_the_cpu():
    command = "s3infer skymap rings.fits rings-2.fits --method destripe -o map.fits --removed"
    run_command(command, "cpu.fits")
    run_on_gpu(command, "gpu.fits")
    for suffix in ("", "-2"):
        assert len(read_table(f"gpu{suffix}.fits")) == len(read_table(f"rings{suffix}.fits"))
        assert_equal_maps(f"gpu{suffix}.fits", f"cpu{suffix}.fits")


@pytest.mark.parametrize("data_options", ["rings.fits", "template.fits --loss direct --arch 2d"])
def test_trained_decoder_matches_the_cpu_and_transfers(data_options):
    command = "s3train decoder", data_options, SMALL_DECODER, "-o"
    assert_equal_summaries(run_on_gpu(*command, "gpu.model"), run_command(*command, "cpu.model"))
    actual = load_file("gpu.model")
    for name, expected in load_file("cpu.model").items():
        np.testing.assert_allclose(actual[name], expected, atol=1e-3, err_msg=name)
    transfer = "s3infer skymap rings.fits --epochs 4 --model cpu.model -o"
    run_command(transfer, "cpu.fits")
    run_on_gpu(transfer, "gpu.fits")
    assert_equal_maps("gpu.fits", "cpu.fits")


def test_epochs_add_at_most_one_sync_per_ten():
    command = "s3infer skymap rings.fits --depth 1 --channels 2 -o map.fits --epochs"
    base_count, extended_count = (
        run_on_gpu(command, str(n))["device_sync_count"] for n in (8, 208)
    )
    assert extended_count - base_count <= 200 / 10


def test_bus_traffic_is_at_most_three_times_the_files():
    run_command("s3data simulate-rings --nside 16 --rings 64 -o long.fits")
    summary = run_on_gpu("s3infer skymap long.fits -o map.fits", SMALL_DECODER)
    file_bytes = sum(Path(name).stat().st_size for name in ("long.fits", "map.fits"))
    assert count_bus_bytes(summary) <= 3 * file_bytes


def test_scan_exceeding_device_memory_is_rejected_with_required_bytes():
    result = subprocess.run(
        make_gpu_command("s3infer skymap rings.fits -o map.fits"),
        env=os.environ | {"SKYTAPE_SHIM_MEMORY_BYTES": "50000"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2
    assert f"rings.fits: {len(read_table('rings.fits'))} observations need" in result.stderr
    assert "bytes of GPU memory" in result.stderr


@pytest.mark.skipif(not HAS_MPI, reason="built without MPI")
def test_two_ranks_match_the_cpu():
    command = "s3infer skymap rings.fits rings-2.fits --mask mask.fits", SMALL_DECODER, "-o"
    run_command(*command, "cpu.fits")
    assert run_on_gpu(*command, "gpu.fits --threads 1", launcher=TWO_RANKS)["ranks"] == 2
    assert_equal_maps("gpu.fits", "cpu.fits")


def test_interrupted_fit_resumes_bit_identically():
    command = "s3infer skymap rings.fits --depth 1 --channels 2 --epochs 200 -o"
    run_on_gpu(command, "whole.fits")
    checkpoint = Path("resumed.fits.checkpoint")
    interrupted = make_gpu_command(command, "resumed.fits --checkpoint-seconds 0.01")
    signal_when(
        interrupted,
        lambda: checkpoint.exists() and b"training" in checkpoint.read_bytes(),
        signal.SIGTERM,
    )
    assert not Path("resumed.fits").exists()
    run_on_gpu(command, "resumed.fits --resume")
    np.testing.assert_array_equal(hp.read_map("resumed.fits"), hp.read_map("whole.fits"))


@pytest.mark.heavy
def test_independent_simulation_matches_the_cpu(data_directory):
    command = "s3infer skymap", data_directory / "rings_observed.fits", "--method destripe -o"
    run_command(*command, "cpu.fits")
    run_on_gpu(*command, "gpu.fits")
    assert_equal_maps("gpu.fits", "cpu.fits")
