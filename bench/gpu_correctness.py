"""The untimed checks of gpu-check, which can run in parallel."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import partial

from gpu_runner import BIN, Check, CheckError, Row, Runner

CUDA_TESTS = "--gtest_filter=*/cuda"
# Limits on the difference between the two devices' maps, as a fraction of the CPU map's own error.
# Training amplifies rounding errors, so two decoder fits agree only in well-constrained modes.
SKY_MAP_LIMITS = {"destripe": 0.01, "decoder": 0.3}
MASS_MAP_LIMITS = {
    "ks": 1e-4,
    "wiener": 1e-3,
    "mcalens": 0.01,
    "pnp": 0.01,
    "pnp-residual": 0.01,
    "unrolled": 0.01,
    "dlposterior --samples 4 --iterations 4": 0.01,
}


def count_passed_tests(report: str) -> int:
    match = re.search(r"PASSED  \] (\d+)", report)
    return int(match[1]) if match else 0


def check_ops(runner: Runner) -> Iterator[Row]:
    selection = [] if runner.device == "cpu" else [CUDA_TESTS]
    report = runner.capture_output(BIN / "runtime_tests", "--gtest_brief=1", *selection)
    yield Row("op tests", f"{count_passed_tests(report)} passed", count_passed_tests(report) > 0)


def compare_with_cpu(runner: Runner, command: str, truth: str, key: str, limit: float) -> Row:
    error = runner.run_command(f"{command} --truth {truth} -o cpu.fits")[key]
    difference = runner.run_command(f"{command} --truth cpu.fits -o map.fits", runner.device)[key]
    result = (
        f"differs from the CPU's map by {difference / error:.1e} of its error (limit {limit:g})"
    )
    return Row(command.removeprefix("s3infer "), result, difference <= limit * error)


def check_sky_maps(runner: Runner) -> Iterator[Row]:
    scan = "s3data simulate-rings --nside 32 --rings 1024"
    runner.run_command(f"{scan} -o rings.fits")
    runner.run_command(f"{scan} --sidelobe-rms 0 -o ideal.fits")
    runner.run_command("s3infer skymap ideal.fits --method binned -o sky.fits")
    scans = {"rings.fits": "sky.fits"}
    if runner.link_data_file("rings_observed.fits") and runner.link_data_file(
        "rings_expected_maps.fits"
    ):
        scans["rings_observed.fits"] = "rings_expected_maps.fits"
    for rings, truth in scans.items():
        for method, limit in SKY_MAP_LIMITS.items():
            command = f"s3infer skymap {rings} --method {method}"
            yield compare_with_cpu(runner, command, truth, "rms_error", limit)


def simulate_shear(runner: Runner, size: int, map_count: int) -> None:
    runner.run_command(
        f"s3data simulate-kappa --size {size} --count {map_count} --pixel-arcmin 0.4 -o kappa.fits"
    )
    runner.run_command("s3data simulate-shear kappa.fits --density 40 -o shear.fits")


def check_mass_maps(runner: Runner) -> Iterator[Row]:
    simulate_shear(runner, 128, 3)
    for method, limit in MASS_MAP_LIMITS.items():
        command = f"s3infer massmap shear.fits --no-bounds --method {method}"
        yield compare_with_cpu(runner, command, "kappa.fits", "rmse", limit)


def check_cosmos(runner: Runner) -> Iterator[Row]:
    if not runner.link_data_file("cosmos_catalog.fits"):
        return
    command = "s3infer massmap cosmos_catalog.fits --pixel-arcmin 0.29 --no-bounds"
    runner.run_command(f"{command} -o cpu.fits")
    summary = runner.run_command(f"{command} --truth cpu.fits -o map.fits", runner.device)
    fraction = summary["rmse"] / summary["truth_rms"]
    result = f"differs from the CPU's map by {fraction:.1e} of its rms (limit 0.001)"
    yield Row("massmap cosmos_catalog.fits", result, fraction <= 1e-3)


def compare_summaries(runner: Runner, command: str, key: str, limit: float) -> Row:
    expected = runner.run_command(f"{command} -o output")[key]
    difference = abs(runner.run_command(f"{command} -o output", runner.device)[key] / expected - 1)
    result = f"{key} differs from the CPU's by {difference:.1e} (limit {limit:g})"
    return Row(command.partition(" ")[2], result, difference <= limit)


def check_calibration(runner: Runner) -> Iterator[Row]:
    simulate_shear(runner, 64, 1)
    for rule in ("crc", "cqr"):
        command = f"s3infer massmap shear.fits --calibration-maps 100 --rule {rule}"
        yield compare_summaries(runner, command, "calibration_mean_width", 0.01)


def check_training(runner: Runner) -> Iterator[Row]:
    for kind in ("unrolled", "denoiser", "denoiser --residual", "variance"):
        yield compare_summaries(runner, f"s3train {kind} --steps 20", "validation_loss", 0.02)


def run_sanitizer(tool: str, runner: Runner) -> Iterator[Row]:
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if program is None:
        raise CheckError("compute-sanitizer is not on the PATH")
    sanitizer = [program, "--tool", tool, "--error-exitcode", "1", "--target-processes", "all"]
    # The sanitizer itself allocates, and the training tests launch no kernel that others do not.
    report = runner.capture_output(*sanitizer, BIN / "runtime_tests", f"{CUDA_TESTS}-*Train*")
    simulate_shear(runner, 24, 2)
    runner.run_command("s3data simulate-rings --nside 8 --rings 64 -o rings.fits")
    commands = (
        "massmap shear.fits --alpha 0.4 --calibration-maps 2",
        "skymap rings.fits --epochs 3",
    )
    for command in commands:
        options = f"{command} --device cuda --quiet --overwrite -o output.fits"
        runner.capture_output(*sanitizer, BIN / "s3infer", *options.split())
    result = f"clean in {count_passed_tests(report)} op tests, a massmap and a skymap"
    yield Row(f"compute-sanitizer {tool}", result, count_passed_tests(report) > 0)


def list_correctness_checks(device: str) -> dict[str, Check]:
    checks: dict[str, Check] = {
        "op tests": check_ops,
        "sky maps": check_sky_maps,
        "mass maps": check_mass_maps,
        "cosmos": check_cosmos,
        "calibration": check_calibration,
        "training": check_training,
    }
    for tool in ("memcheck", "racecheck", "synccheck") if device != "cpu" else ():
        checks[f"compute-sanitizer {tool}"] = partial(run_sanitizer, tool)
    return checks
