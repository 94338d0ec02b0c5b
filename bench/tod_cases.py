"""Times polarised maps from time-ordered files against TOAST and litebird_sim.

Each peer maps files that it wrote, and Skytape maps both sets. The peers run in the interpreter
that SKYTAPE_TOD_PYTHON names, which has tod_requirements.txt installed.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
from astropy.io import fits

from measure import Bench, Timing

SCRIPT = Path(__file__).with_name("tod_peers.py")
SAMPLE_DIRECTORY = Path(__file__).parents[1] / "tests/peers"
PEERS = {"toast": "TOAST", "litebird": "litebird_sim"}
TOLERANCES = {"toast": 1e-6, "litebird": 1e-11}  # each peer defines its own residual
DETECTOR_COUNT, SAMPLE_RATE, OBSERVATION_SECONDS, BASELINE_SECONDS = 4, 19, 11000, 10
MAX_DIFFERENCE = 0.01  # of the white noise in a pixel


def run_measuring_memory(bench: Bench, command: list[str]) -> tuple[list[str], float]:
    """Returns the command's lines of output, and its peak resident bytes."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(bench.thread_count))
    lines = subprocess.check_output(
        ["/usr/bin/time", "--format=%M", "--output=peak", *command],
        cwd=bench.work_directory,
        env=os.environ | threads | {"TOAST_LOGLEVEL": "WARNING"},
        text=True,
    ).splitlines()
    return lines, 1024 * float((bench.work_directory / "peak").read_text())


def run_peer(bench: Bench, arguments: str, *paths: Path) -> tuple[list[str], float]:
    interpreter = os.environ["SKYTAPE_TOD_PYTHON"]
    return run_measuring_memory(
        bench, [interpreter, str(SCRIPT), *arguments.split(), *map(str, paths)]
    )


def measure_difference(bench: Bench) -> float:
    """The largest rms difference in I, Q or U from the peer's map, over the white noise."""
    table = fits.getdata(bench.work_directory / "map.fits")
    is_solved = table["RCOND"] > 0.02
    expected = np.load(bench.work_directory / "peer.npz")["iqu"][:, is_solved]
    difference = np.array([table[name][is_solved] for name in "IQU"]) - expected
    difference[0] -= difference[0].mean()
    variance = np.array([table[f"COV_{2 * name}"][is_solved] for name in "IQU"])
    return float(np.sqrt(np.mean(difference**2 / variance, axis=1)).max())


def time_destriping(bench: Bench, sample_count: str) -> Timing:
    """Skytape's time and memory are those of the format on which it does worse."""
    samples_per_observation = DETECTOR_COUNT * SAMPLE_RATE * OBSERVATION_SECONDS
    observation_count = bench.scale_count(round(float(sample_count) / samples_per_observation), 2)
    grid = f"--nside {256 if observation_count > 100 else 128}"
    baselines = f"{grid} --baseline-seconds {BASELINE_SECONDS}"
    scan = f"--observations {observation_count} --seconds {OBSERVATION_SECONDS}"
    scan += f" --detectors {DETECTOR_COUNT} --rate {SAMPLE_RATE} --hwp"
    result = Timing(0, None)
    for package, name in PEERS.items():
        run_peer(bench, f"simulate {package} {package} {grid} {scan}")
        command = f"s3infer skymap {package}/tod {baselines} --method destripe --fixed-gains"
        command += " --stokes IQU -o map.fits"
        result.seconds = max(result.seconds, bench.time_command(command, False)[0].seconds)
        program, *options = f"{command} --overwrite --quiet".split()
        _, peak_bytes = run_measuring_memory(bench, [str(bench.bin_directory / program), *options])
        result.peak_bytes = max(result.peak_bytes, peak_bytes)
        lines, result.peer_peak_bytes[name] = run_peer(
            bench,
            f"map {package} {package} {baselines} --tolerance {TOLERANCES[package]} "
            "--output peer.npz --warm-up",
            SAMPLE_DIRECTORY / f"{package}_hwp",
        )
        difference = measure_difference(bench)
        if not difference <= MAX_DIFFERENCE:  # the two are not equally converged
            name += f" (differs by {difference:.2g} of the noise)"
        result.peer_seconds[name] = json.loads(lines[-1])["seconds"]
    return result
