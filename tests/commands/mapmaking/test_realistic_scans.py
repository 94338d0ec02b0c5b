"""The default map-maker on scans with sub-pixel structure, drifts, glitches and mismatches."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import (
    read_table,
    run_command,
    run_expecting_rejection,
    run_skymap,
    save_map,
    save_table,
)

SMALL_SCAN = "s3data simulate-rings --nside 16 --rings 301"


def run_skymap_with_summary(*arguments):
    summary = run_command("s3infer skymap", *arguments, "-o map.fits")
    return summary, hp.read_map("map.fits", dtype=float)


def compute_band_power(error, first, last):
    power = hp.anafast(error - error.mean())
    return np.sum(((2 * np.arange(len(power)) + 1) * power)[first : last + 1])


def save_fine_sky(nside, subpixel_rms):
    rng = np.random.default_rng(0)
    ell = hp.Alm.getlm(4 * nside)[0]
    beam = hp.gauss_beam(2.5 * hp.nside2resol(nside), 4 * nside)[ell]
    sky = hp.alm2map(rng.normal(size=(len(ell), 2)) @ [1, 1j] * beam / (ell + 1) ** 1.2, 8 * nside)
    subpixel = sky - hp.ud_grade(hp.ud_grade(sky, nside), 8 * nside)
    save_map(subpixel_rms * sky / subpixel.std(), "sky.fits", coord="E")
    return f"--sky sky.fits --sky-nside {8 * nside}"


def scale_signal(source, factor, path):
    table = read_table(source)
    table["SIGNAL"] *= factor
    return save_table(table, path)


@pytest.mark.heavy
def test_subpixel_structure_is_not_fitted_as_side_lobes():
    scan = "s3data simulate-rings --nside 32 --rings 1024", save_fine_sky(32, 3.5)
    run_command(*scan, "--sidelobe-rms 0 -o clean.fits")
    run_command(*scan, "--offsets 1 -o rings.fits")
    ideal = run_skymap("clean.fits --method binned")
    summary, default = run_skymap_with_summary("rings.fits")
    assert summary["subpixel_amplitude"] == pytest.approx(1, abs=0.05)  # 1.1 with biased slopes
    assert summary["glitches_dropped"] == 0
    assert np.var(default - ideal) < 0.6 * np.var(
        run_skymap("rings.fits --method destripe") - ideal
    )


@pytest.mark.heavy
def test_narrow_side_lobe_peaks_are_not_split_between_crossing_rings():
    time, phase = np.mgrid[:128, :128]
    peaks = sum(
        np.exp(-((time - row) ** 2 / 4 + (phase - column) ** 2 / 50))
        for row, column in ((20, 25), (47, 90), (100, 40))
    )
    fits.writeto("peaks.fits", peaks)
    scan = "s3data simulate-rings --nside 16 --rings 512 --sidelobes peaks.fits"
    run_command(scan, "--sidelobe-rms 0 -o clean.fits")
    run_command(scan, "-o rings.fits")
    ideal = run_skymap("clean.fits --method binned")
    actual, destriped = run_skymap("rings.fits"), run_skymap("rings.fits --method destripe")
    assert np.var(actual - ideal) < 0.1 * np.var(destriped - ideal)


@pytest.mark.parametrize("options", ["--epochs 300", "--method decoder --epochs 300"])
@pytest.mark.heavy
def test_decoder_method_cleans_the_scan(options):
    scan = SMALL_SCAN, save_fine_sky(16, 10)
    run_command(*scan, "--sidelobe-rms 0 -o clean.fits")
    run_command(*scan, "-o rings.fits")
    ideal, destriped = (
        run_skymap("clean.fits --method binned"),
        run_skymap("rings.fits --method destripe"),
    )
    table = read_table("rings.fits")
    table["SIGNAL"][1000] += 1e5
    summary, actual = run_skymap_with_summary(save_table(table, "glitch.fits"), options)
    assert (summary["method"], summary["glitches_dropped"]) == ("decoder", 1)
    assert np.var(actual - ideal) < 0.6 * np.var(destriped - ideal)


def test_side_lobes_alone_are_not_fitted_as_subpixel_structure():
    run_command(
        SMALL_SCAN, "--noise 0 -o rings.fits --sky", save_map(np.zeros(12), "dark.fits", coord="E")
    )
    assert (
        run_skymap_with_summary("rings.fits --method auto --epochs 1")[0]["subpixel_amplitude"] == 0
    )


@pytest.mark.heavy
def test_template_side_lobes_are_not_fitted_as_subpixel_structure():
    zero_map = save_map(np.zeros(12), "dark.fits", coord="E")
    scan = "s3data simulate-rings --nside 32 --rings 2048 --noise 0 --sky", zero_map
    run_command(*scan, "-o template.fits")
    run_command(*scan, "--phase-shift 5 -o rings.fits")
    _, values = run_skymap_with_summary(
        "rings.fits --template template.fits --method auto --arch 1d --epochs 4"
    )
    assert np.var(values) < 1e-7


def test_internal_downweighting_does_not_change_output_weights():
    run_command(SMALL_SCAN, save_fine_sky(16, 10), "--sidelobe-rms 0 -o rings.fits")
    table = read_table("rings.fits")
    summary, values = run_skymap_with_summary("rings.fits --split odd-even --removed removed.fits")
    assert summary["subpixel_amplitude"] > 0.8
    hits = np.bincount(table["PIXEL"], table["WEIGHT"])
    weight, correction = hp.read_map("map.fits", field=(1, 2), dtype=float)
    np.testing.assert_allclose(weight, hits, rtol=1e-5)
    halves = sum(hp.read_map("map.fits", field=1, hdu=f"SPLIT{k}") for k in (1, 2))
    np.testing.assert_allclose(halves, hits, rtol=1e-5)
    assert read_table("removed.fits")["WEIGHT"].sum() == pytest.approx(hits.sum(), rel=1e-5)
    binned = np.bincount(table["PIXEL"], table["WEIGHT"] * table["SIGNAL"]) / hits
    np.testing.assert_allclose(values + correction, binned, atol=1e-4)


def test_auto_fits_neither_term_to_clean_data(samples):
    summary, _ = run_skymap_with_summary(samples / "clean.fits")
    assert summary["method"] == "auto"
    assert (summary["subpixel_amplitude"], summary["decoder_fitted"]) == (0, False)


def test_decoder_option_implies_the_decoder_unless_auto_is_named(samples):
    assert run_skymap_with_summary(samples / "clean.fits", "--epochs 5")[0]["method"] == "decoder"
    summary, _ = run_skymap_with_summary(samples / "clean.fits", "--epochs 5 --method auto")
    assert (summary["method"], summary["decoder_fitted"]) == ("auto", True)


@pytest.mark.parametrize("method", ["auto", "decoder"])
@pytest.mark.heavy
def test_drifts_inside_rings_are_removed(method):
    save_map(np.zeros(12), "dark.fits")
    run_command(
        "s3data simulate-rings --nside 16 --rings 512 --sky dark.fits --sidelobe-rms 0",
        "--knee 10 --alpha 2 --spins-per-ring 2 -o rings.fits",
    )
    actual, destriped = (run_skymap("rings.fits --method", name) for name in (method, "destripe"))
    for band in ((1, 10), (11, 47)):
        assert compute_band_power(actual, *band) < 0.6 * compute_band_power(destriped, *band)


@pytest.mark.parametrize(
    "sizes", [[40], [-1e6], [1e20], [50, -300, 1e3, 1e4, -1e5, 1e8, 1e12] * 3], ids=len
)
def test_glitches_are_dropped_and_counted(samples, sizes):
    table = read_table(samples / "clean.fits")
    rows = np.random.default_rng(len(sizes)).choice(len(table), len(sizes), replace=False)
    expected = run_skymap(save_table(table[~np.isin(np.arange(len(table)), rows)], "without.fits"))
    table["SIGNAL"][rows] += sizes
    summary, actual = run_skymap_with_summary(save_table(table, "glitches.fits"))
    assert summary["glitches_dropped"] == len(sizes)
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.heavy
def test_clean_scans_have_no_glitches(seed):
    options = ["--noise 0.01", "--knee 5 --alpha 2", "--jumps 9", "--sky-nside 128"][seed]
    run_command(SMALL_SCAN, f"--offsets 1 --seed {seed} {options} -o rings.fits")
    assert (
        run_skymap_with_summary("rings.fits --method auto --epochs 1")[0]["glitches_dropped"] == 0
    )


def test_dust_sky_has_no_glitches(data_directory):
    run_command(
        SMALL_SCAN,
        "--sky-nside 64 --sky",
        data_directory / "dust_900ghz_nside64.fits",
        "-o rings.fits",
    )
    assert (
        run_skymap_with_summary("rings.fits --method auto --epochs 1")[0]["glitches_dropped"] == 0
    )


@pytest.mark.parametrize(("gain", "bandpass"), [(1, 1.1), (1.03, 0.95), (0.97, 1)])
def test_bandpass_mismatch_does_not_bias_the_gain(gain, bandpass):
    x, _, z = hp.pix2vec(16, np.arange(3072))
    galaxy = 30 * np.exp(-abs(z) / 0.05) * (1.2 + x)
    for detector, (sky, seed) in enumerate([(galaxy, 0), (bandpass * galaxy, 1)]):
        save_map(sky, "sky.fits", coord="G")
        run_command(
            SMALL_SCAN,
            f"--sky sky.fits --dipole 26 --sidelobe-rms 0 --noise 0.5 --seed {seed}",
            f"-o {detector}.fits",
        )
    summary, _ = run_skymap_with_summary("0.fits", scale_signal("1.fits", gain, "1.fits"))
    assert summary["gain_2"] == pytest.approx(gain, abs=0.002)
    assert summary.get("bandpass_2", 1) == pytest.approx(bandpass, abs=0.005)


@pytest.mark.parametrize(("sky_rms", "factor"), [(30, -1), (2, 1000), (0, 1e-6)])
@pytest.mark.parametrize("method", ["auto", "destripe"])
def test_inconsistent_detectors_are_rejected(sky_rms, factor, method):
    save_map(sky_rms * np.random.default_rng(0).normal(size=48), "sky.fits")
    run_command(SMALL_SCAN, "--sky sky.fits --sidelobe-rms 0 --detectors 2 -o r.fits")
    run_skymap_with_summary("r.fits r-2.fits --method", method)
    scale_signal("r-2.fits", factor, "r-2.fits")
    message = run_expecting_rejection("s3infer skymap r.fits r-2.fits -o x --method", method)
    assert "of detector 2 is" in message
    assert "one unit and sign" in message


@pytest.mark.parametrize("template", ["clean.fits", "rings.fits"])
def test_template_containing_sky_is_rejected(samples, template):
    message = run_expecting_rejection(
        "s3infer skymap -o x", samples / "rings.fits", "--template", samples / template
    )
    assert f"{template}: the template holds the sky" in message
