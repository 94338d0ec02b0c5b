"""Runs every mass-mapping method on the same shear maps, and prints their scores as a table.

By default the maps are a mock sky under 30 galaxies per square arcminute. DeepMass is trained
for the survey first, unless a model is given.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.io import fits

METHODS = ["unrolled", "deepmass", "pnp", "pnp-residual", "dlposterior", "mcalens", "wiener", "ks"]
COLUMNS = {
    "rmse": ("RMSE", "{:.5f}"),
    "correlation": ("Correlation", "{:.3f}"),
    "miscoverage": ("Miscoverage", "{:.3f}"),
    "miscoverage_true_peaks": ("At true peaks", "{:.2f}"),
    "miscoverage_mapped_peaks": ("At mapped peaks", "{:.3f}"),
    "mean_width": ("Mean width", "{:.4f}"),
    "mapping_seconds": ("Mapping (s)", "{:.2f}"),
    "seconds": ("With bounds (s)", "{:.0f}"),
}


def run_command(bin_directory: Path, command: str, *paths: Path | str) -> dict[str, Any]:
    program, *tokens = command.split()
    arguments = [bin_directory / program, *tokens, *paths, "--json", "--quiet", "--overwrite"]
    summary: dict[str, Any] = json.loads(subprocess.check_output(arguments))
    return summary


def print_table(rows: dict[str, dict[str, Any]]) -> None:
    keys = [key for key in COLUMNS if key in rows[METHODS[0]]]
    print("| `--method` | " + " | ".join(COLUMNS[key][0] for key in keys) + " |")
    print("|---" * (len(keys) + 1) + "|")
    for method, row in rows.items():
        print(f"| `{method}` | " + " | ".join(COLUMNS[k][1].format(row[k]) for k in keys) + " |")


def plot_maps(
    work_directory: Path, truth: Path, rows: dict[str, dict[str, Any]], plot_path: Path
) -> None:
    """Plots the first map of each method and the true map."""

    def read_first_map(path: Path) -> Any:
        maps = fits.getdata(path)
        return maps.reshape(-1, *maps.shape[-2:])[0]

    height, width = read_first_map(work_directory / "ks.fits").shape
    true_map = read_first_map(truth)
    top, left = (true_map.shape[0] - height) // 2, (true_map.shape[1] - width) // 2
    true_map = true_map[top : top + height, left : left + width]
    panels = {"truth": true_map - true_map.mean()} | {
        f"{method}, RMSE {row['rmse']:.4f}": read_first_map(work_directory / f"{method}.fits")
        for method, row in rows.items()
    }
    arcmin = rows["ks"]["pixel_arcmin"]
    figure, axes = plt.subplots(
        3, 3, figsize=(10, 9), sharex=True, sharey=True, layout="constrained"
    )
    for axis, (title, kappa) in zip(axes.flat, panels.items(), strict=True):
        extent = (0, width * arcmin, 0, height * arcmin)
        image = axis.imshow(kappa, origin="lower", extent=extent, cmap="magma")
        image.set_clim(*np.quantile(panels["truth"], [0.01, 0.998]))
        axis.set(title=title, xlabel="x (arcmin)", ylabel="y (arcmin)")
        axis.label_outer()
    figure.colorbar(image, ax=axes, label="κ", shrink=0.6)
    figure.savefig(plot_path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path(__file__).parents[1] / "build/bin")
    parser.add_argument("--data", type=Path, nargs=2, metavar=("SHEAR", "KAPPA"))
    parser.add_argument("--deepmass", type=Path, help="a DeepMass model for that shear file")
    parser.add_argument("--no-bounds", action="store_true", help="skip the calibrations")
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        shear, truth = args.data or (work_directory / "shear.fits", work_directory / "truth.fits")
        if not args.data:
            run_command(
                args.programs, "s3data simulate-kappa --size 192 --pixel-arcmin 0.4 -o", truth
            )
            run_command(args.programs, "s3data simulate-shear", truth, "-o", shear)
        deepmass = args.deepmass or work_directory / "deepmass.safetensors"
        if not args.deepmass:
            run_command(args.programs, "s3train deepmass --like", shear, "-o", deepmass)

        rows = {}
        for method in METHODS:
            files = [shear, "--truth", truth, "-o", work_directory / f"{method}.fits"]
            files += ["--model", deepmass] if method == "deepmass" else []
            row = run_command(
                args.programs, f"s3infer massmap --method {method} --no-bounds", *files
            )
            row["mapping_seconds"] = row.pop("seconds")
            if not args.no_bounds:
                row |= run_command(args.programs, f"s3infer massmap --method {method}", *files)
            rows[method] = row
        print_table(rows)
        if args.picture:
            plot_maps(work_directory, truth, rows, args.picture)


if __name__ == "__main__":
    main()
