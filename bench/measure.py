"""Helpers for the cases of compare.py: running the programs, timing, and checking results."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Result = TypeVar("Result")

BF16 = "PyTorch bf16"  # reported, but excluded from the float32 comparison


@dataclass
class Timing:
    """The run times of one case, in seconds."""

    seconds: float
    single_thread_seconds: float | None
    peer_seconds: dict[str, float] = field(default_factory=dict)
    extrapolated_from: str = ""
    flops: float = 0  # operation count of a compute-bound kernel
    bytes: float = 0  # memory traffic of a memory-bound kernel
    peak_bytes: float = 0  # resident memory, where it is compared
    peer_peak_bytes: dict[str, float] = field(default_factory=dict)

    def find_fastest_peer(self) -> tuple[str, float]:
        return min(
            ((n, t) for n, t in self.peer_seconds.items() if n != BF16), key=lambda peer: peer[1]
        )


@dataclass
class Bench:
    bin_directory: Path
    work_directory: Path
    device: str
    thread_count: int
    scale: float
    use_compiler: bool

    def scale_count(self, count: int, minimum: int = 1) -> int:
        return max(round(count * self.scale), minimum)

    def is_multithreaded(self) -> bool:
        return self.thread_count > 1 and self.device == "cpu"

    def run_program(self, program: str, *arguments: str, thread_count: int | None = None) -> Any:
        """Runs a Skytape program, and returns its parsed JSON output."""
        environment = os.environ | {"OMP_NUM_THREADS": str(thread_count or self.thread_count)}
        command = [str(self.bin_directory / program), *arguments]
        return json.loads(
            subprocess.check_output(command, cwd=self.work_directory, env=environment)
        )

    def run_command(self, command: str, thread_count: int | None = None) -> Any:
        options = ["--json", "--quiet", "--overwrite", "--device", self.device]
        return self.run_program(*command.split(), *options, thread_count=thread_count)

    def time_command(self, command: str, time_single_thread: bool = True) -> tuple[Timing, Any]:
        """Returns the wall time of the whole process, and its summary."""
        os.sync()  # so that write-back of the inputs does not overlap the measurement
        single_thread_seconds = None
        if time_single_thread and self.is_multithreaded():
            single_thread_seconds, _ = measure_best_time(
                lambda: self.run_command(command, thread_count=1)
            )
        seconds, summary = measure_best_time(lambda: self.run_command(command))
        return Timing(seconds, single_thread_seconds), summary

    def measure_median_time(self, step: Callable[[], object]) -> float:
        """Returns the median time of step, which the caller must have warmed up."""
        times: list[float] = []
        while len(times) < 3 or sum(times) < 1.5 * min(self.scale, 1):
            times.append(time_call(step)[0])
        return statistics.median(times)


def time_call(function: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_best_time(function: Callable[[], Result]) -> tuple[float, Result]:
    """Returns the minimum time of up to three calls, stopping after 3 s, and the last result."""
    runs = [time_call(function)]
    while len(runs) < 3 and sum(seconds for seconds, _ in runs) < 3:
        runs.append(time_call(function))
    return min(seconds for seconds, _ in runs), runs[-1][1]


def require_equal(
    peer: str, peer_result: ArrayLike, skytape_result: ArrayLike, tolerance: float
) -> None:
    """Exits if norm(peer_result - skytape_result) / norm(skytape_result) exceeds tolerance."""
    a, b = (np.asarray(values, float).ravel() for values in (peer_result, skytape_result))
    error = np.linalg.norm(a - b) / np.linalg.norm(b)
    if not error <= tolerance:
        raise SystemExit(f"{peer} and Skytape differ by {error:.2g}, tolerance {tolerance:g}")
