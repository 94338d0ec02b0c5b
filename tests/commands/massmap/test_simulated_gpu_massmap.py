"""Every mass-mapping method and training, through the CUDA back end and against the CPU."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from helpers import HAS_MPI, ROOT, read_image, run_command, signal_when
from simulated_gpu import (
    TWO_RANKS,
    count_bus_bytes,
    make_gpu_command,
    needs_simulated_gpu,
    run_on_gpu,
)

pytestmark = needs_simulated_gpu

FLOAT32_TOLERANCE, TF32_TOLERANCE = 1e-4, 1e-3
SMALL_TRAINING = "--steps 4 --batch 2 --crop 8 --widths 3,5"
SMALL_MODELS = "--model unrolled --variance-model variance"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    for name, count in {"one": 1, "three": 3, "twelve": 12}.items():
        run_command(
            f"s3data simulate-kappa --size 16 --count {count} -o", directory / f"{name}-kappa"
        )
        run_command("s3data simulate-shear", directory / f"{name}-kappa", "-o", directory / name)
    run_command("s3data simulate-kappa --size 24 --count 6 -o", directory / "maps")
    # Enough steps to update the last layer, which is initialised to zero.
    for kind in ("unrolled", "variance", "deepmass", "denoiser"):
        training = "--steps 30 --batch 2 --crop 8 --widths 3,5 --learning-rate 0.01 --like"
        run_command(
            "s3train", kind, directory / "maps", training, directory / "one", "-o", directory / kind
        )
    return directory


@pytest.fixture(autouse=True)
def _link_inputs(inputs):
    for path in inputs.iterdir():
        Path(path.name).symlink_to(path)


def compute_relative_error(name):
    return np.linalg.norm(read_image("gpu", name) - read_image("cpu", name)) / np.linalg.norm(
        read_image("cpu", name)
    )


def run_on_cpu_and_gpu(command, *arguments):
    return run_command(command, *arguments, "-o cpu"), run_on_gpu(command, *arguments, "-o gpu")


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ("--method ks", FLOAT32_TOLERANCE),
        ("--method wiener", FLOAT32_TOLERANCE),
        ("--method mcalens --threshold 1.5 --iterations 4", FLOAT32_TOLERANCE),
        ("--method dlposterior --gaussian-prior --samples 4 --iterations 2", FLOAT32_TOLERANCE),
        ("--method dlposterior --model denoiser --samples 2 --iterations 1", TF32_TOLERANCE),
        (SMALL_MODELS, TF32_TOLERANCE),
        ("--model deepmass --variance-model variance", TF32_TOLERANCE),
        ("--model denoiser --iterations 2 --variance-model variance", TF32_TOLERANCE),
        ("--method pnp-residual --iterations 1 --variance-model variance", TF32_TOLERANCE),
    ],
)
def test_batch_of_maps_and_their_bounds_match_the_cpu(options, tolerance):
    run_on_cpu_and_gpu("s3infer massmap three --alpha 0.3 --calibration-maps 4", options)
    for name in ("KAPPA", "SPREAD", "BMODE", "SNR"):
        assert compute_relative_error(name) < tolerance, name
    # Rounding moves a few of the mocks' haloes to the next pixel.
    assert compute_relative_error("UPPER") < 0.01


@pytest.mark.parametrize("options", ["--rule cqr", "--rule rcps --delta 0.5", "--adjust shift"])
def test_calibration_on_given_maps_matches_the_cpu(options):
    cpu, gpu = run_on_cpu_and_gpu(
        "s3train calibration maps --like one --method wiener --alpha 0.3", options
    )
    assert compute_relative_error(1) < 1e-3
    for key in ("miscoverage", "miscoverage_true_peaks", "miscoverage_mapped_peaks", "mean_width"):
        assert gpu[f"calibration_{key}"] == pytest.approx(cpu[f"calibration_{key}"], rel=0.02)


@pytest.mark.parametrize("options", ["", "--varied"])
def test_mocks_and_their_shear_match_the_cpu(options):
    run_on_cpu_and_gpu("s3data simulate-kappa --size 40 --count 3", options)
    assert compute_relative_error("KAPPA") < 0.01
    run_on_cpu_and_gpu("s3data simulate-shear maps")
    assert compute_relative_error("G2") < FLOAT32_TOLERANCE


@pytest.mark.parametrize(
    "arguments",
    [
        "unrolled maps",
        "unrolled --like one",
        "deepmass maps --like one",
        "denoiser maps",
        "denoiser maps --residual",
        "variance maps --like one --model unrolled",
        "variance maps --pixel-arcmin 0.5 --model denoiser",
    ],
)
def test_training_matches_the_cpu(arguments):
    cpu, gpu = run_on_cpu_and_gpu(f"s3train {arguments}", SMALL_TRAINING)
    for key in ("final_loss", "validation_loss"):
        assert gpu[key] == pytest.approx(cpu[key], rel=0.005)
    # Compares only the channel that the loss reads. The other channels' initial gradients are
    # zero, so Adam amplifies their rounding errors to full-size updates.
    expected, actual = (load_file(name)["head.weight"][0] for name in ("cpu", "gpu"))
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)


def test_cosmos_map_matches_the_cpu(data_directory):
    run_on_cpu_and_gpu(
        "s3infer massmap", data_directory / "cosmos_catalog.fits", "--pixel-arcmin 2 --no-bounds"
    )
    assert compute_relative_error("KAPPA") < TF32_TOLERANCE


@pytest.mark.parametrize("options", ["--model unrolled", "--method wiener"])
def test_each_extra_map_or_draw_adds_at_most_one_sync(options):
    def count_syncs(arguments):
        return run_on_gpu("s3infer massmap", arguments, options, "-o gpu")["device_sync_count"]

    assert count_syncs("twelve --no-bounds") - count_syncs("three --no-bounds") <= 9
    bounds = "one --alpha 0.3" + (" --variance-model variance" if "unrolled" in options else "")
    base_count, extended_count = (count_syncs(f"{bounds} --calibration-maps {n}") for n in (4, 16))
    assert extended_count - base_count <= 12


def test_ten_training_steps_add_at_most_one_sync():
    def count_syncs(step_count):
        command = f"s3train denoiser maps --steps {step_count} --batch 1 --crop 8 --widths 2 -o gpu"
        return run_on_gpu(command)["device_sync_count"]

    assert count_syncs(200) - count_syncs(100) <= 10


def test_calibration_bus_traffic_is_bounded_for_small_field():
    summary = run_on_gpu("s3infer massmap one --method ks -o gpu")
    assert summary["calibration_maps"] >= 200
    assert count_bus_bytes(summary) < 20 * (Path("one").stat().st_size + Path("gpu").stat().st_size)


def test_network_is_uploaded_once():
    weight_bytes = (ROOT / "massmap/networks/weights/unrolled.safetensors").stat().st_size
    summary = run_on_gpu("s3infer massmap one --no-bounds -o gpu")
    assert weight_bytes < summary["host_to_device_bytes"] < 1.2 * weight_bytes


def test_batch_size_adapts_to_device_memory_without_changing_maps(monkeypatch):
    command = "s3infer massmap twelve --method wiener --no-bounds -o"
    unlimited = run_on_gpu(command, "cpu")
    monkeypatch.setenv("SKYTAPE_SHIM_MEMORY_BYTES", "1000000")
    assert run_on_gpu(command, "gpu")["device_sync_count"] > unlimited["device_sync_count"] + 10
    assert compute_relative_error("KAPPA") < 1e-6


def test_interrupted_training_resumes_bit_identically():
    training = "denoiser maps --steps 200 --batch 1 --crop 8 --widths 2"
    run_on_gpu(f"s3train {training} -o whole")
    options = "--resume --checkpoint-seconds 0.001 -o resumed"
    command = make_gpu_command("s3train", training, options)
    assert signal_when(command, Path("resumed.checkpoint").exists, signal.SIGTERM).returncode != 0
    subprocess.run(command, check=True, capture_output=True)
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()


@pytest.mark.skipif(not HAS_MPI, reason="needs MPI")
@pytest.mark.parametrize(
    "arguments",
    [
        "s3infer massmap three --method wiener --alpha 0.3 --calibration-maps 5",
        f"s3train unrolled maps {SMALL_TRAINING}",
    ],
)
def test_two_ranks_match_one_rank(arguments):
    run_on_gpu(arguments, "-o cpu")
    run_on_gpu(arguments, "-o gpu", launcher=TWO_RANKS)
    if arguments.startswith("s3infer"):
        assert compute_relative_error("UPPER") < 1e-6
    else:
        np.testing.assert_allclose(
            *(load_file(n)["head.weight"] for n in ("cpu", "gpu")), atol=1e-5
        )
