"""Helpers for the mass-mapping tests."""

import numpy as np

from helpers import (
    ARCMIN,
    make_frequency_grid,
    make_shear_kernel,
    read_image,
    run_command,
    save_images,
)


def run_massmap(*arguments):
    run_command("s3infer massmap", *arguments, "--no-bounds -o result.fits")
    return read_image("result.fits")


def measure_rmse(shear, truth, *options):
    return run_command(
        "s3infer massmap", shear, "--truth", truth, *options, "--no-bounds -o result.fits"
    )["rmse"]


def compute_multipoles(shape, pixel_arcmin):
    return 2 * np.pi * np.hypot(*make_frequency_grid(shape)) / (pixel_arcmin * ARCMIN)


def evaluate_power_law(ell):
    return 2e-10 * (np.maximum(ell, 10) / 2000) ** -1.5


def save_spectrum():
    ell = np.geomspace(10, 1e5, 20)
    np.savetxt("cl.txt", np.c_[ell, evaluate_power_law(ell)])


def save_padded_shear(
    shape=(72, 80), rows=slice(18, 50), columns=slice(20, 65), noise=(0.02, 0.2), gamma=0
):
    """Saves padded.fits, whose masked border is so wide that the programs add no padding."""
    rng = np.random.default_rng(0)
    sigma = np.zeros(shape)
    size = sigma[rows, columns].shape
    sigma[rows, columns] = rng.uniform(*noise, size) * (rng.random(size) > 0.1)
    gamma = gamma + np.maximum(sigma, 0.1 * (sigma == 0)) * (rng.normal(size=(*shape, 2)) @ [1, 1j])
    save_images("padded.fits", G1=gamma.real, G2=gamma.imag, SIGMA=sigma)
    return gamma * (sigma > 0), sigma


def compute_weights(sigma):
    return np.divide(1, sigma**2, out=np.zeros_like(sigma), where=sigma > 0)


def compute_mode_power(shape):
    """Returns the variance of each Fourier mode for the saved spectrum and 0.5 arcmin pixels."""
    return evaluate_power_law(compute_multipoles(shape, 0.5)) / (0.5 * ARCMIN) ** 2


def subtract_mean(kappa, sigma):
    return kappa - kappa[..., sigma > 0].mean(-1)[..., None, None]


def save_survey(path, shape, arcmin=0.5, density=30):
    sigma = np.full(shape, 0.27 / np.sqrt(density) / arcmin)
    return save_images(path, arcmin, G1=0 * sigma, G2=0 * sigma, SIGMA=sigma)


def apply_shear_adjoint(gamma):
    return np.fft.ifft2(make_shear_kernel(gamma.shape).conj() * np.fft.fft2(gamma)).real


def apply_filter(values, response):
    return np.fft.ifft2(response * np.fft.fft2(values)).real
