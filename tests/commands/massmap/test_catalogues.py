from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table, vstack
from astropy.wcs import WCS
from scipy.ndimage import maximum_filter

from catalogue_helpers import bin_catalogue, make_galaxies
from helpers import read_image, run_command, run_expecting_rejection, save_table


@pytest.mark.parametrize(("ra", "dec"), [(30, -20), (0.05, 45), (200, 89.9), (10, -90)])
def test_binning_matches_astropy(ra, dec):
    table = make_galaxies(ra, dec)
    shear, summary = bin_catalogue(table)
    wcs = WCS(fits.getheader("shear.fits", "G1"))
    positions = SkyCoord(table["RA"], table["DEC"], unit="deg")
    x, y = wcs.world_to_pixel(positions)
    north_x, north_y = wcs.world_to_pixel(positions.directional_offset_by(0, 1e-5 * units.deg))
    rotation = np.exp(2j * (np.arctan2(north_y - y, north_x - x) - np.pi / 2))
    e, weight = np.array(table["E1"] + 1j * table["E2"]) * rotation, np.array(table["WEIGHT"])

    def sum_per_pixel(values):
        sums = np.zeros(shear.shape, values.dtype)
        np.add.at(sums, (np.rint(y).astype(int), np.rint(x).astype(int)), values)
        return sums

    total = np.maximum(sum_per_pixel(weight), 1e-30)
    dispersion = np.sqrt(
        np.average(abs(e - np.average(e, weights=weight)) ** 2, weights=weight) / 2
    )
    np.testing.assert_allclose(shear, sum_per_pixel(weight * e) / total, atol=5e-5)
    np.testing.assert_allclose(
        read_image("shear.fits", "SIGMA"),
        dispersion * np.sqrt(sum_per_pixel(weight**2)) / total,
        rtol=1e-4,
    )
    assert summary["galaxies"] == len(table)
    assert max(shear.shape) <= 19


def test_galaxy_at_the_centre_is_not_rotated():
    table = Table({"ra": [10.0, 10.1], "dec": [5.0, 5.0], "e1": [0.1, -0.3], "e2": [0.2, 0.0]})
    shear, _ = bin_catalogue(table, "--pixel-arcmin 1 --center 10,5 --size 21,5")
    assert shear.shape == (5, 21)
    assert shear[2, 10] == pytest.approx(0.1 + 0.2j)


def test_units_aliases_flips_and_undefined_rows_are_handled():
    table = make_galaxies()
    expected, _ = bin_catalogue(table)
    variant = Table(
        {
            "a": np.array(table["RA"] / 15) * units.h,
            "DELTA_J2000": np.radians(np.array(table["DEC"])) * units.rad,
            "gamma1": -table["E1"],
            "gamma2": table["E2"],
            "w": 1e20 * table["WEIGHT"],
        }
    )
    variant.add_row([2, -0.35, np.nan, 0, 1])
    shear, summary = bin_catalogue(variant, "--pixel-arcmin 2 --columns ra=A --flip-e1")
    np.testing.assert_allclose(shear, expected, atol=1e-6)
    assert summary["rows_dropped"] == 1


@pytest.mark.parametrize("order", ["RA", "DEC", "E1"])
@pytest.mark.parametrize(("ra", "dec", "radius"), [(359.9, 10, 9), (80, -88, 5)])
def test_map_extent_is_minimal_for_any_row_order(ra, dec, radius, order):
    table = make_galaxies(ra, dec, radius, count=60000)
    table = table[np.sin(np.radians(table["RA"] - ra)) > -0.03]
    table.sort(order)
    shear, summary = bin_catalogue(table, "--pixel-arcmin 3 --threads 3")
    coordinates = WCS(fits.getheader("shear.fits", "G1")).world_to_pixel_values(
        table["RA"], table["DEC"]
    )
    assert summary["galaxies"] == len(table)
    for position, length in zip(coordinates, shear.shape[::-1], strict=True):
        assert -0.5 < position.min() < 0.5
        assert -1.5 < position.max() - length < -0.5


def test_binning_is_independent_of_thread_count():
    table = make_galaxies(count=50000)
    serial, parallel = (bin_catalogue(table, f"--pixel-arcmin 2 --threads {n}")[0] for n in (1, 3))
    np.testing.assert_array_equal(serial, parallel)


def test_subfield_excludes_antipodal_galaxies():
    table = vstack([make_galaxies(30, -20), make_galaxies(210, 20)])
    grid_options = "--pixel-arcmin 2 --center 30,-20 --size 20"
    shear, summary = bin_catalogue(table, grid_options)
    np.testing.assert_allclose(
        shear, bin_catalogue(make_galaxies(30, -20), grid_options)[0], atol=1e-7
    )
    assert summary["galaxies_outside"] == len(table) / 2


def test_noise_is_per_component_and_empty_pixels_are_masked():
    shear, summary = bin_catalogue(make_galaxies(count=40000), "--pixel-arcmin 0.25")
    sigma = read_image("shear.fits", "SIGMA")
    assert summary["shape_noise"] == pytest.approx(0.3, rel=0.01)
    for component in (shear.real, shear.imag):
        assert np.std(component[sigma > 0] / sigma[sigma > 0]) == pytest.approx(1, abs=0.02)
    assert 0.2 < np.mean(sigma == 0) < 0.4
    assert sigma[sigma > 0].min() > 0.05
    assert not shear[sigma == 0].any()


def test_extent_and_density_are_reported():
    _, summary = bin_catalogue(make_galaxies(radius=0.3), "--pixel-arcmin 0.1")
    assert [summary["width_degrees"], summary["height_degrees"]] == pytest.approx([0.6] * 2, 0.01)
    assert summary["galaxies_per_square_arcmin"] == pytest.approx(20000 / 36**2, rel=0.02)


def test_angle_units_default_to_degrees_unless_given():
    table = make_galaxies()
    expected, summary = bin_catalogue(table)
    assert summary["angle_units"] == "deg,deg (assumed)"
    hours, radians = table.copy(), table.copy()
    hours["RA"] /= 15
    radians["RA"], radians["DEC"] = np.radians(table["RA"]), np.radians(table["DEC"])
    for variant, unit in [(hours, "hourangle"), (radians, "rad")]:
        shear, _ = bin_catalogue(variant, f"--pixel-arcmin 2 --angle-units {unit}")
        np.testing.assert_allclose(shear, expected, atol=1e-6)
    assert "--angle-units rad" in run_expecting_rejection(
        "s3data bin galaxies.fits --pixel-arcmin 2 -o out"
    )


def test_undefined_rows_are_dropped_without_modifying_input():
    table = make_galaxies()
    expected, _ = bin_catalogue(table[10:], "--pixel-arcmin 2 --flip-e2")
    sigma = read_image("shear.fits", "SIGMA")
    for row, name in enumerate(table.colnames):
        table[name][row] = np.nan
    table["E1"][:8] = np.inf
    table["E2"][8:10], table["WEIGHT"][8:10] = -99, 0
    original_bytes = save_table(table, "galaxies.fits").read_bytes()
    for _ in range(2):
        summary = run_command("s3data bin galaxies.fits --pixel-arcmin 2 --flip-e2 -o shear.fits")
        np.testing.assert_allclose(read_image("shear.fits", "G2"), expected.imag, atol=1e-7)
    np.testing.assert_allclose(read_image("shear.fits", "SIGMA"), sigma, rtol=1e-6)
    assert summary["rows_dropped"] == 10
    assert Path("galaxies.fits").read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("WEIGHT", -1, "negative weight"), ("DEC", 91, "declination"), ("E1", -99, "ellipticity")],
)
def test_first_invalid_row_is_reported(column, value, cause):
    table = make_galaxies()
    table[column][[12344, 19000]] = value
    message = run_expecting_rejection(
        "s3data bin", save_table(table, "g.fits"), "--pixel-arcmin 1 -o out"
    )
    assert "g.fits: row 12345 " in message
    assert cause in message


def test_scaled_integer_and_ascii_columns_are_read():
    table = make_galaxies()
    table["WEIGHT"] = np.rint(table["WEIGHT"]).astype(np.uint16)
    expected, _ = bin_catalogue(Table({name: table[name].astype(float) for name in table.colnames}))
    np.testing.assert_array_equal(bin_catalogue(table)[0], expected)
    columns = [fits.Column(n, "D25.17", array=table[n].astype(float)) for n in table.colnames]
    fits.TableHDU.from_columns(columns).writeto("ascii.fits")
    np.testing.assert_allclose(bin_catalogue("ascii.fits")[0], expected, atol=1e-7)


def test_multiple_tables_require_explicit_choice():
    table = make_galaxies()
    hdus = [fits.BinTableHDU(table[:rows], name=f"BIN{rows}") for rows in (500, 700)]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("two.fits")
    assert "BIN500, BIN700" in run_expecting_rejection(
        "s3data bin two.fits --pixel-arcmin 2 -o out"
    )
    assert bin_catalogue("two.fits", "--pixel-arcmin 2 --table bin700")[1]["galaxies"] == 700
    assert run_command("s3data info two.fits")["table"] == "BIN500"


def test_field_too_wide_for_flat_sky_is_rejected():
    wide = save_table(make_galaxies(radius=40), "wide.fits")
    assert "flat" in run_expecting_rejection("s3data bin", wide, "--pixel-arcmin 10 -o shear.fits")


def test_missing_column_is_reported():
    table = make_galaxies()
    table.rename_column("E2", "OTHER")
    message = run_expecting_rejection(
        "s3data bin", save_table(table, "g.fits"), "--pixel-arcmin 1 -o shear.fits"
    )
    assert "--columns e2=" in message
    assert "OTHER" in message


@pytest.mark.parametrize(("method", "peak_count"), [("pnp", 1), ("unrolled", 2)])
def test_cosmos_cluster_is_among_the_highest_peaks(data_directory, method, peak_count):
    run_command(
        f"s3infer massmap --method {method} --no-bounds --pixel-arcmin 0.29 -o k.fits",
        data_directory / "cosmos_catalog.fits",
    )
    kappa = read_image("k.fits")
    peaks = np.flatnonzero(kappa == maximum_filter(kappa, 9))
    peaks = peaks[np.argsort(-kappa.flat[peaks])[:peak_count]]
    positions = WCS(fits.getheader("k.fits", "KAPPA")).array_index_to_world(
        *np.unravel_index(peaks, kappa.shape)
    )
    assert positions.separation(SkyCoord(149.92, 2.52, unit="deg")).arcmin.min() < 1


def test_mock_catalogue_convergence_is_recovered(data_directory):
    path = data_directory / "mock_catalog_flipped_e1.fits"
    table = Table.read(path)
    arcmin = np.ptp(table["dec"]) * 60 / 64
    run_command(
        "s3infer massmap --no-bounds --method ks --flip-e1 --smoothing-arcmin 0",
        f"--pixel-arcmin {arcmin}",
        path,
        "-o k.fits",
    )
    kappa = read_image("k.fits")
    indices = WCS(fits.getheader("k.fits", "KAPPA")).world_to_array_index_values(
        table["ra"], table["dec"]
    )
    pixel = np.ravel_multi_index(indices, kappa.shape)
    truth = np.bincount(pixel, table["kappa"])[pixel] / np.bincount(pixel)[pixel]
    assert np.corrcoef(kappa[indices], truth)[0, 1] > 0.8
