"""FITS and JSON file variants give the reference file's result or a specific error."""

import gzip
import json
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import (
    read_image,
    read_table,
    run_command,
    run_expecting_rejection,
    save_images,
    save_map,
    save_table,
)

RNG = np.random.default_rng(0)
IMAGES = {  # multiples of 1/256, which are exact in every dtype and scaling below
    "G1": RNG.integers(-40, 40, (12, 20)) / 256,
    "G2": RNG.integers(-40, 40, (12, 20)) / 256,
    "SIGMA": RNG.integers(0, 30, (12, 20)) / 256,
}


def run_wiener(path):
    run_command("s3infer massmap --method wiener --no-bounds -o k.fits", Path(path))
    return read_image("k.fits")


def make_scaled_factory(dtype, bzero=0):
    def make_hdu(values, header, name):
        hdu = fits.ImageHDU(values.copy(), header, name)
        hdu.scale(dtype, bscale=1 / 256, bzero=bzero)
        return hdu

    return make_hdu


def make_compressed_factory(method):
    return lambda values, header, name: fits.CompImageHDU(
        values.astype("f4"), header, name, compression_type=method, quantize_level=0
    )


def make_lower_case_hdu(values, header, name):
    hdu = fits.ImageHDU(values, header)
    hdu.header["EXTNAME"] = name.lower()
    return hdu


def make_singleton_axes_hdu(values, header, name):
    return fits.ImageHDU(values[None, None], header, name)


HDU_FACTORIES = {
    "float32": lambda values, header, name: fits.ImageHDU(values.astype("f4"), header, name),
    "uint8": make_scaled_factory("uint8", -0.5),
    "int16": make_scaled_factory("int16"),
    "int32": make_scaled_factory("int32", 100),
    "int64": make_scaled_factory("int64"),
    "gzip tiles": make_compressed_factory("GZIP_1"),
    "shuffled gzip tiles": make_compressed_factory("GZIP_2"),
    "lower case": make_lower_case_hdu,
    "singleton axes": make_singleton_axes_hdu,
}


@pytest.mark.parametrize("variant", HDU_FACTORIES)
@pytest.mark.parametrize("name", ["s.fits", "le ciel d'été [2] (copie).FIT.gz"])
def test_shear_image_variants_give_same_map(variant, name):
    expected = run_wiener(save_images("clean.fits", **IMAGES))
    header = fits.Header({"PIXSCALE": 0.5})
    hdus = [
        HDU_FACTORIES[variant](IMAGES[extension], header, extension)
        for extension in ("SIGMA", "G2", "G1")
    ]
    log = fits.BinTableHDU.from_columns([fits.Column("RA", "D", array=[1.0])], name="LOG")
    fits.HDUList([fits.PrimaryHDU(np.ones((3, 3))), log, *hdus]).writeto(name)
    np.testing.assert_array_equal(run_wiener(name).squeeze(), expected)


WCS_CARDS = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -0.5 / 60, "CDELT2": 0.5 / 60}


def save_shear_with_cards(cards):
    hdus = [fits.ImageHDU(values, name=name) for name, values in IMAGES.items()]
    hdus[0].header.update(cards)
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("s.fits")
    return "s.fits"


@pytest.mark.parametrize(
    "cards",
    [
        {"PIXSCALE": "0.5"},
        {"PIXSCALE": (30, "[arcsec] pixel side")},
        {"PIXSCALE": (30, "arcsec/pixel")},
        {"PIXSCALE": (30, "unit: arc-seconds;")},
        {"PIXSCALE": (30, '["/pix]')},
        {"PIXSCALE": (0.5 / 60, "[deg]")},
        {"PIXSCALE": (0.5, "[arcmin] which is 30 arcsec")},
        {"PIXSCALE": 30} | WCS_CARDS,
        {"PIXSCALE": 0.5, "CDELT1": 1, "CDELT2": 1},
        {"CDELT1": 30, "CDELT2": 0.5, "CUNIT1": "arcsec", "CUNIT2": "arcmin"},
    ],
)
def test_pixel_size_units_are_converted(cards):
    expected = run_wiener(save_images("clean.fits", **IMAGES))
    np.testing.assert_allclose(run_wiener(save_shear_with_cards(cards)), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"CDELT1": 1, "CDELT2": 1}, "states no pixel size"),
        ({"PIXSCALE": "0,5"}, "not a number"),
        ({"PIXSCALE": 2} | WCS_CARDS, "its WCS has 0.5"),
    ],
)
def test_ambiguous_pixel_size_is_rejected(cards, cause):
    assert cause in run_expecting_rejection("s3infer massmap -o k", save_shear_with_cards(cards))


def test_unused_malformed_card_is_ignored():
    path = Path(save_shear_with_cards({"PIXSCALE": 0.5, "NOTE": "abcd"}))
    path.write_bytes(path.read_bytes().replace(b"= 'abcd    '", b"= (1,2      "))
    np.testing.assert_array_equal(run_wiener(path), run_wiener(save_images("clean.fits", **IMAGES)))


def test_sentinel_values_are_not_read_as_shear():
    is_masked = np.indices((12, 20))[1] == 3
    expected = run_wiener(save_images("s.fits", **IMAGES | {"SIGMA": IMAGES["SIGMA"] * ~is_masked}))

    def save_with_fill_value(value):
        return save_images("s.fits", **IMAGES | {"G1": np.where(is_masked, value, IMAGES["G1"])})

    np.testing.assert_array_equal(run_wiener(save_with_fill_value(hp.UNSEEN)), expected)
    assert "-99" in run_expecting_rejection("s3infer massmap -o k", save_with_fill_value(-99))


def compute_spectrum(path):
    run_command("s3data spectrum -o cl.txt", Path(path))
    return np.loadtxt("cl.txt")


def test_sky_map_variants_give_same_spectrum():
    values = RNG.integers(-99, 99, 3072).astype(float)
    expected = compute_spectrum(save_map(values, "clean.fits"))
    hp.write_map("partial.fits", values, partial=True, dtype=float)  # it lists every pixel
    hp.write_map("nested.fits", hp.reorder(values, r2n=True), nest=True, dtype=np.int16)
    fits.setval("nested.fits", "ORDERING", value="nest", ext=1)
    hp.write_map("bare.fits.gz", values, dtype=np.float32, fits_IDL=False)
    with fits.open("clean.fits") as hdus:
        del hdus[1].header["NSIDE"]
        fits.HDUList([hdus[0], fits.ImageHDU(np.ones((2, 2))), hdus[1]]).writeto("later.fits")
    for name in ("partial.fits", "nested.fits", "bare.fits.gz", "later.fits"):
        np.testing.assert_array_equal(compute_spectrum(name), expected)

    values[:500] = hp.UNSEEN
    hp.write_map("single.fits", values, dtype=np.float32)
    np.testing.assert_array_equal(
        compute_spectrum("single.fits"), compute_spectrum(save_map(values, "double.fits"))
    )


def test_maps_in_different_units_are_rejected(samples):
    kelvin, millikelvin = (
        save_map(np.ones(3072), f"{u}.fits", column_units=u) for u in ("K", "mK")
    )
    assert "is in K, but mK.fits is in mK" in run_expecting_rejection(
        "s3data spectrum -o x", kelvin, "--minus", millikelvin
    )
    table = read_table(samples / "rings.fits")
    table["SIGNAL"].unit = "K"
    rings = save_table(table, "r.fits")
    for option in ("--truth", "--map-weight 1 --reference-map"):
        assert "is in mK" in run_expecting_rejection(
            "s3infer skymap -o x", rings, option, millikelvin
        )


def test_gzipped_ring_file_is_read_and_tile_compressed_rejected(samples):
    run_command("s3infer skymap --method binned -o a.fits", samples / "rings.fits")
    Path("r.gz").write_bytes(gzip.compress((samples / "rings.fits").read_bytes(), 1))
    run_command("s3infer skymap r.gz --method binned -o b.fits")
    np.testing.assert_array_equal(hp.read_map("b.fits"), hp.read_map("a.fits"))
    Path("r.fz").write_bytes((samples / "rings.fits").read_bytes())
    fits.setval("r.fz", "ZTABLE", value=True, ext=1)
    assert "funpack" in run_expecting_rejection("s3infer skymap r.fz -o c.fits")


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff{"size": 12,\r\n\r\n "pixel-arcmin": 2.5}\r\n',
        '// A title\n{"SIZE": "12", /* so */ "Pixel_Arcmin": 25e-1, "varied": "False"}',
        '{"--size": 12.0, "--pixel-arcmin": [2.5], "spectrum": null}',
    ],
)
def test_config_variants_are_parsed(content):
    Path("c.json").write_bytes(content.encode())
    summary = run_command("s3data simulate-kappa --config c.json -o k.fits")
    assert (summary["width"], summary["pixel_arcmin"]) == (12, 2.5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"size": 12, "size": 13}', "'size' twice"),
        (b'{"pixel-arcmin": 1, "Pixel_Arcmin": 2}', "twice"),
        (b'{"pixel-arcmin": "2,5"}', "takes a number"),
        (b'{"pixel-arcmin": 2,5}', "line 1, column 20"),
        (b'{"size": 12,}', "line 1"),
        (b'A title\n{"size": 12}', "line 1"),
        (json.dumps({"size": 12}).encode("utf-16"), "UTF-16"),
    ],
)
def test_ambiguous_config_is_rejected(content, cause):
    Path("c.json").write_bytes(content)
    message = run_expecting_rejection("s3data simulate-kappa --config c.json -o k.fits")
    assert "c.json" in message
    assert cause in message


def test_choice_options_are_case_insensitive(samples):
    assert (
        run_command("s3infer skymap --method Binned -o m", samples / "rings.fits")["method"]
        == "binned"
    )
