"""SIGMA of a binned catalogue against the noise that the galaxies were drawn with."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from catalogue_helpers import bin_catalogue, make_field
from helpers import read_image, run_command, save_table

SIZE_ARCMIN = 48

# Each galaxy's noise relative to the deep part, by its position in arcminutes.
DEPTHS = {
    "halves": lambda x, y, rng: np.where(x > 3.3, 1.8, 1),
    "chequerboard": lambda x, y, rng: np.where((x // 8 + y // 8) % 2, 1.6, 1),
    "disc": lambda x, y, rng: np.where(np.hypot(x - 5, y) < 12, 1, 1.7),
    "gradient": lambda x, y, rng: 1.5 + (x + y) / SIZE_ARCMIN / 2,
    "per galaxy": lambda x, y, rng: rng.uniform(0.7, 2.2, len(x)),
}
WEIGHTS = {
    "equal": lambda noise, rng: np.ones_like(noise),
    "inverse variance": lambda noise, rng: noise**-2.0,
    "inverse rms": lambda noise, rng: 1 / noise,
    "scattered": lambda noise, rng: rng.uniform(0.3, 2, len(noise)) / noise**2,
}


def make_uneven_field(depth, weighting, seed=0):
    rng = np.random.default_rng(100 + seed)
    table = make_field(seed, 40000, SIZE_ARCMIN, shape_noise=1)
    x, y = 60 * (40 - np.array(table["ra"])), 60 * np.array(table["dec"])
    noise = 0.22 * DEPTHS[depth](x, y, rng)
    table["e1"] *= noise
    table["e2"] *= noise
    table["weight"] = WEIGHTS[weighting](noise, rng)
    return table, noise


def compute_sigma_ratio(table, noise):
    """Returns SIGMA / true noise, and the galaxies' rms noise, for each observed pixel."""
    sigma = read_image("shear.fits", "SIGMA")
    wcs = WCS(fits.getheader("shear.fits", "G1"))
    pixel = np.ravel_multi_index(
        wcs.world_to_array_index_values(table["ra"], table["dec"]), sigma.shape
    )
    weight = np.array(table["weight"])
    weights, variances, squares = (
        np.bincount(pixel, values, sigma.size)[sigma.ravel() > 0]
        for values in (weight, (weight * noise) ** 2, weight**2)
    )
    return sigma[sigma > 0] * weights / np.sqrt(variances), np.sqrt(variances / squares)


@pytest.mark.parametrize("pixel_arcmin", [0.25, 1])
@pytest.mark.parametrize(
    ("depth", "weighting"),
    [
        *((depth, "equal") for depth in ("halves", "chequerboard", "disc", "gradient")),
        ("halves", "inverse variance"),
        ("disc", "scattered"),
        ("per galaxy", "inverse variance"),
        ("per galaxy", "inverse rms"),
    ],
)
@pytest.mark.heavy
def test_sigma_matches_local_noise(depth, weighting, pixel_arcmin):
    table, noise = make_uneven_field(depth, weighting)
    bin_catalogue(table, f"--pixel-arcmin {pixel_arcmin}")
    ratio, level = compute_sigma_ratio(table, noise)
    lower, upper = np.quantile(level, [0.25, 0.75])
    for quartile in (level <= 1.001 * lower, level >= 0.999 * upper):
        assert np.mean(ratio[quartile]) == pytest.approx(1, abs=0.05)
    assert np.std(np.log(ratio)) < 0.1


@pytest.mark.parametrize("weighting", ["equal", "inverse variance"])
def test_pure_noise_has_unit_snr_at_both_depths(weighting):
    variances = []
    for seed in range(6):
        table, _ = make_uneven_field("halves", weighting, seed)
        options = "--pixel-arcmin 1 --method ks --no-bounds -o k.fits"
        run_command("s3infer massmap", save_table(table, "g.fits"), options)
        snr = read_image("k.fits", "SNR")
        variances.append([np.mean(snr[:, :27] ** 2), np.mean(snr[:, 28:] ** 2)])
    np.testing.assert_allclose(np.sqrt(np.mean(variances, 0)), 1, atol=0.05)


def test_massive_cluster_is_not_counted_as_noise():
    table = make_field(count=12000, size_arcmin=6, einstein_arcmin=1.2, shape_noise=0.2)
    _, summary = bin_catalogue(table, "--pixel-arcmin 0.2")
    ratio, _ = compute_sigma_ratio(table, 0.2)
    assert summary["shape_noise"] > 1.3 * 0.2
    assert np.median(ratio) == pytest.approx(1, abs=0.04)


def test_uniform_field_has_one_noise_region():
    for seed in range(20):
        _, summary = bin_catalogue(make_field(seed, 500 * (1 + seed), 20), "--pixel-arcmin 0.5")
        assert (summary["noise_regions"], summary["noise_depends_on_weight"]) == (1, False)


def test_cosmos_pixel_scatter_matches_sigma(data_directory):
    shear, _ = bin_catalogue(data_directory / "cosmos_catalog.fits", "--pixel-arcmin 0.1")
    sigma = read_image("shear.fits", "SIGMA")
    variance, level = abs(shear[sigma > 0] / sigma[sigma > 0]) ** 2 / 2, sigma[sigma > 0]
    for rows in np.array_split(np.argsort(level), 10):
        assert np.sqrt(variance[rows].mean()) == pytest.approx(1, abs=0.05)
