"""Compares the default map-maker's error power with destriping's, over seeded realistic scans."""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import healpy as hp
import numpy as np
from numpy.typing import NDArray

from sky_runs import Bench, compute_band_variance

Map = NDArray[np.float64]
BANDS = ((1, 10), (11, 100))
SUBPIXEL_LEVELS = (0.0, 3.5, 1.0, 10.0, 0.0, 3.5, 30.0)
MAX_RATIO, MAX_SUBPIXEL_RATIO = 1.1, 0.6


@dataclass
class Case:
    seed: int
    subpixel_rms: float  # in units of one hit's noise
    has_sidelobes: bool
    knee: float
    alpha: float
    spins_per_ring: int
    jump_count: int
    is_masked: bool
    is_galactic: bool  # a bright plane in Galactic coordinates, or a Gaussian sky in ecliptic ones

    @staticmethod
    def sample_case(seed: int) -> "Case":
        rng = np.random.default_rng(seed)
        return Case(
            seed,
            subpixel_rms=SUBPIXEL_LEVELS[seed % len(SUBPIXEL_LEVELS)],
            has_sidelobes=seed % 3 > 0,
            knee=float(rng.choice([0, 0, 0.3, 1, 3, 10])),
            alpha=float(rng.choice([1, 1.5, 2, 2.5])),
            spins_per_ring=int(rng.integers(1, 5)),
            jump_count=int(rng.choice([0, 0, 5])),
            is_masked=bool(rng.random() < 0.3),
            is_galactic=bool(rng.random() < 0.5),
        )

    def __str__(self) -> str:
        drift = f"{self.knee:4g} {self.alpha:5g}" if self.knee else f"{'':10}"
        return (
            f"{self.seed:4} {self.subpixel_rms:9g} {'yes' * self.has_sidelobes:>5} {drift} "
            f"{self.spins_per_ring:5} {self.jump_count:5} {'yes' * self.is_masked:>4} "
            f"{'G' if self.is_galactic else 'E':>5}"
        )


def make_sky(case: Case, nside: int) -> Map:
    """Returns a sky at 8 * nside, convolved with a beam of 2.5 pixels."""
    fine_nside, lmax = 8 * nside, 4 * nside
    rng = np.random.default_rng(case.seed)
    ell = hp.Alm.getlm(lmax)[0]
    beam = hp.gauss_beam(2.5 * hp.nside2resol(nside), lmax)
    alm = rng.normal(size=(len(ell), 2)) @ [1, 1j] * (ell > 1) * beam[ell] / (ell + 1) ** 1.2
    sky = hp.alm2map(alm, fine_nside)
    if case.is_galactic:
        height = hp.pix2vec(fine_nside, np.arange(len(sky)))[2]
        sky = np.exp(0.7 * sky / sky.std()) / (0.01 + height**2)
    pixel_means = hp.ud_grade(hp.ud_grade(sky, nside), fine_nside)
    if case.subpixel_rms == 0:
        return np.asarray(30 * pixel_means / pixel_means.std())
    return np.asarray(case.subpixel_rms * sky / np.std(sky - pixel_means))


def measure_ratios(bench: Bench, case: Case, nside: int) -> list[float]:
    """Returns the ratio of the default method's error power to destriping's, in each band."""
    frame = "G" if case.is_galactic else "E"
    sky = make_sky(case, nside)
    hp.write_map(bench.work_directory / "sky.fits", sky, coord=frame, dtype=float, overwrite=True)
    scan = f"--sky sky.fits --seed {case.seed} --spins-per-ring {case.spins_per_ring}"
    scan += f" --sky-nside {8 * nside}" if case.subpixel_rms else ""
    drift = f"--knee {case.knee} --alpha {case.alpha}" if case.knee else "--offsets 1"
    bench.simulate_rings("clean", f"{scan} --sidelobe-rms 0")
    bench.simulate_rings(
        "data", f"{scan} {drift} --jumps {case.jump_count} --sidelobe-rms {case.has_sidelobes:d}"
    )
    bench.run_command("s3infer skymap clean.fits --method binned -o ideal.fits")
    options = "data.fits"
    if case.is_masked:
        mask = abs(hp.pix2vec(nside, np.arange(12 * nside**2))[2]) > 0.2
        hp.write_map(bench.work_directory / "mask.fits", mask, dtype=float, overwrite=True)
        options += " --mask mask.fits"
    default = bench.compute_map_spectrum(options, minus="ideal")
    destriped = bench.compute_map_spectrum(f"{options} --method destripe", minus="ideal")
    return [
        compute_band_variance(default, *band) / compute_band_variance(destriped, *band)
        for band in BANDS
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=42, help="number of scans")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nside", type=int, default=32)
    parser.add_argument("--rings", type=int, default=1024)
    parser.add_argument("--sidelobes", type=Path, help="an image; the toy model by default")
    parser.add_argument("--spin-axes", type=Path, help="as for simulate-rings")
    parser.add_argument("--programs", type=Path, default="build/bin")
    options = parser.parse_args()
    scan = f"--nside {options.nside} --rings {options.rings}"
    ratios, subpixel_ratios = [], []
    print("seed sub-pixel lobes knee alpha spins jumps mask frame  ell 1-10  11-100")
    with tempfile.TemporaryDirectory() as directory:
        bench = Bench(options.programs, Path(directory), scan, options.sidelobes, options.spin_axes)
        for seed in range(options.first_seed, options.first_seed + options.count):
            case = Case.sample_case(seed)
            low, high = measure_ratios(bench, case, options.nside)
            print(f"{case} {low:9.3f} {high:7.3f}", flush=True)
            ratios += [low, high]
            if case.has_sidelobes and 3 <= case.subpixel_rms <= 4:
                subpixel_ratios += [low, high]
    worst, worst_subpixel = max(ratios), max(subpixel_ratios, default=0)
    print(f"median {np.median(ratios):.2f}, worst {worst:.2f} (target {MAX_RATIO})")
    print(f"worst with side lobes at 3.5: {worst_subpixel:.2f} (target {MAX_SUBPIXEL_RATIO})")
    sys.exit(worst > MAX_RATIO or worst_subpixel > MAX_SUBPIXEL_RATIO)


if __name__ == "__main__":
    main()
