"""Method-independent inputs, outputs and summaries of `s3infer massmap`."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from scipy.ndimage import gaussian_filter
from scipy.stats import skew

from helpers import (
    compute_shear,
    make_shear_kernel,
    read_image,
    run_command,
    run_expecting_rejection,
    run_process,
    save_images,
)
from lensing import (
    measure_rmse,
    run_massmap,
    save_spectrum,
)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeffell,cl\r\n" + text.replace(" ", ",").replace("\n", "\r\n\r\n"),
        lambda text: "My spectrum\n" + text.replace(" ", ";").replace(".", ","),
        lambda text: (
            "cl,ell\n" + "\n".join(",".join(row.split()[::-1]) for row in text.splitlines())
        ),
        lambda text: "\n".join(reversed(text.replace(" ", "\t").splitlines())),
    ],
)
def test_spectrum_text_variants_give_same_map(samples, reformat):
    save_spectrum()
    Path("other.txt").write_text(reformat(Path("cl.txt").read_text()), encoding="utf-8")
    clean, other = (
        run_massmap(samples / "shear.fits", "--method wiener --spectrum", name)
        for name in ("cl.txt", "other.txt")
    )
    np.testing.assert_array_equal(other, clean)


def test_spectrum_with_thousands_separator_is_rejected(samples):
    Path("cl.txt").write_text("100 3e-9\n500 1e-9\n1.000 4e-10\n2.000 2e-10\n")
    assert "out of order" in run_expecting_rejection(
        "s3infer massmap --spectrum cl.txt -o k", samples / "shear.fits"
    )


@pytest.mark.heavy
def test_maps_and_bounds_are_independent_of_thread_count():
    run_command("s3data simulate-kappa --count 7 --size 40 -o k.fits")
    run_command("s3data simulate-shear k.fits -o s.fits")
    for threads in (1, 3, 4):
        run_command(
            f"s3infer massmap s.fits --calibration-maps 20 --threads {threads} -o {threads}"
        )
    for name in ("KAPPA", "UPPER", "SNR"):
        np.testing.assert_allclose(read_image("3", name), read_image("1", name), atol=1e-4)
        np.testing.assert_allclose(read_image("4", name), read_image("1", name), atol=1e-4)


def test_score_is_the_rmse_over_observed_pixels(samples):
    reported = measure_rmse(samples / "shear.fits", samples / "kappa.fits")
    error = (read_image("result.fits") - read_image(samples / "kappa.fits"))[
        :, read_image("result.fits", "MASK") > 0
    ]
    assert reported == pytest.approx(np.sqrt(error.var(axis=1).mean()), rel=1e-5)


def test_wcs_sets_pixel_size_and_is_copied_to_result(samples):
    wcs = {
        "CTYPE1": "RA---TAN",
        "CTYPE2": "DEC--TAN",
        "CRVAL1": 12.5,
        "CD1_2": 0.5 / 60,
        "CD2_1": 0.5 / 60,
    }
    with fits.open(samples / "shear.fits") as hdus:
        for hdu in hdus[1:]:
            del hdu.header["PIXSCALE"]
            hdu.header.update(wcs)
        hdus.writeto("wcs.fits")
    expected = run_massmap(samples / "shear.fits", "--method ks")
    np.testing.assert_allclose(run_massmap("wcs.fits --method ks"), expected, atol=1e-7)
    assert {key: fits.getval("result.fits", key, "KAPPA") for key in wcs} == pytest.approx(wcs)


@pytest.mark.parametrize("shape", [(1, 101), (37, 1), (2, 2), (29, 43)])
def test_any_map_shape_gives_all_output_images(shape):
    sigma = np.full(shape, 0.1)
    g1, g2 = 0.1 * np.random.default_rng(0).normal(size=(2, *shape))
    run_command(
        "s3infer massmap --calibration-maps 20 -o k.fits",
        save_images("s.fits", G1=g1, G2=g2, SIGMA=sigma),
    )
    images = {
        name: read_image("k.fits", name)
        for name in ("KAPPA", "LOWER", "UPPER", "MASK", "SPREAD", "BMODE", "SNR")
    }
    assert {values.shape for values in images.values()} == {shape}
    assert np.isfinite(list(images.values())).all()
    assert np.all((images["LOWER"] <= images["KAPPA"]) & (images["KAPPA"] <= images["UPPER"]))


@pytest.mark.parametrize(
    ("signs", "expected_message"),
    [
        ((1, 1), "plausible"),
        ((-1, 1), "with --flip-e1"),
        ((1, -1), "with --flip-e2"),
        ((-1, -1), "--flip-e1 --flip-e2"),
        ((0, 0), "too little signal"),
    ],
)
@pytest.mark.heavy
def test_sign_check_suggests_flip(signs, expected_message):
    run_command("s3data simulate-kappa --size 256 --pixel-arcmin 1 -o k.fits")
    gamma = compute_shear(read_image("k.fits"))
    n1, n2 = 0.04 * np.random.default_rng(0).normal(size=(2, 256, 256))
    save_images(
        "s.fits",
        1,
        G1=signs[0] * gamma.real + n1,
        G2=signs[1] * gamma.imag + n2,
        SIGMA=0 * n1 + 0.04,
    )
    assert (
        expected_message
        in run_command("s3infer massmap s.fits --method ks --no-bounds -o a")["signs"]
    )
    result = run_process("s3infer massmap s.fits --method ks --no-bounds --quiet -o b")
    assert ("warning" in result.stderr) == ("--flip" in expected_message)


def test_sign_check_matches_numpy_on_real_catalogues(data_directory):
    flipped = (
        "s3data bin --pixel-arcmin 1 -o s.fits",
        data_directory / "mock_catalog_flipped_e1.fits",
    )
    assert "with --flip-e1" in run_command(*flipped)["signs"]
    assert run_command(*flipped, "--flip-e1")["signs"] == "plausible"
    cosmos = run_command(
        "s3data bin --pixel-arcmin 1 -o s.fits", data_directory / "cosmos_catalog.fits"
    )
    gamma = np.pad(read_image("s.fits", "G1") + 1j * read_image("s.fits", "G2"), 16)
    modes = np.fft.ifft2(make_shear_kernel(gamma.shape).conj() * np.fft.fft2(gamma))
    observed_modes = gaussian_filter(modes, 1.5, mode="wrap")[
        np.pad(read_image("s.fits", "SIGMA"), 16) > 0
    ]
    expected = observed_modes.real.var() / observed_modes.imag.var(), skew(observed_modes.real)
    assert (cosmos["e_over_b"], cosmos["skewness"]) == pytest.approx(expected, abs=0.02)
    assert cosmos["signs"] == "plausible"
