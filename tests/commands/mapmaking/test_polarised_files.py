"""Polarised ring files, their simulator, the I, Q and U map file, and its spectra."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import vstack

from helpers import read_table, run_command, run_expecting_rejection, save_map, save_table
from tod_helpers import assert_maps_match, bin_iqu, map_iqu, read_iqu

NSIDE = 8
RING_FILES = ["rings.fits", "rings-2.fits", "rings-3.fits", "rings-4.fits"]


@pytest.fixture
def sky():
    values = np.random.default_rng(0).normal(size=(3, 12 * NSIDE**2))
    values[1] += values[0]
    save_map(values, "sky.fits", coord="G")
    return values


def simulate_table(options=""):
    """Returns the rows of four detectors as one table."""
    scan = f"--nside {NSIDE} --rings 100 --detectors 4 --polarised --sidelobe-rms 0"
    run_command("s3data simulate-rings -o rings.fits", scan, options)
    return vstack([read_table(path) for path in RING_FILES], metadata_conflicts="silent")


def bin_table(table, efficiency=1.0):
    columns = (np.array(table[name]) for name in ("PIXEL", "PSI", "SIGNAL", "WEIGHT"))
    return bin_iqu(*columns, NSIDE, efficiency)


def test_simulated_signal_follows_its_angles(sky):
    table = simulate_table("--sky sky.fits --noise 0")
    intensity, q, u = sky[:, table["PIXEL"]]
    expected = intensity + q * np.cos(2 * table["PSI"]) + u * np.sin(2 * table["PSI"])
    np.testing.assert_allclose(table["SIGNAL"], expected, atol=1e-5)


def test_first_simulated_detector_is_along_the_scan():
    run_command("s3data simulate-rings --nside 64 --rings 1 --polarised -o rings.fits")
    table = read_table("rings.fits")
    theta, phi = hp.pix2ang(64, table["PIXEL"])
    south, east = theta[10:] - theta[:-10], np.angle(np.exp(1j * (phi[10:] - phi[:-10])))
    direction = np.arctan2(east * np.sin(theta[5:-5]), south)
    assert np.mean(np.cos(2 * (table["PSI"][5:-5] - direction))) > 0.98


def test_ring_file_is_binned_with_its_efficiency():
    table = simulate_table()
    table.meta["POLEFF"] = 0.8
    expected = bin_table(table, 0.8)
    assert_maps_match(map_iqu(save_table(table, "all.fits")), expected)
    table["PSI"] = -np.degrees(table["PSI"].astype(float))
    table["PSI"].unit, table.meta["POLCCONV"] = "deg", "IAU"
    assert_maps_match(map_iqu(save_table(table, "all.fits")), expected)


@pytest.mark.parametrize(
    ("factor", "keywords", "cause"),
    [
        (57.3, {}, "if these are degrees"),
        (1, {"POLEFF": 90}, "efficiency must be from 0 to 1, not 90"),
        (1, {"POLCCONV": "LEFT"}, "POLCCONV is 'LEFT'"),
    ],
)
def test_invalid_polarisation_is_rejected(factor, keywords, cause):
    table = simulate_table()
    table["PSI"] *= factor
    table.meta |= keywords
    assert cause in run_expecting_rejection("s3infer skymap -o x", save_table(table, "all.fits"))


def test_map_file_follows_healpix_conventions():
    simulate_table()
    run_command("s3infer skymap --method binned -o map.fits", *RING_FILES)
    table, header = fits.getdata("map.fits", header=True)
    covariance = [f"COV_{pair}" for pair in ("II", "IQ", "IU", "QQ", "QU", "UU")]
    assert table.names == ["I", "Q", "U", "HITS", *covariance, "RCOND", "WEIGHT", "CORRECTION"]
    assert header["POLCCONV"] == "COSMO"
    np.testing.assert_array_equal(hp.read_map("map.fits", (0, 1, 2), float), read_iqu())


def test_python_rings_and_maps_equal_their_files():
    skytape = pytest.importorskip("skytape")
    table = simulate_table()
    columns = (table[name] for name in ("RING", "PIXEL", "PHASE", "SIGNAL", "WEIGHT"))
    rings = skytape.Rings(*columns, nside=NSIDE, psi=table["PSI"], polarisation_efficiency=0.8)
    result = skytape.skymap(rings, method="binned")
    assert_maps_match(result.iqu, bin_table(table, 0.8))
    rings.write("all.fits")
    assert_maps_match(map_iqu("all.fits"), bin_table(table, 0.8))
    result.write("python.fits")
    assert fits.getdata("python.fits").names == fits.getdata("map.fits").names
    np.testing.assert_array_equal(read_iqu("python.fits"), result.iqu)
    simulated = skytape.simulate_rings(nside=NSIDE, rings=100, polarised=True)
    np.testing.assert_array_equal(simulated.psi, read_table("rings.fits")["PSI"])


def test_polarised_spectra_equal_healpys(sky):
    mask = np.random.default_rng(1).uniform(size=sky.shape[1])
    expected = hp.anafast(np.where(np.arange(sky.shape[1]) < [[0], [50], [50]], 0, sky) * mask)
    sky[1:, :50] = hp.UNSEEN
    save_map(mask, "mask.fits")
    iau = np.where(sky == hp.UNSEEN, sky, sky * [[1], [1], [-1]])
    for values, convention in ((sky, "COSMO"), (iau, "IAU")):
        save_map(values, "sky.fits", extra_header=[("POLCCONV", convention)])
        run_command("s3data spectrum sky.fits --mask mask.fits -o cl.txt")
        actual = np.loadtxt("cl.txt", usecols=(1, 3, 4, 5)).T
        np.testing.assert_allclose(actual, expected[:4], 1e-6, 1e-12)


def test_python_spectra_of_a_difference_equal_healpys(sky):
    skytape = pytest.importorskip("skytape")
    spectrum = skytape.spectrum(3 * sky, minus=sky)
    actual = [spectrum.c_ell, spectrum.ee, spectrum.bb, spectrum.te]
    np.testing.assert_allclose(actual, hp.anafast(2 * sky)[:4], 1e-6, 1e-12)
    spectrum.write("cl.txt")
    np.testing.assert_allclose(np.loadtxt("cl.txt")[:, 4], spectrum.bb, 1e-8)
