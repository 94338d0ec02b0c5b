"""The timed checks of gpu-check, which must run one at a time."""

import json
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from gpu_correctness import simulate_shear
from gpu_runner import BIN, BUNDLE, Row, Runner
from measure import BF16, measure_best_time

UNET_CASES = ("unet/forward", "unet/train_step")
EPOCH_CASES = {
    "1d": ("decoder1d/train_step", "crossing_loss/segmented"),
    "2d-wide": ("decoder2d/train_step", "crossing_loss/pairs"),
}
KERNEL_CASES = (*UNET_CASES, *(case for pair in EPOCH_CASES.values() for case in pair))
UNET_TARGET, EPOCH_TARGET, COSMOS_TARGET_SECONDS = 2, 10, 2


def measure_copy_bandwidth() -> float:
    """Returns the bytes read and written per second by a device-to-device copy."""
    import torch  # noqa: PLC0415 (the other checks run without PyTorch)

    repeat_count = 20
    source = torch.zeros(1 << 28, device="cuda")
    target = source.clone()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeat_count):
        target.copy_(source)
    torch.cuda.synchronize()
    return float(2 * repeat_count * source.nbytes / (time.perf_counter() - start))


def compare_kernels(runner: Runner, pattern: str) -> dict[str, Any]:
    options = ["--programs", str(BIN), "--device", runner.device, "--cases", pattern, "--json"]
    output = runner.capture_output(sys.executable, BUNDLE / "bench/compare.py", *options)
    timings = map(json.loads, re.findall(r'^{"case".*', output, re.MULTILINE))
    return {timing["case"]: timing for timing in timings}


def fill_compiler_cache(case: str, runner: Runner) -> Iterator[Row]:
    """Compiles a PyTorch case concurrently with the untimed checks, since compilation is slow."""
    compare_kernels(runner, case)
    yield from ()


def describe_speed_up(
    runner: Runner, name: str, seconds: float, peer_seconds: float, target: int
) -> Row:
    result = f"{1000 * seconds:.3g} ms against {1000 * peer_seconds:.3g} ms"
    result += f": {peer_seconds / seconds:.1f}×"
    if runner.device == "cpu":
        return Row(name, result)
    return Row(name, f"{result} (target {target}×)", peer_seconds >= target * seconds)


def time_unet(runner: Runner) -> Iterator[Row]:
    for case, timing in compare_kernels(runner, "|".join(UNET_CASES)).items():
        seconds = timing["seconds"]
        name = f"{case} against PyTorch"
        yield describe_speed_up(runner, name, seconds, timing["fastest_peer"], UNET_TARGET)
        yield describe_speed_up(runner, f"{name} in bf16", seconds, timing["peer_seconds"][BF16], 1)


def time_epochs(runner: Runner) -> Iterator[Row]:
    for arch, cases in EPOCH_CASES.items():
        timings = compare_kernels(runner, "|".join(cases))
        for case, timing in timings.items():
            result = (
                f"{1000 * timing['seconds']:.3g} ms against {1000 * timing['fastest_peer']:.3g} ms"
            )
            yield Row(f"{case} against PyTorch", result)
        seconds, peer_seconds = (
            sum(t[key] for t in timings.values()) for key in ("seconds", "fastest_peer")
        )
        yield describe_speed_up(
            runner, f"{arch} epoch against PyTorch", seconds, peer_seconds, EPOCH_TARGET
        )
        segmented = timings.get("crossing_loss/segmented")
        if segmented and runner.device != "cpu":
            loss_bandwidth, copy_bandwidth = (
                segmented["bytes"] / segmented["seconds"],
                measure_copy_bandwidth(),
            )
            result = f"{loss_bandwidth / 1e9:.0f} GB/s, "
            result += f"against {copy_bandwidth / 1e9:.0f} for a copy (target: half)"
            yield Row("segmented loss bandwidth", result, loss_bandwidth >= copy_bandwidth / 2)


def time_command(runner: Runner, name: str, command: str, target_seconds: float = 0) -> Row:
    """Compares the process's wall time on the device with that on all CPU cores."""
    command += " -o output"
    seconds, summary = measure_best_time(lambda: runner.run_command(command, runner.device))
    if runner.device == "cpu":
        return Row(name, f"{seconds:.3g} s on {runner.thread_count} cores")
    cpu_seconds, _ = measure_best_time(lambda: runner.run_command(command))
    result = f"{seconds:.3g} s and {summary['device_sync_count']} syncs, "
    result += f"against {cpu_seconds:.3g} s on {runner.thread_count} cores"
    if not target_seconds:
        return Row(name, result)
    return Row(name, f"{result} (target {target_seconds} s)", seconds < target_seconds)


def time_commands(runner: Runner) -> Iterator[Row]:
    if runner.link_data_file("cosmos_catalog.fits"):
        command = "s3infer massmap cosmos_catalog.fits --pixel-arcmin 0.29"
        yield time_command(runner, "massmap of COSMOS", command, COSMOS_TARGET_SECONDS)
    else:
        simulate_shear(runner, 360, 1)
        command = "s3infer massmap shear.fits"
        yield time_command(runner, "massmap of 360²", command, COSMOS_TARGET_SECONDS)
    simulate_shear(runner, 360, 64)
    yield time_command(runner, "massmap of 64 maps", "s3infer massmap shear.fits --no-bounds")
    yield time_command(runner, "300 steps of s3train unrolled", "s3train unrolled --steps 300")
    runner.run_command("s3data simulate-rings --nside 256 --rings 4000 -o rings.fits")
    for arch in ("1d", "2d", "2d-wide"):
        command = f"s3infer skymap rings.fits --arch {arch} --epochs 1000"
        yield time_command(runner, f"skymap --arch {arch}", command)
