"""Ring files are read in batches by several threads, partly bypassing CFITSIO."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import (
    read_table,
    run_command,
    run_expecting_rejection,
    run_skymap,
    save_map,
    save_table,
)


@pytest.fixture(scope="module")
def rings(tmp_path_factory):
    """Over half a million rows, at an Nside that has no NESTED order."""
    path = tmp_path_factory.mktemp("batches") / "rings.fits"
    run_command("s3data simulate-rings --nside 48 --rings 1601 --offsets 1 -o", path)
    return path


def compute_binned_map(table):
    pixel, weight = np.array(table["PIXEL"], int), np.array(table["WEIGHT"], float)
    return np.bincount(pixel, weight * table["SIGNAL"]) / np.bincount(pixel, weight)


def test_simulation_and_binned_map_are_independent_of_thread_count(rings):
    run_command(
        "s3data simulate-rings --nside 48 --rings 1601 --offsets 1 --threads 3 -o three.fits"
    )
    assert np.array_equal(fits.getdata("three.fits"), fits.getdata(rings))
    serial, parallel = (run_skymap(rings, f"--method binned --threads {n}") for n in (1, 3))
    assert np.array_equal(serial, parallel)
    np.testing.assert_allclose(serial, compute_binned_map(read_table(rings)), atol=1e-6)


def test_shuffled_rows_with_sparse_ring_numbers_give_same_map(rings):
    table = read_table(rings)
    table = table[np.random.default_rng(0).permutation(len(table))]
    table["RING"] = table["RING"] * 2**20 + 5
    shuffled = run_skymap(save_table(table, "shuffled.fits"), "--method destripe")
    np.testing.assert_allclose(shuffled, run_skymap(rings, "--method destripe"), atol=1e-4)


def test_batches_and_pixels_may_differ_in_scale(rings):
    table = read_table(rings)
    table["WEIGHT"][len(table) // 2 :] *= 1e9
    table["SIGNAL"][table["PIXEL"] < 10000] *= 1e-12
    values, expected = (
        run_skymap(save_table(table, "r.fits"), "--method binned"),
        compute_binned_map(table),
    )
    np.testing.assert_allclose(values[:10000], expected[:10000], atol=1e-18)
    np.testing.assert_allclose(values[10000:], expected[10000:], atol=1e-6)


@pytest.mark.parametrize(
    "dtypes", [("i2", "i8", "f8", "u1"), ("u2", "u4", "f4", "f4"), ("f8", "f4", "f4", "i4")]
)
def test_column_dtype_and_order_do_not_change_map(samples, dtypes):
    table = read_table(samples / "rings.fits")
    for name, dtype in zip(("RING", "PIXEL", "PHASE", "WEIGHT"), dtypes, strict=True):
        table[name] = table[name].astype(dtype)
    table["NOTE"] = "odd"
    table = table["WEIGHT", "SIGNAL", "NOTE", "PHASE", "PIXEL", "RING"]
    expected = run_skymap(samples / "rings.fits", "--method destripe")
    assert np.array_equal(run_skymap(save_table(table, "r.fits"), "--method destripe"), expected)


def test_null_integers_drop_their_rows(samples):
    table = read_table(samples / "rings.fits")
    table["PIXEL"][:7] = -99
    fits.setval(save_table(table, "r.fits"), "TNULL2", value=-99, ext=1)
    assert (
        run_command("s3infer skymap r.fits --method binned -o m.fits")["undefined_rows_dropped"]
        == 7
    )


def test_first_invalid_row_is_reported(rings):
    table = read_table(rings)
    table["WEIGHT"][300000:] = -1
    message = run_expecting_rejection(
        "s3infer skymap --threads 3", save_table(table, "bad.fits"), "-o map.fits"
    )
    assert "bad.fits: row 300001 has the negative WEIGHT" in message


def test_separate_split_applies_mask(rings):
    mask = save_map(1.0 * (hp.pix2vec(48, np.arange(12 * 48**2))[0] < 0.8), "mask.fits")
    table = read_table(rings)
    odd = save_table(table[table["RING"] % 2 == 1], "odd.fits")
    expected = run_skymap(odd, "--method destripe --mask", mask)
    run_skymap(rings, "--method destripe --split odd-even --mask", mask)
    np.testing.assert_allclose(hp.read_map("map.fits", hdu="SPLIT1"), expected, atol=1e-4)
