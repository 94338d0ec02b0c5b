"""The input WCS is copied to the result, and its pixels must be square on the sky."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from helpers import run_command, run_expecting_rejection

SHAPE = (20, 24)
PIXEL_DEGREES = 1 / 60
MASSMAP = "s3infer massmap s.fits --method ks --no-bounds -o k.fits"


def make_cards(projection="TAN", **overrides):
    cards = {
        "CTYPE1": f"RA---{projection}",
        "CTYPE2": f"DEC--{projection}",
        "CRVAL1": 80.0,
        "CRVAL2": 0.0,
    }
    cards |= {
        "CRPIX1": 12.0,
        "CRPIX2": 10.0,
        "CDELT1": -PIXEL_DEGREES,
        "CDELT2": PIXEL_DEGREES,
    } | overrides
    return {name: value for name, value in cards.items() if value is not None}


def save_shear(cards, hdu_index=1):
    g1, g2 = 0.05 * np.random.default_rng(0).normal(size=(2, *SHAPE))
    images = {"G1": g1, "G2": g2, "SIGMA": np.full(SHAPE, 0.05)}
    hdus = fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(v, name=n) for n, v in images.items())])
    hdus[hdu_index].header.update(cards)
    hdus.writeto("s.fits")


def measure_pixel_size(cards):
    """Returns the central pixel's width and height in arcminutes, computed by wcslib."""
    positions = WCS(fits.Header(cards)).pixel_to_world([11, 12, 11.5, 11.5], [9.5, 9.5, 9, 10])
    return positions[0].separation(positions[1]).arcmin, positions[2].separation(
        positions[3]
    ).arcmin


SIP_TERMS = {
    "A_ORDER": 3,
    "B_ORDER": 3,
    "A_2_0": 2e-4,
    "A_0_3": 1e-5,
    "B_3_0": -2e-5,
    "B_1_1": 1e-4,
}
ROTATED_PC = {
    "PC1_1": -0.8 * PIXEL_DEGREES,
    "PC1_2": 0.6 * PIXEL_DEGREES,
    "PC2_1": 0.6 * PIXEL_DEGREES,
    "PC2_2": 0.8 * PIXEL_DEGREES,
}
WCS_VARIANTS = {
    "plain": make_cards(CRVAL2=-50.0),
    "SIP": make_cards("TAN-SIP", **SIP_TERMS),
    "PC without CDELT": make_cards(CDELT1=None, CDELT2=None, **ROTATED_PC),
    "CROTA2": make_cards(CROTA2=30.0),
}


@pytest.mark.parametrize("hdu_index", [0, 1])
@pytest.mark.parametrize("variant", WCS_VARIANTS)
def test_result_has_the_same_world_coordinates(variant, hdu_index):
    save_shear(WCS_VARIANTS[variant], hdu_index)
    assert run_command(MASSMAP)["pixel_arcmin"] == pytest.approx(1)
    expected, result = (
        WCS(header).calc_footprint(axes=SHAPE)
        for header in (fits.Header(WCS_VARIANTS[variant]), fits.getheader("k.fits", "KAPPA"))
    )
    np.testing.assert_allclose(result, expected, atol=1e-10, rtol=0)


def test_python_keeps_sip_terms():
    skytape = pytest.importorskip("skytape")
    wcs = WCS(fits.Header(WCS_VARIANTS["SIP"]))
    g1, g2 = 0.05 * np.random.default_rng(0).normal(size=(2, *SHAPE))
    skytape.massmap(g1, g2, 0.05, wcs=wcs, method="ks", no_bounds=True).write("k.fits")
    result = WCS(fits.getheader("k.fits", "KAPPA")).calc_footprint(axes=SHAPE)
    np.testing.assert_allclose(result, wcs.calc_footprint(axes=SHAPE), atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    "projection", ["CAR", "CEA", "SFL", "AIT", "MOL", "TAN", "SIN", "ARC", "ZEA"]
)
def test_pixels_that_the_projection_distorts_are_rejected(projection):
    cards = make_cards(projection, CRPIX1=-1000.0, CRPIX2=-2600.0)
    save_shear(cards | {"PIXSCALE": 1.0} | ({"PV2_1": 1.0} if projection == "CEA" else {}))
    assert "pixels of {:.4g}' x {:.4g}' on the sky".format(
        *measure_pixel_size(cards)
    ) in run_expecting_rejection(MASSMAP)


@pytest.mark.parametrize(
    "cards",
    [
        make_cards("CAR", CRVAL2=60.0),
        make_cards("CAR", CRPIX2=-3590.0, CDELT1=-2 * PIXEL_DEGREES),
        make_cards("MER", CRPIX2=-4000.0),
        make_cards("STG", CRPIX1=3000.0),
    ],
)
def test_pixel_size_matches_wcslib(cards):
    save_shear(cards)
    assert run_command(MASSMAP)["pixel_arcmin"] == pytest.approx(
        measure_pixel_size(cards)[1], rel=1e-3
    )


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        (make_cards(PC1_1=0.8, PC1_2=0.0, PC2_1=0.6, PC2_2=1.0), "axes at 53.1 degrees"),
        (make_cards(CTYPE1="RA", CTYPE2="DEC", CRVAL2=60.0), "not square"),
        (make_cards("CAR", CDELT1=-2.0, CDELT2=2.0, CRPIX2=3.0), "that it has at the centre"),
        (make_cards("HPX", CRPIX2=-3000.0), "reproject the map to TAN"),
    ],
)
def test_non_square_or_non_flat_geometries_are_rejected(cards, cause):
    save_shear(cards)
    assert cause in run_expecting_rejection(MASSMAP)
