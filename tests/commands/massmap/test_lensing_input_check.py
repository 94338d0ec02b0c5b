"""Extreme values, duplicate rows, and wrong units, signs and priors are detected."""

import numpy as np
import pytest
from astropy.table import vstack

from catalogue_helpers import bin_catalogue, bin_expecting_rejection, make_field
from helpers import (
    compute_shear,
    read_image,
    run_command,
    run_expecting_rejection,
    run_process,
    save_images,
    save_table,
)
from lensing import evaluate_power_law

BIN_OPTIONS = "--pixel-arcmin 1"
KAISER_SQUIRES = "s3infer massmap --method ks --no-bounds -o k.fits"


def make_cluster(seed=0):
    return make_field(seed, einstein_arcmin=0.45)


def make_shear_images(seed=0, noise=0.04, peak=0.4):
    y, x = np.indices((56, 64))
    gamma = compute_shear(peak / (1 + ((x - 30) ** 2 + (y - 25) ** 2) / 6))
    n1, n2 = noise * np.random.default_rng(seed).normal(size=(2, *gamma.shape))
    return {"G1": gamma.real + n1, "G2": gamma.imag + n2, "SIGMA": np.full(gamma.shape, noise)}


def save_scaled_spectrum(factor):
    ell = np.geomspace(50, 5e4, 30)
    np.savetxt("cl.txt", np.c_[ell, factor * evaluate_power_law(ell)])
    return "--spectrum cl.txt"


@pytest.mark.parametrize("count", [4000, 60000])
@pytest.mark.parametrize("duplication", ["twice, shuffled", "an overlap", "measured again"])
def test_duplicate_galaxies_are_rejected(duplication, count):
    rng = np.random.default_rng(1)
    table = make_field(count=count, size_arcmin=np.sqrt(count / 30))
    copies = (
        table[table["dec"] > np.quantile(table["dec"], 0.97)]
        if duplication == "an overlap"
        else table
    )
    table = vstack([table, copies])
    if duplication == "measured again":
        for name, scatter in {
            "ra": 0.05 / 3600,
            "dec": 0.05 / 3600,
            "e1": 0.03,
            "e2": 0.03,
        }.items():
            table[name] += scatter * rng.normal(size=len(table))
    assert "repeat another galaxy" in bin_expecting_rejection(table[rng.permutation(len(table))])


@pytest.mark.parametrize(("rows", "weight"), [([700], 1e7), ([0], 500), ([30, 31, 2000], 9999)])
def test_extreme_weight_is_rejected_with_its_row(rows, weight):
    table = make_cluster()
    table["weight"][rows] = weight
    assert f"row {rows[0] + 1} has the weight {weight:g}" in bin_expecting_rejection(table)


def test_extreme_response_is_rejected_with_its_row():
    table = make_cluster()
    table["R"] = np.where(np.arange(len(table)) == 41, -99, 0.7)
    assert "row 42 has the response -99" in bin_expecting_rejection(table, "--response R")


def test_extreme_ellipticities_are_dropped_and_counted():
    table, grid = make_cluster(), "--pixel-arcmin 1 --center 40,0 --size 12"
    expected, _ = bin_catalogue(table[3:], grid)
    expected_sigma = read_image("shear.fits", "SIGMA")
    table["e1"][:3] = 8, -5, 3.5
    shear, summary = bin_catalogue(table, grid)
    np.testing.assert_allclose(shear, expected, atol=1e-7)
    np.testing.assert_allclose(read_image("shear.fits", "SIGMA"), expected_sigma, rtol=1e-6)
    assert (summary["outliers_dropped"], summary["galaxies_outside"]) == (3, 0)


@pytest.mark.parametrize(
    ("name", "region", "value", "cause"),
    [
        ("SIGMA", np.s_[9, 7], 1e-7, "SIGMA is 1e-07 at pixel x = 7, y = 9"),
        ("SIGMA", np.s_[9, 7], 2e-3, "SIGMA is 0.002"),
        ("SIGMA", np.s_[:6, :6], 1e-6, "SIGMA is 1e-06"),
        ("G1", np.s_[9, 7], 7, "shear (7, "),
        ("G2", np.s_[:, 5], -1, ", -1) at pixel x = 5, y = 0"),
        ("G1", np.s_[:8, :8], 5, "shear (5, "),
    ],
)
def test_extreme_pixel_is_rejected(name, region, value, cause):
    images = make_shear_images()
    images[name][region] = value
    assert cause in run_expecting_rejection(KAISER_SQUIRES, save_images("s.fits", 1, **images))


@pytest.mark.parametrize(("region", "value"), [(np.s_[9, 7], 1e10), (np.s_[:20], 99)])
def test_huge_sigma_masks_its_pixels(region, value):
    images = make_shear_images()
    images["SIGMA"][region] = 0
    run_command(KAISER_SQUIRES, save_images("s.fits", 1, **images))
    expected = read_image("k.fits", "SNR")
    images["SIGMA"][region] = value
    summary = run_command(KAISER_SQUIRES, save_images("s.fits", 1, **images))
    np.testing.assert_array_equal(read_image("k.fits", "SNR"), expected)
    assert summary["extreme_pixels_masked"] == images["SIGMA"][region].size


@pytest.mark.parametrize(
    ("ra_offset", "ra_scale", "options"),
    [(0, 1, ""), (0, 3, ""), (-40, 1, ""), (0, 1, "--center 2.667,0 --size 40")],
)
def test_sparse_catalogue_with_ra_in_hours_is_rejected(ra_offset, ra_scale, options):
    table = make_field(count=1500, size_arcmin=40)
    table["ra"] = (40 + ra_scale * (table["ra"] - 40) + ra_offset) % 360 / 15
    assert "--angle-units hourangle" in bin_expecting_rejection(table, options)


def test_offsets_in_arcminutes_are_rejected():
    table = make_cluster()
    table["ra"], table["dec"] = 60 * (table["ra"] - 40), 60 * table["dec"]
    assert "--angle-units arcmin" in bin_expecting_rejection(table)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("applied_flags", ["", "--flip-e1", "--flip-e2", "--flip-e1 --flip-e2"])
@pytest.mark.heavy
def test_suggested_flips_give_correct_map(applied_flags, seed):
    table = make_cluster(seed)
    expected, summary = bin_catalogue(table, BIN_OPTIONS)
    assert summary["signs"] == "plausible"
    table["e1"], table["e2"] = -table["e1"], -table["e2"]
    suggestion = bin_catalogue(table, f"{BIN_OPTIONS} {applied_flags}")[1]["signs"]
    suggested_flags = suggestion.partition(" with ")[2].split()
    shear, _ = bin_catalogue(table, " ".join([BIN_OPTIONS, applied_flags, *suggested_flags]))
    np.testing.assert_array_equal(shear, expected)


@pytest.mark.parametrize(
    ("applied_flags", "suggestion"),
    [
        ("--flip-e1", "without --flip-e1"),
        ("--flip-e2", "with --no-flip-e2"),
        ("--flip-e1 --flip-e2", "with --no-flip-e2 and without --flip-e1"),
    ],
)
def test_sign_check_suggests_undoing_wrong_flip(applied_flags, suggestion):
    assert bin_catalogue(make_cluster(), f"{BIN_OPTIONS} {applied_flags}")[1]["signs"].endswith(
        suggestion
    )


@pytest.mark.parametrize("factor", [1e-6, 1e-2, 50])
def test_spectrum_inconsistent_with_data_is_rejected(factor):
    shear = save_images("s.fits", 1, **make_shear_images())
    wiener = "s3infer massmap --method wiener --no-bounds -o k.fits"
    assert "cl.txt: contradicts s.fits" in run_expecting_rejection(
        wiener, shear, save_scaled_spectrum(factor)
    )


def test_cosmic_spectrum_on_massive_cluster_requires_no_bounds():
    shear = save_images("s.fits", 1, **make_shear_images(noise=0.02, peak=2))
    wiener = "s3infer massmap --method wiener -o k.fits", shear, save_scaled_spectrum(0.5)
    assert "contradicts" in run_expecting_rejection(*wiener)
    assert run_command(*wiener, "--no-bounds")["converged"]


@pytest.mark.parametrize("seed", range(8))
def test_typical_spectra_are_accepted_for_signal_and_noise(seed):
    shear = save_images("s.fits", 1, **make_shear_images(seed, peak=0.4 * (seed % 2)))
    spectrum = save_scaled_spectrum([0.3, 1, 3][seed % 3])
    assert run_command("s3infer massmap --method wiener --no-bounds -o k.fits", shear, spectrum)[
        "converged"
    ]


def make_valid_catalogue(kind, seed):
    rng = np.random.default_rng(50 + seed)
    if kind == "massive cluster":
        return make_field(seed, 10000, 6, einstein_arcmin=1.2)
    if kind == "dense and noiseless":
        return make_field(seed, 10000, 6, einstein_arcmin=0.3, shape_noise=0)
    table = make_field(seed, 150 * 3**seed, 4 * 1.7**seed)
    if kind == "log-normal weights":
        table["weight"] = rng.lognormal(0, 1.5, len(table))
    elif kind == "unbounded inverse variances":
        noise = 0.2 * rng.pareto(3, len(table))
        table["weight"] = 1 / (0.26**2 + noise**2)
        for name in ("e1", "e2"):
            table[name] = np.clip(table[name] + noise * rng.normal(size=len(table)), -8, 8)
    elif kind == "rounded":
        for name in ("ra", "dec", "e1", "e2"):
            table[name] = np.round(table[name], 2)
    return table


@pytest.mark.parametrize(
    "kind",
    [
        "massive cluster",
        "dense and noiseless",
        "log-normal weights",
        "unbounded inverse variances",
        "rounded",
    ],
)
@pytest.mark.heavy
def test_valid_catalogues_are_accepted_unmodified(kind):
    for seed in range(6):
        table = make_valid_catalogue(kind, seed)
        _, summary = bin_catalogue(table, f"--pixel-arcmin {[0.1, 0.4, 1][seed % 3]}")
        assert summary["galaxies"] == len(table)
        assert "wrong" not in summary["signs"]
        assert run_command(KAISER_SQUIRES, "shear.fits")["extreme_pixels_masked"] == 0


def test_real_data_are_accepted_unmodified(data_directory):
    for arcmin in (3, 0.29):
        _, summary = bin_catalogue(
            data_directory / "cosmos_catalog.fits", f"--pixel-arcmin {arcmin}"
        )
        assert (summary["galaxies"], summary["signs"]) == (417117, "plausible")
    spectrum = (
        "--method wiener --no-bounds --overwrite --spectrum",
        data_directory / "kappatng_spectrum.txt",
    )
    for shear in ("shear.fits", *data_directory.glob("kappatng_shear_*.fits")):
        result = run_process("s3infer massmap -o k.fits", shear, *spectrum)
        assert (result.returncode, "warning" in result.stderr) == (0, False), result.stderr


@pytest.mark.parametrize(("ra", "dec"), [(40.8, 0), (39.5, 0.4), (40, -0.25)])
def test_isolated_galaxy_does_not_change_snr(ra, dec):
    grid = "--pixel-arcmin 1 --center 40,0 --size"
    table = make_cluster()
    run_command(KAISER_SQUIRES, save_table(table, "g.fits"), grid, 12)
    expected = read_image("k.fits", "SNR")
    table.add_row([ra, dec, 0.3, -0.2, 2])
    run_command(KAISER_SQUIRES, save_table(table, "g.fits"), grid, 100)
    snr = read_image("k.fits", "SNR")
    np.testing.assert_allclose(snr[44:56, 44:56], expected, atol=0.15)
    assert abs(snr).max() == snr[44:56, 44:56].max()
    snr[42:58, 42:58] = 0
    assert not snr.any()
