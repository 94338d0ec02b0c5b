"""Baselines and their noise prior, on time-ordered noise with no sky."""

import json
import subprocess

import h5py
import healpy as hp
import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, cg
from scipy.spatial.transform import Rotation

from helpers import HAS_MPI, make_command, run_command, run_expecting_rejection, run_skymap
from simulated_gpu import TWO_RANKS, needs_simulated_gpu, run_on_gpu

NSIDE = 8
SAMPLE_COUNT = 60_000  # at 1 Hz
SPIN_SECONDS = 300
INPUT = f"tod.h5 --nside {NSIDE}"


def compute_spectrum(knee, alpha, sample_count):
    frequency = np.maximum(np.fft.rfftfreq(sample_count), 1 / sample_count)
    return 1 + (knee / frequency) ** alpha


def save_noise(knee, alpha, *, has_model=True, has_spin=True, shape=(1, SAMPLE_COUNT)):
    """Writes tod.h5 in litebird_sim's layout, and returns the pixels and the samples."""
    detector_count, sample_count = shape
    time = np.arange(sample_count)
    phase = 2 * np.pi * time / SPIN_SECONDS
    slow_angle = 2 * np.pi * time / sample_count
    angles = [slow_angle, 1.6 + 0.6 * np.sin(7 * slow_angle), phase, np.full(sample_count, 1.2)]
    if not has_spin:
        angles[2] = 3 * np.sin(phase)
    attitude = Rotation.from_euler("ZY", np.transpose(angles[:2])) * Rotation.from_euler(
        "ZY", np.transpose(angles[2:])
    )
    white = np.fft.rfft(np.random.default_rng(0).normal(size=shape))
    samples = np.fft.irfft(white * np.sqrt(compute_spectrum(knee, alpha, sample_count)))
    model = {"net_ukrts": 1e6, "fknee_mhz": 1e3 * knee, "alpha": alpha, "fmin_hz": 1e-6}
    detectors = [
        {"name": f"d{d}", "pol_angle_rad": d * np.pi / 3} | (model if has_model else {})
        for d in range(detector_count)
    ]
    timing = {"sampling_rate_hz": 1.0, "start_time": 0.0}
    with h5py.File("tod.h5", "w") as file:
        file.attrs["mpi_rank"] = 0
        file["tod"] = samples
        file["tod"].attrs.update(timing | {"units": "K_CMB", "detectors": json.dumps(detectors)})
        file["pointing_provider_rot_quaternion"] = attitude.as_quat()
        file["pointing_provider_rot_quaternion"].attrs.update(timing)
        for d in range(detector_count):
            file[f"rot_quaternion_{d:04}"] = [[0.0, 0, 0, 1]]
    return hp.vec2pix(NSIDE, *attitude.apply([0, 0, 1]).T), samples


def compute_optimal_variance(pixels, samples, spectrum):
    """The variance of the generalised least-squares map, given the exact noise covariance."""
    observed, indices = np.unique(pixels, return_inverse=True)

    def project(values):
        return np.bincount(indices, np.fft.irfft(np.fft.rfft(values) / spectrum))

    matrix = LinearOperator((len(observed),) * 2, lambda sky: project(sky[indices]))
    return np.var(cg(matrix, project(samples), rtol=1e-6)[0])


def measure_variance(*options):
    summary = run_command("s3infer skymap", INPUT, "--stokes I", *options, "-o map.fits")
    values = hp.read_map("map.fits", dtype=float)
    return summary, np.var(values[values != hp.UNSEEN])


@pytest.mark.parametrize(("knee", "alpha"), [(0.02, 1), (0.02, 2)])
@pytest.mark.parametrize("has_model", [True, False])
@pytest.mark.heavy
def test_default_approaches_generalised_least_squares(knee, alpha, has_model):
    pixels, samples = save_noise(knee, alpha, has_model=has_model)
    optimal = compute_optimal_variance(
        pixels, samples[0], compute_spectrum(knee, alpha, SAMPLE_COUNT)
    )
    summary, variance = measure_variance()
    assert variance < 1.1 * optimal
    assert summary["noise_spectrum"] == ("file" if has_model else "fitted")
    if not has_model:
        assert summary["noise_knee_hz"] == pytest.approx(knee, rel=0.25)
        assert summary["noise_alpha"] == pytest.approx(alpha, abs=0.25)
    without_prior = f"--method destripe --baseline-seconds {summary['baseline_seconds']}"
    assert measure_variance(without_prior)[1] > 1.1 * optimal


def test_destriping_with_baselines_matches_float64():
    pixels, samples = save_noise(0.02, 2, shape=(1, 20_000))
    baselines = np.arange(len(pixels)) // 70
    hits = np.zeros((baselines[-1] + 1, 12 * NSIDE**2))
    np.add.at(hits, (baselines, pixels), 1)
    counts = np.maximum(hits.sum(0), 1)
    binned = np.bincount(pixels, samples[0], len(counts)) / counts
    matrix = np.diag(hits.sum(1)) - hits / counts @ hits.T
    rhs = np.bincount(baselines, samples[0] - binned[pixels])
    expected = binned - np.linalg.lstsq(matrix, rhs, rcond=1e-10)[0] @ hits / counts
    actual = run_skymap(INPUT, "--stokes I --method destripe --baseline-seconds 70")
    assert np.ptp((actual - expected)[hits.any(0)]) < 5e-3


def test_white_noise_keeps_ring_offsets():
    save_noise(0, 1, has_model=False)
    assert "baseline_seconds" not in measure_variance()[0]


def test_scan_without_spin_gets_baselines_and_no_decoder():
    save_noise(0.02, 2, has_spin=False)
    summary, variance = measure_variance()
    assert "baseline_seconds" in summary
    assert not summary["decoder_fitted"]
    assert variance < measure_variance("--method destripe")[1]
    assert "no spin" in run_expecting_rejection("s3infer skymap", INPUT, "--method decoder -o x")


def test_baseline_shorter_than_a_sample_is_rejected():
    save_noise(0.02, 1, shape=(1, 1000))
    command = "s3infer skymap", INPUT, "--baseline-seconds 0.1 -o map.fits"
    assert "a sample lasts 1 seconds" in run_expecting_rejection(*command)


@pytest.fixture
def polarised_command():
    save_noise(0.02, 2, has_model=False, has_spin=False, shape=(3, 5000))
    command = "s3infer skymap tod.h5 --nside 2 -o"
    assert run_command(command, "expected.fits")["stokes"] == "IQU"
    return command


def assert_equal_to_expected():
    actual, expected = (hp.read_map(name, (0, 1, 2)) for name in ("map.fits", "expected.fits"))
    np.testing.assert_allclose(actual, expected, atol=1e-2)


@needs_simulated_gpu
def test_simulated_gpu_matches_the_cpu(polarised_command):
    run_on_gpu(polarised_command, "map.fits")
    assert_equal_to_expected()


@pytest.mark.skipif(not HAS_MPI, reason="built without MPI")
def test_two_ranks_match_one(polarised_command):
    command = make_command(polarised_command, "map.fits --threads 1 --quiet")
    subprocess.run([*TWO_RANKS, *command], check=True, timeout=300)
    assert_equal_to_expected()
