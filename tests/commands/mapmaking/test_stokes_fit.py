"""The fit of I, Q and U to polarised ring files, against float64 NumPy."""

import subprocess

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from scipy import sparse

from helpers import (
    HAS_MPI,
    make_command,
    read_table,
    run_command,
    run_expecting_rejection,
    save_map,
    save_table,
)
from simulated_gpu import TWO_RANKS, needs_simulated_gpu, run_on_gpu

PIXEL_COUNT = 3072
UNSOLVABLE_COUNT = 100
SKY = np.random.default_rng(0).normal(size=(3, PIXEL_COUNT)) * [[1e4], [1e3], [1e3]]


def get_stokes_weights(table):
    angle = 2 * np.array(table["PSI"], float)
    return np.array([np.ones(len(table)), np.cos(angle), np.sin(angle)])


def add_polarised_sky(table, seed=0):
    """Adds random angles and SKY. All angles are equal in the first pixels."""
    angles = np.random.default_rng(seed).uniform(0, np.pi, len(table))
    table["PSI"] = np.where(table["PIXEL"] < UNSOLVABLE_COUNT, 0.3, angles)
    # The map-maker stores its Stokes weights in float32.
    weights = get_stokes_weights(table).astype(np.float32)
    table["SIGNAL"] = table["SIGNAL"] + np.sum(weights * SKY[:, table["PIXEL"]], 0)
    return table


def compute_reference(table, fit_offsets=False):
    """Returns I, Q, U, the covariances and the reciprocal condition numbers."""
    ring, pixel = (np.array(table[name], int) for name in ("RING", "PIXEL"))
    weight, signal = (np.array(table[name], float) for name in ("WEIGHT", "SIGNAL"))
    rows = get_stokes_weights(table).astype(np.float32).astype(float)
    normal = np.zeros((PIXEL_COUNT, 3, 3))
    np.add.at(normal, pixel, np.einsum("n,an,bn->nab", weight, rows, rows))
    eigenvalues = np.linalg.eigvalsh(normal)
    condition = eigenvalues[:, 0] / np.maximum(eigenvalues[:, 2], 1e-300)
    is_solvable = condition >= 1e-3
    covariance = np.zeros_like(normal)
    covariance[is_solvable] = np.linalg.inv(normal[is_solvable])
    weight = weight * is_solvable[pixel]
    indices = np.arange(len(table))
    pointing = sparse.csr_matrix(
        (rows.ravel(), (np.tile(indices, 3), (3 * pixel + np.arange(3)[:, None]).ravel())),
        shape=(len(table), 3 * PIXEL_COUNT),
    )
    blocks = sparse.bsr_matrix((covariance, np.arange(PIXEL_COUNT), np.arange(PIXEL_COUNT + 1)))
    binning = blocks @ pointing.T @ sparse.diags(weight)
    if fit_offsets:
        offsets = sparse.csr_matrix((np.ones(len(table)), (indices, ring)))
        projection = offsets.T @ sparse.diags(weight)
        matrix = projection @ offsets - (projection @ pointing) @ (binning @ offsets)
        rhs = projection @ (signal - pointing @ (binning @ signal))
        signal = signal - offsets @ np.linalg.lstsq(matrix.toarray(), rhs, rcond=1e-10)[0]
    stokes = (binning @ signal).reshape(-1, 3).T
    return np.where(is_solvable, stokes, np.nan), covariance, condition


def read_stokes(path="map.fits", hdu=1):
    stokes = np.array(hp.read_map(path, (0, 1, 2), hdu=hdu, dtype=float))
    return np.where(stokes[1] == hp.UNSEEN, np.nan, stokes)


def run_stokes_map(*arguments):
    summary = run_command("s3infer skymap", *arguments, "-o map.fits")
    return summary, read_stokes()


def assert_equal_stokes(actual, expected, tolerance):
    """The monopole of I is free."""
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    error = actual - expected
    error[0] -= np.nanmean(error[0])
    assert np.nanmax(np.abs(error)) < tolerance


@pytest.fixture
def table(samples):
    return add_polarised_sky(read_table(samples / "rings.fits"))


def test_binned_map_and_covariance_match_float64(table):
    summary, actual = run_stokes_map(save_table(table, "r.fits"), "--method binned")
    expected, covariance, condition = compute_reference(table)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert summary["stokes"] == "IQU"
    assert summary["unsolvable_pixels"] == np.isnan(expected[0]).sum() >= UNSOLVABLE_COUNT
    columns = {name: fits.getdata("map.fits")[name].ravel() for name in ("I", "HITS", "RCOND")}
    np.testing.assert_array_equal(columns["HITS"], np.bincount(table["PIXEL"]))
    np.testing.assert_allclose(columns["RCOND"], condition, atol=1e-6)
    means = np.bincount(table["PIXEL"], table["WEIGHT"] * table["SIGNAL"]) / np.bincount(
        table["PIXEL"], table["WEIGHT"]
    )
    np.testing.assert_allclose(columns["I"][:UNSOLVABLE_COUNT], means[:UNSOLVABLE_COUNT], atol=1e-3)
    is_solvable = ~np.isnan(expected[0])
    for a, b in zip(*np.triu_indices(3), strict=True):
        column = fits.getdata("map.fits")[f"COV_{'IQU'[a]}{'IQU'[b]}"].ravel()
        np.testing.assert_allclose(
            column[is_solvable], covariance[is_solvable, a, b], rtol=1e-4, atol=1e-5
        )


def test_destriped_map_matches_float64_and_ignores_unsolvable_pixels(table):
    table["SIGNAL"] += (table["PIXEL"] < UNSOLVABLE_COUNT) * 100 * np.cos(table["RING"])
    _, actual = run_stokes_map(save_table(table, "r.fits"), "--method destripe")
    assert_equal_stokes(actual, compute_reference(table, True)[0], 1e-3)


@pytest.mark.parametrize("method", ["binned", "destripe"])
def test_split_matches_float64_map_of_its_rings(table, method):
    run_stokes_map(save_table(table, "r.fits"), "--split odd-even --method", method)
    expected = compute_reference(table[table["RING"] % 2 == 1], method == "destripe")[0]
    assert_equal_stokes(read_stokes(hdu="SPLIT1"), expected, 1e-2)


def test_default_is_intensity_if_most_pixels_are_unsolvable(table):
    table["PSI"] = 0.3
    rings = save_table(table, "r.fits")
    assert run_command("s3infer skymap", rings, "--method binned -o map.fits")["stokes"] == "I"
    message = run_expecting_rejection("s3infer skymap", rings, "--stokes IQU -o other.fits")
    assert "enough polarisation angles" in message


def test_gains_and_sky_template_are_recovered(samples):
    dust = np.random.default_rng(1).normal(size=PIXEL_COUNT)
    for detector, (gain, leakage) in enumerate([(1, 0), (1.05, 3), (0.98, -2)]):
        table = add_polarised_sky(read_table(samples / "clean.fits"), detector)
        table["SIGNAL"] = gain * table["SIGNAL"] + leakage * dust[table["PIXEL"]]
        save_table(table, f"{detector}.fits")
    command = "0.fits 1.fits 2.fits --method destripe"
    summary, fitted = run_stokes_map(command, "--sky-template", save_map(dust, "dust.fits"))
    assert [summary[f"gain_{d}"] for d in (2, 3)] == pytest.approx([1.05, 0.98], abs=1e-5)
    amplitudes = [summary[f"sky_template_1_amplitude_{d}"] for d in (1, 2, 3)]
    assert amplitudes == pytest.approx([0, 3, -2], abs=0.05)
    unfitted = run_stokes_map(command)[1]
    assert np.nanstd((fitted - SKY)[1:]) < 0.8 * np.nanstd((unfitted - SKY)[1:])


def test_glitches_are_dropped_from_polarised_data(samples):
    table = add_polarised_sky(read_table(samples / "clean.fits"))
    hit_counts = np.bincount(table["PIXEL"])[table["PIXEL"]]
    candidates = np.flatnonzero((hit_counts >= 7) & (table["PIXEL"] >= UNSOLVABLE_COUNT))
    rows = np.random.default_rng(0).choice(candidates, 6, replace=False)
    clean_table = table[~np.isin(np.arange(len(table)), rows)]
    summary, expected = run_stokes_map(save_table(clean_table, "without.fits"))
    assert summary["glitches_dropped"] == 0
    table["SIGNAL"][rows] += [60, -60, 300, -1e3, 1e4, 1e9]
    summary, actual = run_stokes_map(save_table(table, "r.fits"))
    assert summary["glitches_dropped"] == len(rows)
    assert_equal_stokes(actual, expected, 0.01)


@pytest.mark.heavy
def test_subpixel_structure_is_fitted_in_polarised_data():
    run_command(
        "s3data simulate-rings --nside 16 --rings 301 --polarised --detectors 4 --sky-nside 128",
        "--dipole 300 --noise 0.1 --sidelobe-rms 0 -o r.fits",
    )
    files = "r.fits r-2.fits r-3.fits r-4.fits --fixed-gains"
    ideal = run_stokes_map("r.fits r-2.fits r-3.fits r-4.fits --method binned")[1]
    summary, actual = run_stokes_map(files)
    assert summary["subpixel_amplitude"] == pytest.approx(1, abs=0.2)
    destriped = run_stokes_map(files, "--method destripe")[1]
    assert np.nanvar(actual - ideal, 1).sum() < 0.5 * np.nanvar(destriped - ideal, 1).sum()


@pytest.mark.parametrize("interpolation", ["constant", "linear"])
@pytest.mark.heavy
def test_decoder_removes_side_lobes_from_polarised_data(samples, table, interpolation):
    ideal = compute_reference(add_polarised_sky(read_table(samples / "clean.fits")))[0]
    rings = save_table(table, "r.fits")
    destriped = run_stokes_map(rings, "--method destripe")[1]
    decoded = run_stokes_map(rings, "--epochs 400 --interpolation", interpolation)[1]
    assert all(np.nanvar(decoded - ideal, 1) < 0.8 * np.nanvar(destriped - ideal, 1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--map-weight 1 --reference-map zero", "intensity maps only"),
        ("--baseline-seconds 1", "needs time-ordered data"),
        ("--sky-template dust.fits", "needs several detectors"),
    ],
)
def test_unsupported_options_are_rejected(table, options, cause):
    save_map(SKY[0], "dust.fits")
    rings = save_table(table, "r.fits")
    assert cause in run_expecting_rejection("s3infer skymap", rings, options, "-o map.fits")


def test_stokes_iqu_without_angles_is_rejected(samples):
    command = "s3infer skymap", samples / "rings.fits", "--stokes IQU -o map.fits"
    assert "no polarisation angles" in run_expecting_rejection(*command)


@pytest.fixture
def small_command():
    run_command(
        "s3data simulate-rings --nside 4 --rings 48 --polarised --detectors 3 --gain-error 0.03",
        "--offsets 1 -o r.fits",
    )
    options = "--method auto --epochs 6 --depth 2 --channels 4 --split odd-even -o"
    command = "s3infer skymap r.fits r-2.fits r-3.fits", options
    run_command(*command, "expected.fits")
    return command


def assert_equal_to_expected():
    for hdu in (1, "SPLIT1"):
        assert_equal_stokes(read_stokes(hdu=hdu), read_stokes("expected.fits", hdu), 1e-2)


@needs_simulated_gpu
def test_simulated_gpu_matches_the_cpu(small_command):
    run_on_gpu(*small_command, "map.fits")
    assert_equal_to_expected()


@pytest.mark.skipif(not HAS_MPI, reason="built without MPI")
def test_two_ranks_match_one(small_command):
    command = make_command(*small_command, "map.fits --threads 1 --quiet")
    subprocess.run([*TWO_RANKS, *command], check=True, timeout=300)
    assert_equal_to_expected()
