"""Runs the map-making commands in a temporary directory, for the accuracy scripts."""

import subprocess
from pathlib import Path

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

Spectrum = NDArray[np.float64]


def compute_band_variance(power: Spectrum, min_ell: int, max_ell: int) -> float:
    """Returns the map's variance in the multipoles from `min_ell` to `max_ell`."""
    ell = np.arange(len(power))
    return float(((2 * ell + 1) * power)[min_ell : max_ell + 1].sum() / (4 * np.pi))


class Bench:
    def __init__(
        self,
        bin_directory: Path,
        work_directory: Path,
        scan_options: str,
        sidelobes: Path | None,
        spin_axes: Path | None = None,
    ) -> None:
        self.bin_directory, self.work_directory = bin_directory.resolve(), work_directory
        self.scan_command = f"s3data simulate-rings {scan_options}"
        if spin_axes:
            (work_directory / "axes.txt").symlink_to(spin_axes.resolve())
            self.scan_command += " --spin-axes axes.txt"
        self.sidelobe_options = ""
        if sidelobes:
            (work_directory / "lobes.fits").symlink_to(sidelobes.resolve())
            self.sidelobe_options = "--sidelobes lobes.fits"
        zero_map = fits.BinTableHDU.from_columns([fits.Column("T", "D", array=np.zeros(12))])
        zero_map.header["ORDERING"] = "RING"
        zero_map.writeto(work_directory / "dark.fits")

    def run_command(self, command: str) -> None:
        program, *tokens = command.split()
        arguments = [str(self.bin_directory / program), *tokens, "--overwrite", "--quiet"]
        subprocess.run(arguments, cwd=self.work_directory, stdout=subprocess.DEVNULL, check=True)

    def simulate_rings(self, name: str, options: str, sidelobe_options: str | None = None) -> None:
        if sidelobe_options is None:
            sidelobe_options = self.sidelobe_options
        self.run_command(f"{self.scan_command} {sidelobe_options} {options} -o {name}.fits")

    def simulate_sidelobes(
        self, name: str, shift: float, rms: float = 1, sidelobe_options: str | None = None
    ) -> None:
        options = f"--sky dark.fits --noise 0 --phase-shift={shift} --sidelobe-rms {rms}"
        self.simulate_rings(name, options, sidelobe_options)

    def train_decoder(self, name: str, options: str) -> str:
        self.run_command(f"s3train decoder {options} --loss direct -o {name}.safetensors")
        return f"--model {name}.safetensors"

    def compute_spectrum(self, options: str) -> Spectrum:
        self.run_command(f"s3data spectrum {options} --remove-mean -o cl.txt")
        return np.loadtxt(self.work_directory / "cl.txt")[:, 2]

    def compute_map_spectrum(self, options: str, minus: str | None = None) -> Spectrum:
        self.run_command(f"s3infer skymap {options} -o map.fits")
        return self.compute_spectrum("map.fits" + (f" --minus {minus}.fits" if minus else ""))
