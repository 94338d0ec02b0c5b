from pathlib import Path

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


@pytest.mark.heavy
def test_gains_and_monopoles_are_fitted():
    run_command(
        "s3data simulate-rings --nside 16 --rings 301 --detectors 3 --sidelobe-rms 0 -o r.fits"
    )
    files = "r.fits r-2.fits r-3.fits"
    ideal = run_skymap(files, "--method binned")
    for name, gain, monopole in [("r-2.fits", 1.05, 300), ("r-3.fits", 0.9, -20)]:
        table = read_table(name)
        table["SIGNAL"] = gain * table["SIGNAL"] + monopole
        save_table(table, name)
    summary = run_command("s3infer skymap", files, "-o map.fits")
    assert [summary[f"gain_{d}"] for d in (1, 2, 3)] == pytest.approx([1, 1.05, 0.9], abs=1e-3)
    assert [summary[f"monopole_{d}"] for d in (2, 3)] == pytest.approx([300, -20], abs=0.05)
    assert np.std(hp.read_map("map.fits") - ideal) < 0.03
    assert np.std(run_skymap(files, "--fixed-gains --method destripe") - ideal) > 0.3


@pytest.mark.heavy
def test_decoder_reduces_side_lobe_error_with_two_detectors():
    scan = "s3data simulate-rings --nside 16 --rings 301 --detectors 2"
    run_command(scan, "--sidelobe-rms 0 -o clean.fits")
    run_command(scan, "--gain-error 0.02 --offsets 1 -o r.fits")
    ideal = run_skymap("clean.fits clean-2.fits --method binned")
    decoded, destriped = (
        run_skymap("r.fits r-2.fits --method", m) for m in ("decoder", "destripe")
    )
    assert np.var(decoded - ideal) < 0.7 * np.var(destriped - ideal)


def test_weights_bad_rings_and_ring_steps_select_rows(samples):
    rings = samples / "rings.fits"
    table = read_table(rings)
    Path("bad.txt").write_text("ring\r\n4\r\n\r\n10\r\n")
    selected = table[(table["RING"] % 2 == 0) & ~np.isin(table["RING"], [4, 10])]
    expected = run_skymap(save_table(selected, "kept.fits"), "--method destripe")
    actual = run_skymap(
        "--bad-rings bad.txt",
        rings,
        samples / "clean.fits",
        "--weights 2,0 --ring-step 2 --method destripe",
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("method", ["destripe", "decoder"])
@pytest.mark.heavy
def test_masked_pixels_are_mapped_but_not_fitted(samples, method):
    is_unmasked = hp.pix2vec(16, np.arange(3072))[0] < 0.9
    mask = save_map(hp.reorder(1.0 * is_unmasked, r2n=True), "mask.fits", nest=True)
    table = read_table(samples / "rings.fits")
    table["SIGNAL"] += (
        50 * np.random.default_rng(0).normal(size=len(table)) * ~is_unmasked[table["PIXEL"]]
    )
    contaminated, baseline = (
        run_skymap(f, "--mask", mask, "--method", method)
        for f in (save_table(table, "w.fits"), samples / "rings.fits")
    )
    assert np.std((contaminated - baseline)[is_unmasked]) < 0.02
    assert (contaminated != hp.UNSEEN).all()


@pytest.mark.parametrize(("nside", "frame", "cause"), [(8, "E", "NSIDE"), (16, "G", "COORDSYS")])
def test_mask_with_other_nside_or_frame_is_rejected(samples, nside, frame, cause):
    mask = save_map(np.ones(12 * nside**2), "mask.fits", coord=frame)
    assert cause in run_expecting_rejection(
        "s3infer skymap", samples / "rings.fits", "--mask", mask, "-o map.fits"
    )


@pytest.mark.parametrize(
    ("split", "is_in_first_split"),
    [
        ("half-mission", lambda r: r < 150),
        ("odd-even", lambda r: r % 2 == 1),
        ("survey", lambda r: r < 64),
    ],
)
def test_separate_split_matches_map_of_its_rings(samples, split, is_in_first_split):
    table = read_table(samples / "rings.fits")
    expected = run_skymap(
        save_table(table[is_in_first_split(table["RING"])], "part.fits"), "--method destripe"
    )
    run_skymap(samples / "rings.fits", "--method destripe --split", split)
    first, second, difference = (
        hp.read_map("map.fits", hdu=name) for name in ("SPLIT1", "SPLIT2", "DIFF1_2")
    )
    np.testing.assert_allclose(first, expected, atol=1e-3)
    observed_in_both = (first != hp.UNSEEN) & (second != hp.UNSEEN)
    assert np.ptp((first - second - difference)[observed_in_both]) < 1e-9
    assert (difference[~observed_in_both] == hp.UNSEEN).all()


def test_weighted_mean_of_shared_splits_is_full_map(samples):
    full_map = run_skymap(
        samples / "rings.fits", "--split odd-even --split-solution shared --epochs 50"
    )
    (a, a_weight), (b, b_weight) = (
        hp.read_map("map.fits", (0, 1), hdu=f"SPLIT{k}") for k in (1, 2)
    )
    np.testing.assert_allclose(
        (a * a_weight + b * b_weight) / (a_weight + b_weight), full_map, atol=1e-4
    )
    assert len(fits.getdata("map.fits", "LOSS")) == 50


def test_fit_out_removes_pattern_and_empty_split_is_unseen(samples):
    pattern = np.random.default_rng(0).normal(size=3072)
    table = read_table(samples / "clean.fits")
    table["SIGNAL"] += 3 * pattern[table["PIXEL"]]
    files = samples / "clean.fits", save_table(table, "co.fits"), samples / "rings.fits"
    run_skymap(
        *files,
        "--weights 1,1,0 --method binned --split detector --fit-out",
        save_map(pattern, "p.fits"),
    )
    assert np.abs(hp.read_map("map.fits", hdu="DIFF1_2")).max() < 1e-4
    assert (hp.read_map("map.fits", hdu="SPLIT3") == hp.UNSEEN).all()


def test_binned_removed_signal_equals_correction(samples):
    run_skymap(samples / "rings.fits", "--epochs 300 --removed removed.fits --plot-loss loss.png")
    correction = hp.read_map("map.fits", field=2)
    np.testing.assert_allclose(run_skymap("removed.fits --method binned"), correction, atol=1e-5)
    assert Path("loss.png").exists()


def test_simulated_offsets_have_a_one_over_f_spectrum(samples):
    run_command(
        "s3data simulate-rings --nside 1 --rings 32768 --offsets 2 --noise 0 "
        "--sidelobe-rms 0 --sky",
        samples / "dark.fits",
        "-o r.fits",
    )
    table = read_table("r.fits")
    offsets = np.array(table["SIGNAL"])[np.unique(table["RING"], return_index=True)[1]]
    power = abs(np.fft.rfft(offsets)) ** 2
    assert power[100:200].mean() / power[1000:2000].mean() == pytest.approx(10, rel=0.3)
    assert offsets.std() == pytest.approx(2, rel=0.2)


@pytest.mark.parametrize("write_options", [{}, {"nest": True}, {"partial": True}])
def test_spectra_match_healpy(write_options):
    a, b, mask = np.random.default_rng(0).random((3, 3072))
    a[:200] = hp.UNSEEN
    hp.write_map(
        "a.fits",
        hp.reorder(a, r2n=True) if "nest" in write_options else a,
        dtype=np.float32,
        **write_options,
    )
    if not write_options:
        fits.delval("a.fits", "NSIDE", ext=1)
    run_command(
        "s3data spectrum a.fits --minus",
        save_map(b, "b.fits"),
        "--mask",
        save_map(mask, "m.fits"),
        "-o cl.txt",
    )
    window = mask * (a != hp.UNSEEN)
    _, power, corrected = np.loadtxt("cl.txt", unpack=True)
    np.testing.assert_allclose(power, hp.anafast((a - b) * window), rtol=1e-4)
    np.testing.assert_allclose(corrected, power / np.mean(window**2), rtol=1e-7)
