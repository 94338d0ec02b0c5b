"""The methods without a network, against float64 references."""

import numpy as np
import pytest
from scipy.ndimage import convolve1d, gaussian_filter
from scipy.sparse.linalg import LinearOperator, cg

from helpers import (
    compute_shear,
    make_frequency_grid,
    make_shear_kernel,
    read_image,
    run_command,
    save_images,
)
from lensing import (
    apply_filter,
    apply_shear_adjoint,
    compute_mode_power,
    compute_weights,
    run_massmap,
    save_padded_shear,
    save_spectrum,
    subtract_mean,
)


def test_kaiser_squires_and_its_b_mode_match_numpy():
    gamma, sigma = save_padded_shear()
    width = 2.4 / 0.5 / np.sqrt(8 * np.log(2))
    smoothing_kernel = np.exp(
        -2 * (np.pi * width * np.hypot(*make_frequency_grid(gamma.shape))) ** 2
    )
    expected = np.fft.ifft2(
        smoothing_kernel * make_shear_kernel(gamma.shape).conj() * np.fft.fft2(gamma)
    )
    np.testing.assert_allclose(
        run_massmap("padded.fits --method ks"), subtract_mean(expected.real, sigma), atol=1e-6
    )
    np.testing.assert_allclose(
        read_image("result.fits", "BMODE"), subtract_mean(expected.imag, sigma), atol=1e-6
    )
    np.testing.assert_array_equal(read_image("result.fits", "MASK"), sigma > 0)


def test_snr_of_pure_noise_has_unit_variance():
    rng = np.random.default_rng(0)
    sigma = np.geomspace(0.02, 0.4, 90) * np.ones((70, 1))
    sigma[20:50, 30:60] = 0
    g1, g2 = sigma * rng.normal(size=(2, 300, 70, 90))
    run_massmap(save_images("s.fits", G1=g1, G2=g2, SIGMA=sigma), "--method ks")
    significance = read_image("result.fits", "SNR")
    assert abs(significance).max() < 6
    np.testing.assert_allclose(significance.std(0)[sigma > 0], 1, atol=0.2)
    assert significance[:, sigma > 0].std() == pytest.approx(1, abs=0.02)


def test_wiener_matches_a_float64_solution():
    gamma, sigma = save_padded_shear()
    save_spectrum()
    weight = compute_weights(sigma)
    power = compute_mode_power(gamma.shape)

    def apply_matrix(flat):
        kappa = flat.reshape(gamma.shape)
        return (
            apply_shear_adjoint(weight * compute_shear(kappa)) + apply_filter(kappa, 1 / power)
        ).ravel()

    operator = LinearOperator((gamma.size,) * 2, apply_matrix)
    expected = cg(operator, apply_shear_adjoint(weight * gamma).ravel(), rtol=1e-10)[0].reshape(
        gamma.shape
    )
    result = run_massmap("padded.fits --method wiener --spectrum cl.txt")
    np.testing.assert_allclose(result, expected - expected[sigma > 0].mean(), atol=1e-5)


def smooth_with_spline(values, scale):
    taps = np.zeros(4 * 2**scale + 1)
    taps[:: 2**scale] = np.array([1, 4, 6, 4, 1]) / 16
    return convolve1d(convolve1d(values, taps, 0, mode="wrap"), taps, 1, mode="wrap")


def compute_starlets(values, scale_count=4):
    details = []
    for scale in range(scale_count):
        coarse = smooth_with_spline(values, scale)
        details.append(values - smooth_with_spline(coarse, scale))
        values = coarse
    return np.array(details)


def test_mcalens_matches_starlets_in_real_space():
    y, x = np.indices((72, 80))
    peak = 0.6 / (1 + ((y - 30) ** 2 + (x - 40) ** 2) / 4)
    gamma, sigma = save_padded_shear(noise=(0.05, 0.1), gamma=compute_shear(peak))
    save_spectrum()
    min_sigma, power = sigma[sigma > 0].min(), compute_mode_power(gamma.shape)
    power[0, 0] = 0
    weight = min_sigma**2 * compute_weights(sigma)

    def backproject_residual(factors, kappa):
        return apply_shear_adjoint(factors * (gamma - compute_shear(kappa)))

    smooth = gaussian_filter(apply_shear_adjoint(gamma), 15, mode="wrap", truncate=8)
    gains = np.linalg.norm(compute_starlets(1.0 * (x + y == 0)), axis=(1, 2))
    thresholds = min_sigma * gains * [5.5, 4.5, 4.5, 4.5]
    support = (
        compute_starlets(smooth + backproject_residual(weight**0.5, smooth))
        > thresholds[:, None, None]
    )
    peaks = gaussian = 0 * peak
    for _ in range(16):
        details, step = (
            support * compute_starlets(backproject_residual(weight**0.5, peaks + gaussian)),
            0 * peak,
        )
        for scale in reversed(range(4)):
            step = smooth_with_spline(step, scale) + details[scale]
        peaks = np.maximum(0, peaks + step)
        gaussian = apply_filter(
            gaussian + backproject_residual(weight, peaks + gaussian),
            power / (power + min_sigma**2),
        )
    assert peaks.max() > 0.2
    result = run_massmap("padded.fits --method mcalens --spectrum cl.txt")
    np.testing.assert_allclose(result, subtract_mean(peaks + gaussian, sigma), atol=1e-5)


def compute_gaussian_posterior(gamma, sigma):
    """Returns the mean and variance of the mean-subtracted map, from dense matrices."""
    size, shape = sigma.size, sigma.shape
    power = compute_mode_power(shape)
    power[0, 0] = 0
    prior = apply_filter(np.eye(size).reshape(size, *shape), power)
    observed_shear = compute_shear(prior)[:, sigma > 0]
    cross = np.hstack([observed_shear.real, observed_shear.imag])
    shear_covariance = compute_shear(cross.T.reshape(-1, *shape))[:, sigma > 0]
    gain = np.linalg.solve(
        np.hstack([shear_covariance.real, shear_covariance.imag])
        + np.diag(np.tile(sigma[sigma > 0] ** 2, 2)),
        cross.T,
    ).T
    mean = gain @ np.r_[gamma.real[sigma > 0], gamma.imag[sigma > 0]]
    covariance = prior.reshape(size, size) - gain @ cross.T
    average = (sigma > 0).ravel() / (sigma > 0).sum()
    variance = covariance.diagonal() - 2 * covariance @ average + average @ covariance @ average
    return subtract_mean(mean.reshape(shape), sigma), variance.reshape(shape)


@pytest.mark.heavy
def test_gaussian_prior_samples_match_wiener_mean_and_variance():
    gamma, sigma = save_padded_shear((48, 48), slice(16, 32), slice(16, 32), noise=(0.02, 0.05))
    save_spectrum()
    mean, variance = compute_gaussian_posterior(gamma, sigma)
    result = run_massmap(
        "padded.fits --method dlposterior --gaussian-prior --spectrum cl.txt --samples 600"
    )
    samples, spread = read_image("result.fits", "SAMPLES"), read_image("result.fits", "SPREAD")
    np.testing.assert_allclose(result, mean, atol=1e-5)
    np.testing.assert_allclose(samples.mean(0), result, atol=1e-6)
    np.testing.assert_allclose(samples.std(0), spread, rtol=1e-4)
    ratio = spread**2 / variance
    assert [ratio[sigma > 0].mean(), ratio[sigma == 0].mean()] == pytest.approx([1, 1], abs=0.04)
    np.testing.assert_allclose(
        ratio, 1, atol=0.4
    )  # five standard deviations for 300 antithetic pairs


def test_wiener_spread_matches_posterior_standard_deviation():
    gamma, sigma = save_padded_shear((48, 48), slice(16, 32), slice(16, 32), noise=(0.02, 0.05))
    save_spectrum()
    run_command(
        "s3infer massmap padded.fits --method wiener --spectrum cl.txt --calibration-maps 19 -o k"
    )
    ratio = read_image("k", "SPREAD") ** 2 / compute_gaussian_posterior(gamma, sigma)[1]
    assert [ratio[sigma > 0].mean(), ratio[sigma == 0].mean()] == pytest.approx([1, 1], abs=0.25)


@pytest.mark.heavy
def test_spectrum_fit_recovers_mock_amplitude():
    run_command("s3data simulate-kappa --count 8 --size 256 -o k.fits")
    run_command("s3data simulate-shear k.fits -o s.fits")
    summary = run_command("s3infer massmap s.fits --method wiener --no-bounds -o result.fits")
    assert summary["spectrum_amplitude"] == pytest.approx(1, abs=0.15)
