import numpy as np
import pytest
from astropy.io import fits
from scipy.optimize import brentq
from scipy.special import rel_entr
from scipy.stats import binom

from helpers import read_image, run_command, run_expecting_rejection, save_images
from lensing import save_survey, subtract_mean


@pytest.fixture
def predictions():
    """Saves external predictions with asymmetric bounds. Returns errors, half-widths and mask."""
    rng = np.random.default_rng(0)
    truth = rng.standard_t(4, (150, 12, 17))
    kappa = 5 + 0.5 * truth + 0.2 * rng.normal(size=truth.shape)
    below, above = rng.uniform(0.2, 2, (2, *truth.shape))
    mask = 1.0 * (rng.random((12, 17)) > 0.2)
    save_images("truth.fits", KAPPA=truth)
    save_images("pred.fits", KAPPA=kappa, LOWER=kappa - below, UPPER=kappa + above, MASK=mask)
    midpoint = subtract_mean(kappa, mask) + (above - below) / 2
    return abs(subtract_mean(truth, mask) - midpoint), (above + below) / 2, mask > 0


def calibrate_predictions(options):
    run_command("s3train calibration truth.fits --predictions pred.fits -o cal.fits", options)
    summary = run_command(
        "s3infer bounds pred.fits --calibration cal.fits --truth truth.fits -o k.fits"
    )
    return summary, (read_image("k.fits", "UPPER") - read_image("k.fits", "LOWER")) / 2


def test_cqr_uses_per_pixel_order_statistic(predictions):
    error, half_width, _ = predictions
    rank = int(np.ceil(151 * 0.9)) - 1
    scaled = half_width * np.sort(error / half_width, axis=0)[rank]
    np.testing.assert_allclose(
        calibrate_predictions("--rule cqr --alpha 0.1")[1], scaled, rtol=1e-4
    )
    shifted = half_width + np.sort(error - half_width, axis=0)[rank]
    result = calibrate_predictions("--rule cqr --alpha 0.1 --adjust shift")[1]
    np.testing.assert_allclose(result, np.maximum(shifted, 0), atol=1e-5)


def compute_hoeffding_bentkus_bound(mean, alpha=0.05, n=150):
    hoeffding = np.exp(-n * (rel_entr(mean, alpha) + rel_entr(1 - mean, 1 - alpha)))
    return min(hoeffding, np.e * binom.cdf(np.ceil(n * mean), n, alpha))


@pytest.mark.parametrize(
    ("rule", "max_risk"),
    [
        ("crc", (0.05 * 151 - 1) / 150),
        ("rcps", brentq(lambda x: compute_hoeffding_bentkus_bound(x) - 0.1, 0, 0.05)),
    ],
)
def test_risk_control_selects_minimum_valid_scale(predictions, rule, max_risk):
    error, half_width, observed = predictions
    scores = np.sort((error / half_width)[:, observed], axis=None)
    scale = scores[-1 - int(max_risk * scores.size)]
    summary, result = calibrate_predictions(f"--rule {rule}")
    np.testing.assert_allclose(result, scale * half_width, rtol=5e-4)
    assert max_risk - 2e-4 < summary["miscoverage"] <= max_risk


def test_negative_shift_keeps_bounds_ordered(predictions):
    result = calibrate_predictions("--alpha 0.8 --adjust shift")[1]
    assert read_image("cal.fits", "ADJUSTMENT").max() < -0.2
    assert result.min() == 0


def test_point_predictions_get_constant_width_bounds(predictions):
    np.save("points.npy", read_image("pred.fits"))
    run_command(
        "s3train calibration truth.fits --predictions points.npy --pixel-arcmin 0.5 -o cal.fits"
    )
    summary = run_command(
        "s3infer bounds points.npy --calibration cal.fits --truth truth.fits -o k.fits"
    )
    np.testing.assert_allclose(
        read_image("k.fits", "UPPER") - read_image("k.fits"), summary["mean_width"] / 2, rtol=1e-4
    )
    assert summary["miscoverage"] == pytest.approx((0.05 * 151 - 1) / 150, abs=2e-4)
    assert "without bounds" in run_expecting_rejection(
        "s3infer bounds pred.fits --calibration cal.fits -o x"
    )


@pytest.mark.parametrize(
    ("options", "min_count"),
    [
        ("--count 18", 19),
        ("--count 98 --rule cqr --alpha 0.01", 99),
        ("--count 44 --rule rcps", 45),
        ("--count 0", 19),
    ],
)
def test_too_few_maps_are_rejected(samples, options, min_count):
    message = run_expecting_rejection(
        "s3train calibration --method ks -o c --like", samples / "shear.fits", options
    )
    assert f"needs at least {min_count}" in message


@pytest.mark.parametrize(("method", "rule"), [("unrolled", "crc"), ("ks", "cqr")])
@pytest.mark.heavy
def test_400_maps_give_nominal_coverage_on_held_out_maps(method, rule):
    run_command(
        "s3data simulate-kappa --count 400 --size 56 --pixel-arcmin 1.5 --seed 1 -o known.fits"
    )
    run_command(
        "s3data simulate-kappa --count 400 --size 56 --pixel-arcmin 1.5 --seed 2 -o fresh.fits"
    )
    like = save_survey("like.fits", (32, 32), 1.5)
    run_command(
        f"s3train calibration known.fits --method {method} --rule {rule} --like", like, "-o c.fits"
    )
    run_command("s3data simulate-shear fresh.fits --like", like, "-o s.fits")
    summary = run_command(
        f"s3infer massmap s.fits --method {method} --calibration c.fits --truth fresh.fits -o k"
    )

    truth = subtract_mean(read_image("fresh.fits")[:, 12:44, 12:44], np.ones((32, 32)))
    is_uncovered = (truth < read_image("k", "LOWER")) | (truth > read_image("k", "UPPER"))
    sampling_error = np.sqrt(2) * is_uncovered.mean((1, 2)).std() / 20
    assert 0.04 < is_uncovered.mean() < 0.05 + 2 * sampling_error
    assert summary["miscoverage"] == pytest.approx(is_uncovered.mean(), abs=1e-5)
    for name, values in [("true", truth), ("mapped", read_image("k"))]:
        is_peak = values > np.quantile(values, 0.95, axis=(1, 2), keepdims=True)
        assert summary[f"miscoverage_{name}_peaks"] == pytest.approx(
            is_uncovered[is_peak].mean(), abs=1e-3
        )


@pytest.mark.parametrize(
    "method",
    [
        "pnp",
        "pnp-residual",
        "dlposterior --samples 8 --iterations 2",
        "mcalens --iterations 4",
        "wiener",
        "ks",
    ],
)
@pytest.mark.heavy
def test_every_method_reaches_nominal_coverage(samples, method):
    summary = run_command(
        f"s3infer massmap --method {method} --calibration-maps 12 --alpha 0.2 -o k",
        samples / "shear.fits",
        "--truth",
        samples / "kappa.fits",
    )
    assert summary["miscoverage"] == pytest.approx((0.2 * 13 - 1) / 12, abs=0.05)


@pytest.mark.heavy
def test_saved_calibration_requires_same_survey_and_model(samples):
    shear, ks = samples / "shear.fits", "s3infer massmap --method ks --calibration c.fits"
    run_command(
        "s3infer massmap --method ks --calibration-maps 25 --save-calibration c.fits -o a", shear
    )
    run_command(ks, shear, "-o b")
    np.testing.assert_array_equal(read_image("a", "UPPER"), read_image("b", "UPPER"))
    assert fits.getval("b", "CALMAPS") == 25

    sigma = read_image(shear, "SIGMA")
    masked_sigma = sigma * (np.arange(96) > 0)
    for cause, noise, arcmin in [
        ("noise", 1.01 * sigma, 0.5),
        ("mask", masked_sigma, 0.5),
        ("field size", sigma[1:], 0.5),
        ("pixel size", sigma, 0.6),
    ]:
        other = save_images("other.fits", arcmin, G1=noise, G2=noise, SIGMA=noise)
        assert f"another {cause}" in run_expecting_rejection(ks, other, "-o x")
    assert "another model" in run_expecting_rejection(ks, shear, "--smoothing-arcmin 3 -o x")
    assert "--alpha 0.05" in run_expecting_rejection(ks, shear, "--alpha 0.1 -o x")
    assert "method ks, not unrolled" in run_expecting_rejection(
        "s3infer massmap --calibration c.fits -o x", shear
    )
    assert "is not a calibration" in run_expecting_rejection(
        "s3infer massmap -o x --calibration", shear, shear
    )

    run_command("s3train calibration --count 19 --like", shear, "-o c.fits")
    run_command("s3train unrolled --steps 1 --widths 4 --crop 8 -o m")
    assert "another model" in run_expecting_rejection(
        "s3infer massmap --model m --calibration c.fits -o x", shear
    )


@pytest.mark.heavy
def test_default_bounds_of_pure_noise_contain_zero():
    g1, g2 = 0.05 * np.random.default_rng(0).normal(size=(2, 48, 48))
    run_command("s3infer massmap -o k", save_images("s.fits", 1, G1=g1, G2=g2, SIGMA=0 * g1 + 0.05))
    assert np.all((read_image("k", "LOWER") < 0) & (read_image("k", "UPPER") > 0))


def test_default_bounds_cover_n_body_map(data_directory):
    command = (
        "s3infer massmap -o k",
        data_directory / "kappatng_shear_bright.fits",
        "--truth",
        data_directory / "kappatng_kappa.fits",
    )
    default, wiener = run_command(*command), run_command(*command, "--method wiener")
    assert 0.025 < default["miscoverage"] < 0.07
    assert default["mean_width"] < wiener["mean_width"]
