"""The simulator's noise, systematics and pointing have their stated properties."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import read_table, run_command, run_expecting_rejection, save_map


def simulate_zero_sky(*options):
    save_map(np.zeros(12), "dark.fits")
    run_command("s3data simulate-rings --sky dark.fits -o r.fits", *options)
    return read_table("r.fits")


@pytest.mark.parametrize("alpha", [1, 2.5])
def test_drifts_have_requested_knee_and_slope(alpha):
    scan = "--nside 8 --rings 2000 --sidelobe-rms 0"
    white = simulate_zero_sky(scan)
    drifting = simulate_zero_sky(scan, f"--knee 3 --alpha {alpha}")
    drift = np.repeat(np.array(drifting["SIGNAL"] - white["SIGNAL"]), white["WEIGHT"].astype(int))
    window = np.hanning(len(drift))
    power = abs(np.fft.rfft(window * drift)) ** 2 / np.sum(window**2)
    frequency = np.arange(len(power)) / 2000
    for centre in (0.3, 3):
        band = abs(frequency / centre - 1) < 0.3
        assert np.mean(power[band] / (3 / frequency[band]) ** alpha) == pytest.approx(1, rel=0.2)


def test_spins_per_ring_multiply_the_hits():
    one_spin, four_spins = (
        simulate_zero_sky(f"--nside 8 --rings 50 --sidelobe-rms 0 --spins-per-ring {count}")
        for count in (1, 4)
    )
    np.testing.assert_array_equal(four_spins["WEIGHT"], 4 * one_spin["WEIGHT"])
    np.testing.assert_allclose(four_spins["SIGNAL"], one_spin["SIGNAL"] / 2)


def test_glitches_and_jumps_have_requested_counts():
    scan = "--nside 8 --rings 400 --sidelobe-rms 0"
    baseline = simulate_zero_sky(scan)["SIGNAL"]
    glitches = simulate_zero_sky(scan, "--glitch-rate 0.02")["SIGNAL"] - baseline
    assert np.mean(glitches >= 29.9) == pytest.approx(0.02, rel=0.15)
    level = simulate_zero_sky(scan, "--jumps 6")["SIGNAL"] - baseline
    assert 6 <= np.sum(abs(np.diff(level)) > 1e-6) <= 12  # an observation can straddle a jump


def test_bandpass_error_scales_the_sky_but_not_the_dipole():
    save_map(np.ones(12), "flat.fits", coord="G")
    run_command(
        "s3data simulate-rings --nside 8 --rings 20 --noise 0 --sidelobe-rms 0 --sky flat.fits",
        "--dipole 2 --detectors 2 --bandpass-error 0.2 -o r.fits",
    )
    table = read_table("r-2.fits")
    dipole = 2 * hp.ang2vec(264.0, 48.25, lonlat=True) @ hp.pix2vec(8, table["PIXEL"])
    sky = table["SIGNAL"] - dipole
    assert np.ptp(sky) < 0.02
    assert abs(sky.mean() - 1) > 0.02


def test_side_lobe_rows_span_the_spin_axes():
    np.savetxt("axes.txt", [[240, 10, 0], [640, 50, 0], [1040, 90, 0]])
    fits.writeto("lobes.fits", np.tile(np.arange(20.0)[:, None], 4))
    table = simulate_zero_sky(
        "--nside 32 --rings 100 --noise 0 --spin-axes axes.txt --sidelobes lobes.fits"
    )
    assert np.diff(table["SIGNAL"]).min() > -1e-9
    directions = hp.pix2vec(32, table["PIXEL"][table["RING"] == 50])
    opening_angle = np.degrees(np.arccos(hp.ang2vec(50, 0, lonlat=True) @ directions))
    assert abs(opening_angle - 85).max() < 2
    np.savetxt("axes.txt", [[240, 10, 0], [200, 50, 0]])
    assert "ascending rings" in run_expecting_rejection(
        "s3data simulate-rings --spin-axes axes.txt -o x"
    )
