import numpy as np
import pytest
from astropy.io import fits
from scipy.stats import skew

from helpers import ARCMIN, compute_shear, read_image, run_command, save_images
from lensing import compute_multipoles, evaluate_power_law, save_spectrum


def test_mock_maps_match_input_spectrum_and_are_skewed():
    save_spectrum()
    run_command(
        "s3data simulate-kappa --count 64 --size 128 --pixel-arcmin 1 --spectrum cl.txt -o k.fits"
    )
    kappa = read_image("k.fits")
    ell = compute_multipoles(kappa.shape, 1)
    ratio = (abs(np.fft.fft2(kappa)) ** 2).mean(0) * (ARCMIN / 128) ** 2 / evaluate_power_law(ell)
    for low, high in [(400, 1500), (1500, 5000), (5000, 15000)]:
        assert ratio[(ell > low) & (ell < high)].mean() == pytest.approx(1, abs=0.06)
    assert np.mean((kappa - kappa.mean()) ** 3) > kappa.std() ** 3


def test_shear_is_simulated_before_cropping_with_noise_per_component():
    kappa = np.random.default_rng(0).normal(size=(4, 90, 75))
    sigma = np.full((60, 51), 0.01)
    sigma[3] = np.inf
    like = save_images(
        "like.fits", G1=0 * kappa[0, :60, :51], G2=0 * kappa[0, :60, :51], SIGMA=sigma
    )
    run_command(
        "s3data simulate-shear", save_images("k.fits", KAPPA=kappa), "--like", like, "-o s.fits"
    )
    gamma = read_image("s.fits", "G1") + 1j * read_image("s.fits", "G2")
    noise = np.delete(gamma - compute_shear(kappa)[:, 15:75, 12:63], 3, axis=1)
    assert [noise.real.std(), noise.imag.std()] == pytest.approx([0.01, 0.01], rel=0.03)
    assert not gamma[:, 3].any()


def test_mock_rms_scales_with_cosmology_and_source_redshift():
    def simulate_kappa_rms(options):
        run_command(
            "s3data simulate-kappa --count 6 --size 192 --pixel-arcmin 1 -o k.fits", options
        )
        return read_image("k.fits").std()

    baseline = simulate_kappa_rms("")
    # Fits to N-body simulations: the rms scales approximately as sigma8^1.3 Omega_m^0.7 z^0.8.
    assert simulate_kappa_rms("--sigma8 0.984") / baseline == pytest.approx(1.2**1.3, rel=0.08)
    assert simulate_kappa_rms("--omega-m 0.372") / baseline == pytest.approx(1.2**0.7, rel=0.08)
    assert simulate_kappa_rms("--source-redshift 1.5") / baseline == pytest.approx(
        1.5**0.8, rel=0.08
    )


def test_mocks_are_independent_of_thread_count():
    for threads in (1, 3):
        run_command(
            f"s3data simulate-kappa --count 2 --size 75 --varied --threads {threads} -o {threads}"
        )
    np.testing.assert_allclose(read_image("1"), read_image("3"), atol=1e-6)


def test_default_mocks_match_n_body_power_and_skewness(data_directory):
    run_command("s3data simulate-kappa --count 12 --size 360 --pixel-arcmin 0.29 -o k.fits")
    kappa = read_image("k.fits")
    ell = compute_multipoles(kappa.shape, 0.29)
    power = (abs(np.fft.fft2(kappa)) ** 2).mean(0) * (0.29 * ARCMIN / 360) ** 2
    ratio = power / np.interp(ell, *np.loadtxt(data_directory / "kappatng_spectrum.txt").T)
    for low, high in [(700, 2000), (2000, 6000), (6000, 20000)]:
        assert ratio[(ell > low) & (ell < high)].mean() == pytest.approx(1, abs=0.25)
    expected_skewness = skew(fits.getdata(data_directory / "kappatng_kappa.fits"), axis=None)
    assert np.median(skew(kappa.reshape(12, -1), axis=1)) == pytest.approx(
        expected_skewness, rel=0.3
    )
