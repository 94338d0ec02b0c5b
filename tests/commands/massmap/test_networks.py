"""Accuracy of the pretrained networks, and training of new ones."""

import numpy as np
import pytest
from astropy.io import fits
from scipy.stats import skew

from helpers import ARCMIN, read_image, run_command, run_expecting_rejection, save_images
from lensing import compute_multipoles, measure_rmse, run_massmap, save_survey


@pytest.mark.parametrize(("arcmin", "density"), [(0.2, 150), (0.3, 60), (1, 10), (3, 30), (5, 150)])
def test_pretrained_networks_have_lower_rmse_than_wiener_on_cutouts(arcmin, density):
    run_command(
        f"s3data simulate-kappa --count 4 --size 256 --pixel-arcmin {arcmin} --seed 5 -o k.fits"
    )
    run_command(
        "s3data simulate-shear k.fits -o s.fits --like",
        save_survey("like.fits", (117, 131), arcmin, density),
    )
    unrolled, pnp, residual, wiener, ks = (
        measure_rmse("s.fits", "k.fits", "--method", method)
        for method in ("unrolled", "pnp", "pnp-residual", "wiener", "ks")
    )
    assert unrolled < min(pnp, residual)
    assert max(pnp, residual) < wiener < ks


@pytest.mark.parametrize(("arcmin", "density"), [(0.2, 3), (0.2, 150), (5, 3), (5, 150)])
def test_default_has_lower_rmse_than_wiener_at_range_limits(arcmin, density):
    run_command(
        f"s3data simulate-kappa --count 4 --size 200 --pixel-arcmin {arcmin} --seed 5 -o k.fits"
    )
    run_command(f"s3data simulate-shear k.fits --density {density} -o s.fits")
    assert measure_rmse("s.fits", "k.fits") < measure_rmse("s.fits", "k.fits", "--method wiener")


def test_plug_and_play_matches_wiener_with_mostly_empty_pixels():
    run_command("s3data simulate-kappa --count 4 --size 256 --pixel-arcmin 0.2 --seed 5 -o k.fits")
    run_command("s3data simulate-shear k.fits --density 5 -o s.fits")
    assert measure_rmse("s.fits", "k.fits", "--method pnp") < 1.01 * measure_rmse(
        "s.fits", "k.fits", "--method wiener"
    )


def test_posterior_samples_match_true_variance_and_skewness(samples):
    files = samples / "shear.fits", samples / "kappa.fits"
    wiener = measure_rmse(*files, "--method wiener")
    error = measure_rmse(*files, "--method dlposterior --samples 8")
    posterior_samples = read_image("result.fits", "SAMPLES")
    assert error < wiener
    assert posterior_samples.shape == (16, 96, 96)
    assert posterior_samples.std() == pytest.approx(read_image(files[1]).std(), rel=0.2)
    assert skew(posterior_samples, axis=None) > 0.5 * skew(read_image(files[1]), axis=None)
    assert np.sqrt(np.mean(read_image("result.fits", "SPREAD") ** 2)) == pytest.approx(
        error, rel=0.2
    )


@pytest.mark.parametrize("method", ["unrolled", "wiener", "mcalens"])
def test_pure_noise_gives_near_zero_map(method):
    g1, g2 = 0.1 * np.random.default_rng(0).normal(size=(2, 128, 128))
    noise = save_images("noise.fits", G1=g1, G2=g2, SIGMA=np.full_like(g1, 0.1))
    assert run_massmap(noise, "--method", method).std() < 0.002


def test_low_noise_outlier_pixels_do_not_degrade_default(samples):
    sigma = read_image(samples / "shear.fits", "SIGMA")
    sigma[10::30, 10::30] = 0.002
    like = save_images("like.fits", G1=0 * sigma, G2=0 * sigma, SIGMA=sigma)
    run_command("s3data simulate-shear", samples / "kappa.fits", "--like", like, "-o s.fits")
    assert measure_rmse("s.fits", samples / "kappa.fits") < 1.02 * measure_rmse(
        samples / "shear.fits", samples / "kappa.fits"
    )


SMALL_NETWORK = "--widths 8,12 --crop 32"


@pytest.mark.parametrize(
    ("kind", "method", "max_ratio"),
    [
        ("denoiser", "pnp", 0.9),
        ("denoiser --residual", "pnp-residual", 0.995),
        ("unrolled --iterations 2", "unrolled", 0.99),
        ("deepmass", "deepmass", 0.99),
    ],
)
def test_training_reduces_rmse_and_model_selects_method(samples, kind, method, max_ratio):
    shear, kappa = samples / "shear.fits", samples / "kappa.fits"
    run_command(
        f"s3train {kind} {SMALL_NETWORK} --steps 1 --learning-rate 1e-9 --like", shear, "-o raw"
    )
    run_command(
        f"s3train {kind} {SMALL_NETWORK} --steps 300 --learning-rate 4e-3 --like",
        shear,
        "-o trained",
    )
    assert measure_rmse(shear, kappa, "--model trained") < max_ratio * measure_rmse(
        shear, kappa, "--model raw"
    )
    assert fits.getval("result.fits", "METHOD") == method


def test_variance_model_predicts_pixel_errors(samples):
    shear = samples / "shear.fits"
    run_command(
        f"s3train variance --method pnp --iterations 2 {SMALL_NETWORK}",
        "--steps 200 --learning-rate 4e-3 --like",
        shear,
        "-o v",
    )
    run_command(
        "s3infer massmap --method pnp --iterations 2 --variance-model v --calibration-maps 19",
        shear,
        "-o k",
    )
    error, spread = read_image("k") - read_image(samples / "kappa.fits"), read_image("k", "SPREAD")
    is_high_spread = spread > np.quantile(spread, 0.8)
    assert error[is_high_spread].std() > 1.3 * error[~is_high_spread].std()
    assert np.std(error / spread) == pytest.approx(1, abs=0.2)


def test_last_maps_are_held_out_of_training():
    run_command("s3data simulate-kappa --count 10 --size 64 -o k.fits")
    maps = read_image("k.fits").astype(np.float32)
    np.save("a.npy", maps)
    maps[-1] *= 3
    np.save("b.npy", maps)
    a, b = (
        run_command(
            f"s3train unrolled {name}.npy --pixel-arcmin 0.5 {SMALL_NETWORK} --steps 20 -o m"
        )
        for name in "ab"
    )
    assert a["final_loss"] == b["final_loss"]
    assert a["validation_loss"] != b["validation_loss"]


def test_deepmass_is_rejected_for_different_mask(samples):
    run_command(
        f"s3train deepmass {SMALL_NETWORK} --steps 1 --like", samples / "shear.fits", "-o m"
    )
    message = run_expecting_rejection(
        "s3infer massmap --model m -o k", save_survey("s.fits", (96, 96))
    )
    assert "another mask" in message
    assert "s3train deepmass --like" in message


def test_model_of_wrong_kind_is_rejected(samples):
    run_command(f"s3train denoiser {SMALL_NETWORK} --steps 1 -o m")
    assert "'denoiser', but 'unrolled'" in run_expecting_rejection(
        "s3infer massmap --method unrolled --model m -o k", samples / "shear.fits"
    )


@pytest.mark.parametrize(
    ("arcmin", "sigma", "cause"), [(20, 0.003, "pixels"), (0.5, 1e-4, "noise")]
)
def test_model_is_rejected_outside_training_range(arcmin, sigma, cause):
    flat = np.zeros((16, 16))
    message = run_expecting_rejection(
        "s3infer massmap",
        save_images("s.fits", arcmin, G1=flat, G2=flat, SIGMA=flat + sigma),
        "-o k.fits",
    )
    assert cause in message
    assert "s3train unrolled --like" in message


@pytest.mark.parametrize(
    ("survey", "expected_rmse", "max_ratio"), [("full", 0.02254, 0.93), ("bright", 0.02409, 0.945)]
)
def test_kappatng_rmse_meets_targets(data_directory, survey, expected_rmse, max_ratio):
    files = data_directory / f"kappatng_shear_{survey}.fits", data_directory / "kappatng_kappa.fits"
    wiener = measure_rmse(
        *files, "--method wiener --spectrum", data_directory / "kappatng_spectrum.txt"
    )
    assert wiener == pytest.approx(expected_rmse, rel=0.01)  # an independent float64 solution
    assert measure_rmse(*files) <= max_ratio * wiener
    assert measure_rmse(*files, "--method pnp") <= (max_ratio + 0.025) * wiener
    assert (
        measure_rmse(*files, "--method mcalens") < measure_rmse(*files, "--method wiener") < wiener
    )


def test_massivenus_cutout_rmse_is_below_wiener(data_directory):
    truth = data_directory / "massivenus_kappa.fits"
    kappa = fits.getdata(truth).astype(float)
    ell = compute_multipoles(kappa.shape, 0.4).ravel()[1:]
    power = (abs(np.fft.fft2(kappa)) ** 2).ravel()[1:] * (0.4 * ARCMIN) ** 2 / kappa.size
    band = np.unique(np.round(3 * np.log(ell)), return_inverse=True)[1]
    np.savetxt(
        "cl.txt",
        np.c_[np.bincount(band, ell), np.bincount(band, power)] / np.bincount(band)[:, None],
    )
    run_command(
        "s3data simulate-shear",
        truth,
        "--like",
        save_survey("like.fits", (200, 200), 0.4),
        "-o s.fits",
    )
    assert measure_rmse("s.fits", truth) <= 0.97 * measure_rmse(
        "s.fits", truth, "--method wiener --spectrum cl.txt"
    )
