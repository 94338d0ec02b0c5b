"""Measures peak throughput, times each case against its peers, and prints a Markdown table."""

import argparse
import importlib
import json
import math
import os
import re
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from measure import BF16, Bench, Timing


@dataclass
class Case:
    name: str
    target: float | None  # the minimum speed-up over the fastest peer
    module: str  # imported on use, so that a case needs only its own peers
    function: str
    arguments: tuple[str, ...] = ()

    def measure_timing(self, bench: Bench) -> Timing:
        function = getattr(importlib.import_module(self.module), self.function)
        timing: Timing = function(bench, *self.arguments)
        return timing


CASES = [
    Case("unet/forward", 2, "kernel_cases", "time_unet_forward"),
    Case("unet/train_step", 2, "kernel_cases", "time_unet_train_step"),
    Case("crossing_loss/segmented", 10, "kernel_cases", "time_crossing_loss", ("segmented",)),
    Case("crossing_loss/pairs", 40, "kernel_cases", "time_crossing_loss", ("pairs",)),
    Case("decoder1d/train_step", 10, "kernel_cases", "time_decoder_1d"),
    Case("decoder2d/train_step", 3, "kernel_cases", "time_decoder_2d"),
    Case("massmap/pnp", 2, "massmap_cases", "time_plug_and_play"),
    Case("massmap/wiener", 3, "massmap_cases", "time_wiener"),
    Case("bin/fits", 3, "binning_cases", "time_binning", ("fits",)),
    Case("bin/hdf5", 3, "binning_cases", "time_binning", ("h5",)),
    Case("bin/text", 3, "binning_cases", "time_binning", ("csv",)),
    Case("skymap/destripe", 3, "skymap_cases", "time_destripe"),
    Case("skymap/2d-wide", 30, "skymap_cases", "time_wide_decoder"),
    Case("spectrum", None, "skymap_cases", "time_spectrum"),
    Case("tod/1e7", 5, "tod_cases", "time_destriping", ("1e7",)),
    Case("tod/1e8", 5, "tod_cases", "time_destriping", ("1e8",)),
]


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def format_utilisation(timing: Timing, limits: Any) -> str:
    if limits and timing.flops:
        return f"{timing.flops / timing.seconds / limits['flops']:.0%} of FLOP/s"
    if limits and timing.bytes:
        return f"{timing.bytes / timing.seconds / limits['bytes']:.0%} of bandwidth"
    return ""


def format_memory(timing: Timing) -> str:
    peaks = {"Skytape": timing.peak_bytes} | timing.peer_peak_bytes
    return ", ".join(f"{name} {size / 2**20:,.0f} MiB" for name, size in peaks.items() if size)


def format_row(case: Case, timing: Timing, limits: Any) -> dict[str, str]:
    fastest, seconds = timing.find_fastest_peer()
    speed_up, serial_seconds = seconds / timing.seconds, timing.single_thread_seconds
    note = f" (from {timing.extrapolated_from})" if timing.extrapolated_from else ""
    other_peers = {
        name: t for name, t in timing.peer_seconds.items() if name not in (fastest, BF16)
    }
    miss_note = ", missed" if case.target and speed_up < case.target else ""
    return {
        "Case": f"`{case.name}`",
        "Skytape": format_duration(timing.seconds),
        "Fastest peer": f"{fastest} {format_duration(seconds)}{note}",
        "Speed-up": f"{math.floor(10 * speed_up) / 10:.1f}×",
        "Target": f"{case.target}×{miss_note}" if case.target else "",
        "Share of the limit": format_utilisation(timing, limits),
        "Gain over one thread": f"{serial_seconds / timing.seconds:.2f}×" if serial_seconds else "",
        "Other peers": ", ".join(f"{name} {format_duration(t)}" for name, t in other_peers.items()),
        BF16: format_duration(timing.peer_seconds[BF16]) if BF16 in timing.peer_seconds else "",
        "Peak memory": format_memory(timing),
    }


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(case.name for case in CASES)
    parser.add_argument("--cases", default="", help=f"a regular expression for some of {names}")
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile")
    parser.add_argument("--scale", type=float, default=1, help="input size factor for the commands")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--device", default="cpu", help="cuda runs only the s3bench cases")
    parser.add_argument("--programs", type=Path, default=Path(__file__).parents[1] / "build/bin")
    parser.add_argument("--json", action="store_true", help="print one JSON object per case")
    options = parser.parse_args()
    options.cases = [case for case in CASES if re.search(options.cases, case.name)]
    if options.device != "cpu":
        options.cases = [case for case in options.cases if case.module == "kernel_cases"]
    if "SKYTAPE_TOD_PYTHON" not in os.environ and any(
        case.module == "tod_cases" for case in options.cases
    ):
        print("The tod cases are skipped, since SKYTAPE_TOD_PYTHON is not set.", file=sys.stderr)
        options.cases = [case for case in options.cases if case.module != "tod_cases"]
    if not options.cases:
        parser.error("--cases matches no case for this device")
    if options.scale <= 0 or options.threads < 1:
        parser.error("--scale and --threads must be positive")
    return options


def main() -> None:
    options = parse_options()
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # PyTorch and healpy read it on import
    import torch

    if options.device != "cpu":  # a default device adds overhead to every call
        torch.set_default_device(options.device)
        torch.backends.cudnn.benchmark = True
    settings = options.device, options.threads, options.scale, not options.no_compile
    bin_directory = options.programs.resolve()
    limits = None
    if not options.json:
        print(f"PyTorch {torch.__version__} on {options.device}, {options.threads} threads.")
        if options.device == "cpu":
            limits = Bench(bin_directory, bin_directory, *settings).run_program("s3peak")
            flops, bandwidth = limits["flops"] / 1e9, limits["bytes"] / 1e9
            print(f"The limits are {flops:.0f} GFLOP/s and {bandwidth:.1f} GB/s.")
        if options.scale != 1:
            print(f"The commands' inputs are scaled by {options.scale}.")
    start_time = time.perf_counter()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as work_directory:
            timing = case.measure_timing(Bench(bin_directory, Path(work_directory), *settings))
        if options.json:
            fastest = {"case": case.name, "fastest_peer": timing.find_fastest_peer()[1]}
            print(json.dumps(fastest | asdict(timing)), flush=True)
            continue
        cells = format_row(case, timing, limits)
        if case is options.cases[0]:
            print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)
    print(f"\nThe cases took {time.perf_counter() - start_time:.0f} s.", file=sys.stderr)


if __name__ == "__main__":
    main()
