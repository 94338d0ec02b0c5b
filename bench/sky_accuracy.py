"""Measures the default map-maker's error power relative to the linear methods'."""

import argparse
import tempfile
from pathlib import Path

from astropy.io import fits
from scipy.ndimage import gaussian_filter

from sky_runs import Bench, Spectrum, compute_band_variance

TEMPLATE_RMS = 0.7  # relative to the rms of the true side lobes


def compute_power_ratio(
    numerator: Spectrum, denominator: Spectrum, min_ell: int = 1, max_ell: int = 100
) -> float:
    return compute_band_variance(numerator, min_ell, max_ell) / compute_band_variance(
        denominator, min_ell, max_ell
    )


def measure_accuracy(bench: Bench, sidelobes: Path, shift: float, seed_count: int) -> None:
    bench.simulate_rings("data", f"--phase-shift={shift} --offsets 1")
    bench.simulate_rings("clean", "--sidelobe-rms 0")
    bench.simulate_rings("sky", "--sidelobe-rms 0 --noise 0")
    for name in ("clean", "sky"):
        bench.run_command(f"s3infer skymap {name}.fits --method binned -o {name}-map.fits")

    def compute_error_spectrum(options: str, data: str = "data") -> Spectrum:
        return bench.compute_map_spectrum(f"{data}.fits {options}", minus="clean-map")

    bench.simulate_sidelobes("off", 0, TEMPLATE_RMS)
    fitted, decoded = (
        compute_error_spectrum("--method template --template off.fits"),
        compute_error_spectrum("--template off.fits"),
    )
    print(f"shifted template, ell 1-10: {compute_power_ratio(fitted, decoded, 1, 10):.0f}x")
    print(f"shifted template, ell 11-100: {compute_power_ratio(fitted, decoded, 11, 100):.0f}x")

    image = fits.getdata(sidelobes).astype(float)
    shapes = {
        "blurred": gaussian_filter(image, 3, mode="wrap"),
        "weak-ridged": (image + gaussian_filter(image, 8, mode="wrap")) / 2,
    }
    for name, distorted in shapes.items():
        fits.writeto(bench.work_directory / f"{name}.fits", distorted)
        bench.simulate_sidelobes("off", 0, TEMPLATE_RMS, f"--sidelobes {name}.fits")
        bench.simulate_sidelobes("aligned", shift, TEMPLATE_RMS, f"--sidelobes {name}.fits")
        aligned = compute_error_spectrum("--method template --template aligned.fits")
        ratio = compute_power_ratio(aligned, compute_error_spectrum("--template off.fits"))
        print(f"{name} template: {ratio:.1f}x")

    destriped = compute_error_spectrum("--method destripe")
    ratios = [
        compute_power_ratio(destriped, compute_error_spectrum(f"--seed {seed}"))
        for seed in range(seed_count)
    ]
    print(f"no template, {seed_count} seeds: {min(ratios):.1f}x to {max(ratios):.1f}x")
    noise = bench.compute_spectrum("clean-map.fits --minus sky-map.fits")
    ratio = compute_power_ratio(compute_error_spectrum("", "clean"), noise)
    print(f"added to clean data: {ratio:.2%} of the noise")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sidelobes", type=Path, help="an image of the true side lobes")
    parser.add_argument("--scan", default="--nside 64 --rings 2048", help="for simulate-rings")
    parser.add_argument("--spin-axes", type=Path, help="as for simulate-rings")
    parser.add_argument("--shift", type=float, default=5, help="template phase shift in degrees")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--programs", type=Path, default="build/bin")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        bench = Bench(
            options.programs,
            Path(work_directory),
            options.scan,
            options.sidelobes,
            options.spin_axes,
        )
        measure_accuracy(bench, options.sidelobes, options.shift, options.seeds)


if __name__ == "__main__":
    main()
