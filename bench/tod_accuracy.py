"""Prints the default map's error variance over that of TOAST's best baselines with its noise prior.

Run it in the environment of tod_peers.py. TOAST's files and maps are kept in DIRECTORY, and reused.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import healpy as hp
import numpy as np

import tod_peers

NSIDE = 32
SCANS = {
    "planck": "--scan planck --observations 97 --seconds 900 --rate 5",
    "litebird": "--scan litebird --observations 8 --rate 5 --hwp",
}
CONDITIONS = {"mild": "--noise mild", "steep": "--noise steep", "lobes": "--sidelobes 3e-4"}
BASELINE_SECONDS = {"mild": (4, 15, 60), "steep": (2, 4, 15), "lobes": (4, 15, 60)}


def run_toast(action: str, directory: Path, options: str, *paths: Path) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        common = [action, "toast", str(directory), "--nside", str(NSIDE)]
        tod_peers.main([*common, *options.split(), *map(str, paths)])


def make_toast_maps(directory: Path, baseline_seconds: float) -> Any:
    path = directory / f"prior{baseline_seconds}.npz"
    if not path.exists():
        options = f"--baseline-seconds {baseline_seconds} --prior --tolerance 1e-5 --output"
        run_toast("map", directory, options, path)
    return np.load(path)


def compute_error_variances(maps: Any, truth: Any, is_solved: Any) -> Any:
    """Of I about its mean, and of Q and U about zero."""
    error = (maps - truth)[:, is_solved]
    error[0] -= error[0].mean()
    return np.mean(error**2, axis=1)


def compare_maps(program: Path, directory: Path, lengths: tuple[int, ...]) -> list[str]:
    toast_maps = [make_toast_maps(directory, seconds) for seconds in lengths]
    options = f"--nside {NSIDE} --json --quiet --overwrite -o".split()
    output = directory / "default.fits"
    summary = json.loads(
        subprocess.check_output([program, "skymap", directory / "tod", *options, output])
    )
    truth, maps = (hp.read_map(path, (0, 1, 2), float) for path in (directory / "sky.fits", output))
    is_solved = toast_maps[0]["rcond"] > 0.02
    errors = np.array([compute_error_variances(m["iqu"], truth, is_solved) for m in toast_maps])
    ratios = compute_error_variances(maps, truth, is_solved) / errors.min(0)
    return [
        *(f"{ratio:.3f}" for ratio in ratios),
        ", ".join(str(lengths[k]) for k in errors.argmin(0)),
        f"{summary.get('baseline_seconds', 0):.3g}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cases", default="", help="a regular expression, such as planck_steep")
    parser.add_argument("--programs", type=Path, default=Path(__file__).parents[1] / "build/bin")
    options = parser.parse_args()
    print(f"| Case | I | Q | U | TOAST's best baselines, s | Skytape's, s |\n{'|---' * 6}|")
    for scan, scan_options in SCANS.items():
        for condition, condition_options in CONDITIONS.items():
            directory = options.directory / f"{scan}_{condition}"
            if not re.search(options.cases, directory.name):
                continue
            if not directory.exists():
                run_toast("simulate", directory, f"{scan_options} {condition_options}")
            program = options.programs / "s3infer"
            cells = compare_maps(program, directory, BASELINE_SECONDS[condition])
            print(f"| `{directory.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
