"""Synthetic time-ordered data, and float64 references for polarised maps."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
from astropy.io import fits
from scipy.spatial.transform import Rotation

from helpers import ROOT, run_command

PEER_DIRECTORY = ROOT / "tests/peers"
DAY = 86400.0


def read_iqu(path="map.fits", hdu=1):
    return np.array([fits.getdata(path, hdu).field(k) for k in range(3)], float)


def map_iqu(*arguments, method="binned"):
    run_command("s3infer skymap", *arguments, f"--method {method} --stokes IQU -o map.fits")
    return read_iqu()


def bin_iqu(pixel, psi, signal, weight, nside, efficiency=1.0):
    """Returns I, Q and U, which are NaN where the reciprocal condition number is below 0.02."""
    rows = np.c_[np.ones(len(psi)), efficiency * np.cos(2 * psi), efficiency * np.sin(2 * psi)]
    weighted = rows * np.broadcast_to(weight, len(psi))[:, None]
    matrices, sums = np.zeros((12 * nside**2, 3, 3)), np.zeros((12 * nside**2, 3))
    np.add.at(matrices, pixel, weighted[:, :, None] * rows[:, None, :])
    np.add.at(sums, pixel, weighted * np.asarray(signal, float)[:, None])
    eigenvalues = np.linalg.eigvalsh(matrices)
    is_solved = eigenvalues[:, 0] > 0.02 * eigenvalues[:, 2]
    maps = np.full((3, len(sums)), np.nan)
    maps[:, is_solved] = np.linalg.solve(matrices[is_solved], sums[is_solved, :, None])[..., 0].T
    return maps


def assert_maps_match(actual, expected, tolerance=1e-5):
    """Compares where `expected` is finite, relative to the rms of each of its maps."""
    is_solved = np.isfinite(expected[0])
    assert is_solved.sum() >= 5
    for actual_map, expected_map in zip(actual[:, is_solved], expected[:, is_solved], strict=True):
        np.testing.assert_allclose(actual_map, expected_map, 0, tolerance * expected_map.std())


def copy_peer_sample(name):
    """Returns the sorted paths of a copy of the sample's files, in the directory tod."""
    return sorted(Path(shutil.copytree(PEER_DIRECTORY / name / "tod", "tod")).glob("*.h5"))


def compute_angles(attitude):
    """Returns the colatitude, the longitude, and the x axis's angle from South towards East."""
    theta, phi = hp.vec2ang(attitude.apply([0, 0, 1]))
    south = np.c_[np.cos(theta) * np.cos(phi), np.cos(theta) * np.sin(phi), -np.sin(theta)]
    east = np.c_[-np.sin(phi), np.cos(phi), 0 * phi]
    orientation = attitude.apply([1, 0, 0])
    return theta, phi, np.arctan2((orientation * east).sum(1), (orientation * south).sum(1))


@dataclass
class Satellite:
    """A precessing scan in equatorial coordinates, whose observations are spread over a year."""

    observation_count: int = 12
    sample_count: int = 5000
    sample_rate: float = 2.0
    spin_seconds: float = 97.3

    def compute_times(self):
        starts = 365.25 * DAY * np.arange(self.observation_count) / self.observation_count
        return 1.7e9 + starts[:, None] + np.arange(self.sample_count) / self.sample_rate

    def compute_attitude(self, time):
        seconds = time - 1.7e9 + 12.3  # so that no sample lies on a pixel boundary
        turns = [seconds / (365.25 * DAY), seconds / 2500, seconds / self.spin_seconds]
        orbit, precession, spin = (Rotation.from_euler("z", 2 * np.pi * t[:, None]) for t in turns)
        tilts = [Rotation.from_euler("y", angle, degrees=True) for angle in (90, 45, 50)]
        ecliptic = orbit * tilts[0] * precession * tilts[1] * spin * tilts[2]
        return Rotation.from_euler("x", 23.4392911, degrees=True) * ecliptic

    def compute_velocity(self, time):
        angle = 2 * np.pi * (time - 1.7e9) / (365.25 * DAY)
        ecliptic = 30 * np.c_[-np.sin(angle), np.cos(angle), 0 * angle]
        return Rotation.from_euler("x", 23.4392911, degrees=True).apply(ecliptic)

    def save_volume(self, compute_signal, directory="tod"):
        """Writes one detector at the boresight in TOAST's layout, with no noise model."""
        Path(directory).mkdir()
        for k, time in enumerate(self.compute_times()):
            with h5py.File(f"{directory}/{k}.h5", "w") as file:
                file.attrs["toast_format_version"] = 2
                file.attrs["observation_detectors"] = json.dumps(["a"])
                file["instrument/focalplane"] = np.array(
                    [("a", [0, 0, 0, 1])], [("name", "S8"), ("quat", "f8", 4)]
                )
                file["shared/times"] = time
                file["shared/boresight_radec"] = self.compute_attitude(time).as_quat()
                file["shared/velocity"] = self.compute_velocity(time)
                file["detdata/signal"] = compute_signal(time)[None]
                file["detdata/signal"].attrs["units"] = "K"
        return Path(directory)
