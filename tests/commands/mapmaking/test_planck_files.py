import gzip
import json
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import read_table, run_command, run_expecting_rejection, run_skymap, save_table
from tod_helpers import assert_maps_match, bin_iqu, map_iqu

RING_LENGTH = 140
FIRST_RING = 240


@pytest.fixture
def table(samples):
    table = read_table(samples / "rings.fits")
    table["RING"] += FIRST_RING
    table["SIGNAL"] = table["SIGNAL"].astype(np.float32)
    table.meta["COORDSYS"] = "G"
    return table


def make_ring_arrays(table):
    """Returns each column as a (ring, slot) array that starts at ring 0, padded with zero hits."""
    ring = np.array(table["RING"])
    slot = np.arange(len(ring)) - np.searchsorted(ring, ring)
    theta, phi = hp.pix2ang(16, table["PIXEL"])
    columns = {
        "signal": table["SIGNAL"],
        "hits": table["WEIGHT"],
        "phase": table["PHASE"],
        "phi": phi,
        "theta": theta,
    }
    arrays = {}
    for key, values in columns.items():
        arrays[key] = np.zeros(
            (ring.max() + 1, RING_LENGTH), "<f8" if key in ("phi", "theta") else "<f4"
        )
        arrays[key][ring, slot] = values
    return arrays


def save_detector(arrays, file_format, **extra_keys):
    Path(file_format).mkdir(exist_ok=True)
    for key, values in arrays.items():
        if file_format == "sroll":
            values.tofile(f"{file_format}/{key}")
        else:
            header = fits.Header({"BEGRING": FIRST_RING, "ENDRING": len(values) - 1, "NSIDE": 16})
            fits.writeto(f"{file_format}/{key}", values[FIRST_RING:], header, overwrite=True)
    layout = {"nside": 16, "ring_length": RING_LENGTH} if file_format == "sroll" else {}
    path = Path(file_format, "detector.json")
    path.write_text(
        json.dumps({"format": file_format} | layout | {key: key for key in arrays} | extra_keys)
    )
    return path


@pytest.mark.parametrize("file_format", ["sroll", "archive"])
@pytest.mark.heavy
def test_every_format_gives_same_map(table, file_format):
    flags = np.zeros(FIRST_RING + 301, "<i4")
    flags[FIRST_RING + 7] = 3
    flags.tofile("flags")
    expected = run_skymap(save_table(table[table["RING"] != FIRST_RING + 7], "rings.fits"))
    np.testing.assert_array_equal(
        run_skymap(save_detector(make_ring_arrays(table), file_format, bad_rings="../flags")),
        expected,
    )
    assert fits.getval("map.fits", "COORDSYS", ext=1) == "G"


@pytest.mark.parametrize("file_format", ["sroll", "archive"])
def test_known_signal_is_subtracted_after_calibration(table, file_format):
    arrays = make_ring_arrays(table)
    expected = run_skymap(save_detector(arrays, file_format), "--method binned")
    arrays["subtract"] = 5 * np.cos(arrays["phase"])
    arrays["signal"] = 2 * (arrays["signal"] + arrays["subtract"])
    actual = run_skymap(save_detector(arrays, file_format, calibration=2), "--method binned")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_compressed_archive_images_give_the_same_map(table):
    manifest = save_detector(make_ring_arrays(table), "archive")
    expected = run_skymap(manifest, "--method destripe")
    for key in ("hits", "phi"):
        path = Path("archive", key)
        path.write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_array_equal(run_skymap(manifest, "--method destripe"), expected)


def test_calibration_scales_signal_and_weight(table):
    run_skymap(save_table(table, "rings.fits"), "--method binned")
    values, weight = hp.read_map("map.fits", (0, 1))
    run_skymap(
        save_detector(make_ring_arrays(table), "sroll", monopole=5, calibration=4, nep=0.5),
        "--method binned",
    )
    np.testing.assert_allclose(
        hp.read_map("map.fits", (0, 1)), [(values - 5) / 4, 64 * weight], rtol=1e-6
    )


def test_rounded_angles_are_accepted_and_undefined_dropped(table):
    arrays = make_ring_arrays(table)
    arrays["theta"][FIRST_RING, 0] = np.float32(np.pi)
    arrays["phi"][FIRST_RING, 1] = np.nan
    summary = run_command(
        "s3infer skymap --method binned", save_detector(arrays, "sroll"), "-o map.fits"
    )
    assert (summary["observations"], summary["undefined_rows_dropped"]) == (len(table) - 1, 1)
    pixels = np.r_[hp.ang2pix(16, np.pi, arrays["phi"][FIRST_RING, 0]), table["PIXEL"][2:]]
    weights = np.r_[table["WEIGHT"][0], table["WEIGHT"][2:]]
    np.testing.assert_allclose(hp.read_map("map.fits", 1), np.bincount(pixels, weights), rtol=1e-6)


def test_pointing_is_pixelised_in_float64(table):
    arrays = make_ring_arrays(table)
    # Offset from the equatorial pixel boundaries by less than the float32 resolution.
    rng = np.random.default_rng(0)
    shape = arrays["phi"].shape
    arrays["theta"][:] = np.pi / 2
    arrays["phi"] = np.pi / 32 * rng.integers(1, 64, shape) + rng.choice([-1e-10, 1e-10], shape)
    run_skymap(save_detector(arrays, "sroll"), "--method binned")
    pixels = hp.ang2pix(16, arrays["theta"], arrays["phi"]).ravel()
    expected = np.bincount(pixels, arrays["hits"].ravel(), 3072)
    np.testing.assert_allclose(hp.read_map("map.fits", 1), expected, rtol=1e-6)


@pytest.mark.parametrize(("split", "last_ring"), [("half-mission", 13144), ("survey", 5720)])
def test_planck_splits_use_mission_ring_boundaries(split, last_ring):
    values = {"signal": [1, 5, 5], "hits": 1, "phase": 0, "phi": 0, "theta": 1}
    for key, value in values.items():
        rings = np.zeros((3, 27664), "f4")
        rings[:, 0] = value
        fits.writeto(key, rings, fits.Header({"BEGRING": last_ring, "NSIDE": 1}))
    Path("detector").write_text(json.dumps({"format": "archive"} | {key: key for key in values}))
    run_skymap("detector --method binned --split", split)
    split_maxima = [fits.getdata("map.fits", f"SPLIT{k}")["SIGNAL"].max() for k in (1, 2)]
    assert split_maxima == pytest.approx([1, 5])


def test_frame_and_unit_come_from_headers_or_manifest(table):
    manifest = save_detector(make_ring_arrays(table), "archive")
    fits.setval("archive/phi", "COORDSYS", value="ecliptic")
    fits.setval("archive/signal", "BUNIT", value="MJy/sr")
    run_skymap(manifest, "--method binned")
    assert [fits.getval("map.fits", key, ext=1) for key in ("COORDSYS", "TUNIT1")] == [
        "E",
        "MJy/sr",
    ]
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"coordsys": "G"}))
    assert "COORDSYS E" in run_expecting_rejection("s3infer skymap -o x", manifest)
    run_skymap(
        save_detector(make_ring_arrays(table), "sroll", unit="\N{MICRO SIGN}K_CMB"),
        "--method binned",
    )
    assert fits.getval("map.fits", "TUNIT1", ext=1) == "uK_CMB"


@pytest.mark.parametrize(
    "content", [(np.arange(FIRST_RING + 301) == 300).astype("<i8").tobytes(), b"300\n" * 600]
)
def test_non_int32_flags_are_rejected(table, content):
    Path("flags").write_bytes(content)
    manifest = save_detector(make_ring_arrays(table), "sroll", bad_rings="../flags")
    assert "one int32 per ring" in run_expecting_rejection("s3infer skymap -o x", manifest)


@pytest.mark.parametrize(
    ("file_format", "transform", "extra_keys", "cause"),
    [
        ("sroll", lambda a: {"hits": a["hits"][:-1]}, {}, "sroll/hits has 540 rings"),
        ("archive", lambda a: {"phi": a["phi"][:-1]}, {}, "archive/phi has 300 rings"),
        ("sroll", lambda a: {"phase": a["phase"].ravel()[:-5]}, {}, "sroll/phase: is truncated"),
        ("sroll", lambda a: {"phi": a["theta"], "theta": a["phi"]}, {}, "swapped"),
        ("archive", lambda a: {"phi": np.degrees(a["phi"])}, {}, "longitude"),
        ("archive", lambda a: {}, {"ring_length": 7}, "'ring_length' is 7"),
        ("archive", lambda a: {}, {"nside": 32}, "NSIDE 32"),
        ("sroll", lambda a: {}, {"bad_ring": "x"}, "key 'bad_ring'"),
    ],
)
def test_inconsistent_files_are_rejected(table, file_format, transform, extra_keys, cause):
    arrays = make_ring_arrays(table)
    assert cause in run_expecting_rejection(
        "s3infer skymap",
        save_detector(arrays | transform(arrays), file_format, **extra_keys),
        "-o map.fits",
    )


@pytest.mark.parametrize("file_format", ["sroll", "archive"])
def test_polarised_detector_is_binned_with_its_angles(table, file_format):
    arrays = make_ring_arrays(table)
    arrays["psi"] = np.random.default_rng(0).uniform(-np.pi, np.pi, arrays["phi"].shape)
    psi = arrays["psi"][arrays["hits"] > 0]
    expected = bin_iqu(table["PIXEL"], psi, table["SIGNAL"], table["WEIGHT"], 16, 0.9)
    actual = map_iqu(save_detector(arrays, file_format, polarisation_efficiency=0.9))
    assert_maps_match(actual, expected)
