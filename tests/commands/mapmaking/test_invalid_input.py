"""Invalid or unusual rings, maps and ring lists give the correct map or a specific error."""

import gzip
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers import (
    read_table,
    run_command,
    run_expecting_rejection,
    run_process,
    run_skymap,
    save_map,
    save_table,
)

SKY = np.random.default_rng(0).integers(1, 99, 3072).astype(float)
HEALPIX = {"NSIDE": 16, "ORDERING": "RING"}


def compute_spectrum(*arguments):
    run_command("s3data spectrum -o cl.txt", *arguments)
    return np.loadtxt("cl.txt")


def simulate_two_detectors(gain):
    run_command(
        "s3data simulate-rings --nside 16 --rings 301 --detectors 2 --sidelobe-rms 0 -o r.fits"
    )
    ideal = run_skymap("r.fits r-2.fits --method binned")
    table = read_table("r-2.fits")
    table["SIGNAL"] *= gain
    save_table(table, "r-2.fits")
    return ideal


@pytest.mark.parametrize("gain", [0.48, 2.1])
def test_large_gain_mismatch_is_fitted(gain):
    ideal = simulate_two_detectors(gain)
    summary = run_command("s3infer skymap r.fits r-2.fits --method destripe -o map.fits")
    assert summary["gain_2"] == pytest.approx(gain, abs=3e-3)
    assert np.std(hp.read_map("map.fits") - ideal) < 0.1


@pytest.mark.parametrize("gain", [1e-3, 0.3, 3, 1e3])
def test_detectors_in_different_units_are_rejected(gain):
    simulate_two_detectors(gain)
    assert "one unit" in run_expecting_rejection("s3infer skymap r.fits r-2.fits -o x")


def test_gain_does_not_leak_the_sky_into_a_detector_difference():
    differences = []
    for gain in (1, 1.1):
        simulate_two_detectors(gain)
        run_command("s3infer skymap r.fits r-2.fits --method destripe --split detector -o map.fits")
        differences.append(fits.getdata("map.fits", "DIFF1_2")["SIGNAL"].astype(float))
    assert np.std(differences[1] - differences[0]) < 0.01  # a 10% leak of the sky would give 3


def test_unseen_sample_is_dropped_and_counted(samples):
    table = read_table(samples / "rings.fits")
    expected = run_skymap(save_table(table[1:], "r.fits"), "--method destripe")
    table["SIGNAL"][0] = np.float32(hp.UNSEEN)
    summary = run_command(
        "s3infer skymap --method destripe -o map.fits", save_table(table, "r.fits")
    )
    assert summary["undefined_rows_dropped"] == 1
    np.testing.assert_allclose(hp.read_map("map.fits"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("factor", "unit", "cause"), [(1 / (2 * np.pi), "", "turns"), (1, "deg", "as if in radians")]
)
def test_phases_in_wrong_unit_are_rejected(samples, factor, unit, cause):
    table = read_table(samples / "rings.fits")
    table["PHASE"] *= factor
    table["PHASE"].unit = unit
    assert cause in run_expecting_rejection("s3infer skymap -o x", save_table(table, "r.fits"))


def test_ring_table_is_found_unless_ambiguous(samples):
    expected = run_skymap(samples / "rings.fits", "--method binned")
    rings = fits.table_to_hdu(read_table(samples / "rings.fits"))
    rings.header["TUNIT3"] = "[rad]"
    log = fits.table_to_hdu(Table({"RING": [1]}))
    for name in ("DATA", "RINGS"):
        rings.name = name
        fits.HDUList([fits.PrimaryHDU(), log, rings]).writeto("r.fits", overwrite=True)
        np.testing.assert_array_equal(run_skymap("r.fits --method binned"), expected)
        fits.append("r.fits", rings.data, rings.header)
        assert "r.fits: has 2" in run_expecting_rejection("s3infer skymap r.fits -o x")


@pytest.mark.parametrize("name", ["rings.Z1.fits.gz", "rings.bz2.gz"])
def test_multi_member_gzip_file_is_read(samples, name):
    content = (samples / "rings.fits").read_bytes()
    Path(name).write_bytes(gzip.compress(content[:5760], 1) + gzip.compress(content[5760:], 1))
    expected = run_skymap(samples / "rings.fits", "--method binned")
    np.testing.assert_array_equal(run_skymap(name, "--method binned"), expected)


@pytest.mark.parametrize(
    "columns",
    [
        {"IPIX": np.arange(3072), "T": SKY},
        {"T": SKY[::-1], "Pixel": np.arange(3072)[::-1]},
    ],
)
def test_pixel_index_column_is_detected(columns):
    log = fits.table_to_hdu(Table({"STEP": np.arange(5)}))
    sky = fits.table_to_hdu(Table(columns, meta=HEALPIX))
    fits.HDUList([fits.PrimaryHDU(), log, sky]).writeto("m.fits")
    np.testing.assert_array_equal(
        compute_spectrum("m.fits"), compute_spectrum(save_map(SKY, "clean.fits"))
    )


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"NUMBER": np.arange(3072), "T": SKY}, "seems to hold pixel numbers"),
        ({"PIXEL": [1, 2, 1], "T": SKY[:3]}, "lists pixel 1 twice"),
        ({"PIXEL": [1, 2.5], "T": SKY[:2]}, "lists pixel 2.5"),
    ],
)
def test_invalid_pixel_index_column_is_rejected(columns, cause):
    sky = save_table(Table(columns, meta=HEALPIX), "m.fits")
    assert cause in run_expecting_rejection("s3data spectrum -o x", sky)


def test_spectral_index_column_is_not_read_as_pixel_index():
    hp.write_map("m.fits", [SKY, -SKY / 9], column_names=["I", "INDEX"], dtype=float)
    np.testing.assert_array_equal(
        compute_spectrum("m.fits"), compute_spectrum(save_map(SKY, "clean.fits"))
    )


def test_float64_map_keeps_full_precision():
    baseline, perturbed = (
        save_map(np.full(3072, 1000.0), "a.fits"),
        save_map(1000 + 1e-7 * SKY, "b.fits"),
    )
    expected = compute_spectrum(save_map(1e-7 * SKY, "c.fits"))
    np.testing.assert_allclose(
        compute_spectrum(perturbed, "--minus", baseline), expected, rtol=1e-5
    )


def test_bad_data_value_is_read_as_unseen():
    with_bad_value = save_map(
        np.where(SKY < 9, -999, SKY), "a.fits", extra_header=[("BAD_DATA", -999)]
    )
    unseen = save_map(np.where(SKY < 9, hp.UNSEEN, SKY), "b.fits")
    np.testing.assert_array_equal(compute_spectrum(with_bad_value), compute_spectrum(unseen))


def test_boolean_mask_is_accepted_and_signed_mask_rejected(samples):
    sky = save_map(SKY, "sky.fits")
    hp.write_map("boolean.fits", SKY > 30, dtype=bool)
    expected = compute_spectrum(sky, "--mask", save_map(1.0 * (SKY > 30), "mask.fits"))
    np.testing.assert_array_equal(compute_spectrum(sky, "--mask boolean.fits"), expected)
    signed = save_map(SKY - 50, "signed.fits")
    assert "is not a mask" in run_expecting_rejection(
        "s3infer skymap -o x", samples / "rings.fits", "--mask", signed
    )


def test_empty_reference_map_is_rejected(samples):
    empty = save_map(np.full(3072, hp.UNSEEN), "empty.fits")
    command = "s3infer skymap -o x --map-weight 1", samples / "rings.fits", "--reference-map", empty
    assert "empty.fits: has no observed pixels" in run_expecting_rejection(*command)


@pytest.mark.parametrize(
    ("units", "exit_status"),
    [
        (("uK", "muK"), 0),
        (("K_CMB", "Kcmb"), 0),
        (("K_CMB", "K"), 0),
        (("MJy/sr", "MJy sr-1"), 0),
        (("K_CMB", "K_RJ"), 2),
        (("MJy/sr", "mJy/sr"), 2),
    ],
)
def test_equivalent_unit_spellings_are_accepted(units, exit_status):
    a, b = (save_map(SKY, f"{i}.fits", column_units=unit) for i, unit in enumerate(units))
    assert run_process("s3data spectrum -o x", a, "--minus", b).returncode == exit_status


@pytest.mark.parametrize("content", ["", "# none so far\n\n", "# 857-1\n9999\n"])
def test_bad_ring_list_may_match_no_rings(samples, content):
    Path("bad.txt").write_text(content)
    summary = run_command(
        "s3infer skymap --method binned --bad-rings bad.txt -o x", samples / "rings.fits"
    )
    assert summary["rings"] == 301


@pytest.mark.parametrize(
    ("content", "cause"), [("0\n1\n0\n0\n", "flags of 0 and 1"), ("10-20\n30\n40\n", "'10-20'")]
)
def test_malformed_bad_ring_list_is_rejected(samples, content, cause):
    Path("bad.txt").write_text(content)
    assert cause in run_expecting_rejection(
        "s3infer skymap --bad-rings bad.txt -o x", samples / "rings.fits"
    )


def test_model_for_other_rings_is_rejected(samples):
    table = read_table(samples / "rings.fits")
    table["RING"] += 1000
    model = samples / "decoder.safetensors"
    assert "do not cover" in run_expecting_rejection(
        "s3infer skymap -o x", save_table(table, "r.fits"), "--model", model
    )


def test_fit_with_increased_loss_fails(samples):
    run_command("s3train decoder --epochs 100 -o model", samples / "rings.fits")
    with safe_open("model", "np") as file:
        metadata = file.metadata()
    save_file({name: 10 * t for name, t in load_file("model").items()}, "model", metadata)
    result = run_process("s3infer skymap --epochs 50 --model model -o x", samples / "rings.fits")
    assert (result.returncode, "diverged" in result.stderr) == (1, True)
    assert not Path("x").exists()


@pytest.mark.parametrize("option", ["--checkpoint", "--removed", "--plot-loss"])
def test_no_output_replaces_an_input(samples, option):
    content = (samples / "rings.fits").read_bytes()
    Path("r.png").write_bytes(content)
    assert "r.png: is " in run_expecting_rejection(
        "s3infer skymap r.png --overwrite -o x", option, "./r.png"
    )
    assert Path("r.png").read_bytes() == content


def test_map_has_healpix_keywords(samples):
    run_skymap(samples / "rings.fits", "--method binned")
    header = fits.getheader("map.fits", 1)
    assert (header["OBJECT"], header["BAD_DATA"], header["COORDSYS"]) == ("FULLSKY", hp.UNSEEN, "E")


def test_nside_above_limit_is_rejected():
    assert "8192" in run_expecting_rejection("s3data simulate-rings --nside 16384 -o x")


@pytest.mark.parametrize("factor", [1e-3, 1e-6, 1 / 2.7255e6])
def test_scaled_unseen_value_is_rejected(factor):
    scaled = save_map(factor * np.where(np.arange(3072) == 7, hp.UNSEEN, SKY), "m.fits")
    assert "m.fits: RING pixel 7 holds" in run_expecting_rejection("s3data spectrum -o x", scaled)
    assert np.isfinite(compute_spectrum(save_map(SKY / factor**3, "bright.fits"))).all()


def test_multi_order_map_is_rejected():
    columns = {"UNIQ": np.arange(4, 16), "PROBDENSITY": np.ones(12)}
    sky = save_table(Table(columns, meta={"PIXTYPE": "HEALPIX", "ORDERING": "NUNIQ"}), "m.fits")
    assert "multi-order HEALPix map" in run_expecting_rejection("s3data spectrum -o x", sky)
