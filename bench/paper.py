"""Reruns the experiments of the SRoll3 paper (Figs. 5, 7, 8 and 9) on a small simulated scan.

It plots the power spectrum of each method's residual map, and prints its variance.
"""

import argparse
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from sky_runs import Bench, Spectrum, compute_band_variance

Spectra = dict[str, Spectrum]

LMAX = 95
MAP_CONSTRAINT = "--map-weight 0.01 --reference-map zero"


def compare_methods(bench: Bench, data: str, methods: dict[str, str]) -> Spectra:
    """With no sky and no noise, the map itself is the error."""
    return {
        name: bench.compute_map_spectrum(f"{data} {options}") for name, options in methods.items()
    }


def run_single_detector(bench: Bench) -> dict[str, Spectra]:
    bench.simulate_sidelobes("data", 0)
    bench.simulate_sidelobes("shifted", 20)
    methods = {"CD": "--method destripe", "TFIT": "--method template --template shifted.fits"}
    for arch in ("1d", "2d"):
        name = f"CNN{arch.upper()}"
        methods[name] = f"--arch {arch}"
        methods[f"{name}-Wmap"] = f"--arch {arch} {MAP_CONSTRAINT}"
        methods[f"{name}-TL"] = bench.train_decoder(arch, f"shifted.fits --arch {arch}")
    full: Spectra = {}
    halves: Spectra = {}
    for name, options in methods.items():
        full |= compare_methods(bench, "data.fits --split half-mission", {name: options})
        halves[name] = bench.compute_spectrum("map.fits --hdu DIFF1_2")
    return {
        "Fig. 5: full mission": full,
        "Fig. 5: half-mission difference": halves,
        "Fig. 7: one ring in ten": compare_methods(bench, "data.fits --ring-step 10", methods),
    }


def run_phase_shifts(bench: Bench) -> Spectra:
    bench.simulate_sidelobes("template", 0)
    bench.simulate_sidelobes("data", 5)
    methods = {
        "CD": "--method destripe",
        "TFIT": "--method template --template template.fits",
        "CNN1D-TL": bench.train_decoder("1d", "template.fits --arch 1d"),
        "CNN2D-TL": bench.train_decoder("2d", "template.fits"),
        "CNN2D-TL 6-20°": bench.train_decoder("far", "template.fits --phase-shifts 6:20:2"),
        "CNN2D-TL 0-20°": bench.train_decoder("near", "template.fits --phase-shifts 0:20:2"),
        "--template": "--template template.fits",
    }
    return compare_methods(bench, "data.fits", methods)


def run_detector_difference(bench: Bench) -> Spectra:
    """Two detectors with a sky and noise; a third, with no side lobes, is the reference."""
    bench.simulate_rings("pair", "--detectors 2 --noise 0.3")
    bench.simulate_rings("reference", "--sidelobe-rms 0 --noise 0.3 --seed 1")
    bench.simulate_sidelobes("template", 0)
    augment = "pair.fits pair-2.fits --augment-against reference.fits --threshold 0.1 --arch 2d"
    methods = {
        "CD": "--method destripe",
        "TFIT": "--method template --template template.fits",
        "CNN2D-DA": bench.train_decoder("augmented", f"{augment} --depth 4"),
        "--template": "--template template.fits",
    }
    spectra = {}
    for name, options in methods.items():
        bench.run_command(f"s3infer skymap pair.fits {options} -o first.fits")
        bench.run_command(f"s3infer skymap pair-2.fits {options} -o second.fits")
        spectra[name] = bench.compute_spectrum("first.fits --minus second.fits")
    return spectra


def report_results(figures: dict[str, Spectra], plot_path: Path) -> None:
    ell = np.arange(LMAX + 1)
    names = list(dict.fromkeys(name for spectra in figures.values() for name in spectra))
    figure, panels = plt.subplots(2, 3, figsize=(14, 8), layout="constrained")
    lines = {}
    for panel, (title, spectra) in zip(panels.flat, figures.items(), strict=False):
        for name, power in spectra.items():
            index = names.index(name)
            style = "-" if index < 10 else "--"
            (lines[name],) = panel.loglog(ell[1:], power[1:], style, color=f"C{index % 10}")
        panel.set(title=title, xlabel=r"$\ell$", ylabel=r"$C_\ell$")
    panels.flat[-1].axis("off")
    panels.flat[-1].legend(lines.values(), lines.keys(), loc="center")
    figure.savefig(plot_path, dpi=80)

    print("| Method |", " | ".join(figures), "|\n" + "|---" * (len(figures) + 1) + "|")
    for name in names:
        sums = (
            f"{compute_band_variance(s[name], 1, LMAX):.2g}" if name in s else ""
            for s in figures.values()
        )
        print(f"| {name} |", " | ".join(sums), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default="build/bin")
    parser.add_argument("--sidelobes", type=Path, help="an image; the toy model by default")
    parser.add_argument("--picture", type=Path, default="paper.png")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        bench = Bench(
            options.programs, Path(work_directory), "--nside 32 --rings 2048", options.sidelobes
        )
        figures = run_single_detector(bench)
        figures["Fig. 8: a 5° shift"] = run_phase_shifts(bench)
        figures["Fig. 9: detector difference"] = run_detector_difference(bench)
    report_results(figures, options.picture)


if __name__ == "__main__":
    main()
