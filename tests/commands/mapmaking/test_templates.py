"""Template fits, transfer learning, the map constraint and linear interpolation."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from scipy.ndimage import gaussian_filter

from helpers import (
    read_table,
    run_command,
    run_expecting_rejection,
    run_skymap,
    save_map,
    save_table,
)


@pytest.fixture
def error_variance(samples):
    ideal = hp.read_map(samples / "ideal.fits")
    return lambda *options: np.var(run_skymap(samples / "rings.fits", *options) - ideal)


@pytest.mark.parametrize("shift", [-10, 3, 10])
def test_shift_and_amplitude_are_recovered(samples, shift):
    run_command(
        f"s3data simulate-rings --nside 16 --rings 301 "
        f"--phase-shift {8 + shift} --offsets 2 -o r.fits"
    )
    summary = run_command(
        "s3infer skymap r.fits --method template --fit-shift --template",
        samples / "template.fits",
        "-o map.fits",
    )
    assert summary["template_shift_degrees"] == pytest.approx(shift, abs=1)
    assert summary["template_amplitude"] == pytest.approx(1 / 0.7, rel=0.02)
    assert summary["converged"]


def test_decoder_with_template_has_lower_error_than_template_fit(samples, error_variance):
    template = "--template", samples / "template.fits"
    assert (
        error_variance(*template, "--arch 2d") < error_variance(*template, "--method template") / 2
    )


def test_template_with_other_rings_or_nside_is_rejected(samples):
    table = read_table(samples / "template.fits")
    command = "s3infer skymap", samples / "rings.fits", "-o map.fits --template"
    assert "do not cover" in run_expecting_rejection(
        *command, save_table(table[table["RING"] < 100], "t.fits")
    )
    table.meta["NSIDE"] = 32
    assert "NSIDE 32" in run_expecting_rejection(*command, save_table(table, "t.fits"))


def test_multiple_shifts_transfer_better_than_one_template(samples, error_variance):
    training = (
        "s3train decoder --arch 2d --depth 4 --channels 8 --loss direct",
        samples / "template.fits",
    )
    run_command(*training, "-o one.safetensors")
    run_command(*training, "--phase-shifts=-12:0:4 -o many.safetensors")
    assert (
        error_variance("--model many.safetensors") < error_variance("--model one.safetensors") / 2
    )
    assert error_variance("--model one.safetensors") < error_variance("--method destripe") / 5


def test_1d_decoder_transfers_across_gaps(samples):
    run_command(
        "s3train decoder --arch 1d --loss direct", samples / "template.fits", "-o model.safetensors"
    )
    ideal = run_skymap(samples / "clean.fits", "--method binned --ring-step 3")
    observed = ideal != hp.UNSEEN
    transferred, destriped = (
        run_skymap(samples / "rings.fits", "--ring-step 3", option)
        for option in ("--model model.safetensors", "--method destripe")
    )
    assert np.var((transferred - ideal)[observed]) < np.var((destriped - ideal)[observed]) / 2


def test_training_on_detector_differences_reduces_error():
    scan = "s3data simulate-rings --nside 16 --rings 301 --noise 0.1"
    run_command(scan, "-o r.fits")
    run_command(scan, "--sidelobe-rms 0 --seed 9 -o quiet.fits")
    ideal = run_skymap("quiet.fits --method binned")
    training = "s3train decoder r.fits --arch 2d", "--augment-against quiet.fits"
    run_command(*training, "--threshold 0.1 -o model.safetensors")
    transferred, untrained = run_skymap("r.fits --model model.safetensors"), run_skymap("r.fits")
    assert np.var(transferred - ideal) < np.var(untrained - ideal) / 2
    assert "no training signal" in run_expecting_rejection(
        *training, "--threshold 1000 -o none.safetensors"
    )


def test_map_constraint_biases_map_towards_reference(samples, error_variance):
    weak, strong = (
        error_variance(f"--map-weight {w} --reference-map", samples / "ideal.fits")
        for w in (1, 100)
    )
    assert strong < weak / 3 < error_variance() / 3
    assert error_variance("--map-weight 1 --reference-map zero") > 100 * error_variance()


@pytest.mark.parametrize("arch", ["1d", "2d"])
def test_linear_interpolation_lowers_loss_on_coarse_cells(samples, arch):
    phase = np.arange(360) * 2 * np.pi / 360
    fits.writeto("lobes.fits", np.tile(np.sin(3 * phase), (2, 1)))
    run_command(
        "s3data simulate-rings --nside 16 --rings 301 --noise 0.01 --sidelobes lobes.fits -o r.fits"
    )
    constant, linear = (
        run_command(
            f"s3infer skymap r.fits --arch {arch} --depth 2 --interpolation {kind} -o m.fits"
        )["final_loss"]
        for kind in ("constant", "linear")
    )
    assert linear < constant / 2


def test_decoder_corrects_inaccurate_template_of_real_side_lobes(data_directory):
    lobes = data_directory / "planck_857-2_sidelobes.fits"
    fits.writeto("blurred.fits", gaussian_filter(fits.getdata(lobes).astype(float), 3, mode="wrap"))
    save_map(np.zeros(12), "dark.fits")
    scan = "s3data simulate-rings --nside 32 --rings 1024"
    run_command(scan, "--sidelobe-rms 0 -o clean.fits")
    run_command(scan, "--phase-shift 7 --offsets 1 --sidelobes", lobes, "-o r.fits")
    for name, shift in [("off", 0), ("aligned", 7)]:
        run_command(
            scan,
            f"--sky dark.fits --noise 0 --sidelobes blurred.fits "
            f"--phase-shift {shift} -o {name}.fits",
        )
    ideal = run_skymap("clean.fits --method binned")
    baseline = np.var(run_skymap("r.fits --method template --template aligned.fits") - ideal)
    assert np.var(run_skymap("r.fits --template off.fits") - ideal) < baseline / 1.8
