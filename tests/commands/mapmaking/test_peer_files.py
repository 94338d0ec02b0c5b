"""Files that TOAST and litebird_sim wrote, against their own maps; see tests/peers."""

import json
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from helpers import run_command, run_expecting_rejection
from tod_helpers import PEER_DIRECTORY, assert_maps_match, copy_peer_sample, map_iqu, read_iqu

SATELLITE_SAMPLES = ["toast", "toast_hwp", "litebird", "litebird_hwp"]
COVARIANCE_COLUMNS = [f"COV_{pair}" for pair in ("II", "IQ", "IU", "QQ", "QU", "UU")]


def read_peer_map(name, method):
    """Returns the peer's map, with NaN where map.fits is poorly conditioned."""
    expected = np.load(PEER_DIRECTORY / name / f"{method}.npz")["iqu"].astype(float)
    return np.where(fits.getdata("map.fits")["RCOND"] > 0.02, expected, np.nan)


def replace_dataset(file, name, values):
    attributes = dict(file[name].attrs)
    del file[name]
    file.create_dataset(name, data=values).attrs.update(attributes)


@pytest.mark.parametrize("name", [*SATELLITE_SAMPLES, "toast_ground"])
def test_binned_map_equals_the_peers(name):
    actual = map_iqu(PEER_DIRECTORY / name / "tod", "--nside 4")
    assert_maps_match(actual, read_peer_map(name, "binned"))
    assert fits.getval("map.fits", "COORDSYS", 1) == ("C" if "toast" in name else "E")


@pytest.mark.parametrize("name", ["toast", "toast_hwp", "toast_ground"])
def test_hits_and_covariance_equal_toasts(name):
    map_iqu(PEER_DIRECTORY / name / "tod", "--nside 4")
    table, expected = fits.getdata("map.fits"), np.load(PEER_DIRECTORY / name / "binned.npz")
    np.testing.assert_array_equal(table["HITS"], expected["hits"])
    is_solved = expected["rcond"] > 0.02
    np.testing.assert_allclose(table["RCOND"][is_solved], expected["rcond"][is_solved], 1e-5)
    actual = np.array([table[column] for column in COVARIANCE_COLUMNS])[:, is_solved]
    covariance = expected["covariance"][:, is_solved]
    np.testing.assert_allclose(actual / covariance[0], covariance / covariance[0], 1e-5, 1e-5)


@pytest.mark.parametrize("name", SATELLITE_SAMPLES)
def test_destriped_map_equals_the_peers(name):
    options = "--nside 4 --baseline-seconds 200 --fixed-gains"
    actual = map_iqu(PEER_DIRECTORY / name / "tod", options, method="destripe")
    difference = actual - read_peer_map(name, "destriped")
    difference[0] -= np.nanmean(difference[0])
    table = fits.getdata("map.fits")
    variance = np.array([table[column] for column in ("COV_II", "COV_QQ", "COV_UU")])
    assert np.sqrt(np.nanmean(difference**2 / variance, axis=1)).max() < 0.01


@pytest.mark.parametrize("name", ["toast_hwp", "litebird_hwp", "toast_ground"])
def test_spin_is_derived_from_the_boresight(name):
    volume = PEER_DIRECTORY / name / "tod"
    summary = run_command("s3infer skymap --nside 4 --method binned -o map.fits", volume)
    assert summary["has_spin"] == (name != "toast_ground")
    if summary["has_spin"]:
        # The precession adds its component along the spin axis.
        period = 1 / (1 / 1200 + np.cos(np.pi / 4) / 11540.88)
        assert summary["spin_period_seconds"] == pytest.approx(period, rel=0.01)


@pytest.mark.parametrize("name", ["toast_hwp", "litebird_hwp"])
def test_files_in_any_order_equal_their_directory(name):
    paths = copy_peer_sample(name)
    with h5py.File("tod/another_map.h5", "w") as file:
        file["map"] = np.zeros(12)
    np.testing.assert_array_equal(map_iqu(*paths[::-1], "--nside 4"), map_iqu("tod --nside 4"))


def test_components_are_summed():
    expected = map_iqu(PEER_DIRECTORY / "litebird/tod", "--nside 4")
    for path in copy_peer_sample("litebird"):
        with h5py.File(path, "r+") as file:
            file.copy("tod", "twice")
            file["twice"][:] *= 2
    actual = map_iqu("tod --nside 4 --components tod,twice")
    np.testing.assert_allclose(actual, np.where(expected < -1e30, expected, 3 * expected), 0, 1e-9)


def test_litebird_files_may_divide_the_detectors():
    expected = map_iqu(PEER_DIRECTORY / "litebird/tod", "--nside 4", method="destripe")
    for path in copy_peer_sample("litebird"):
        second = path.with_stem(f"{path.stem}_rank1")
        second.write_bytes(path.read_bytes())
        for part, first in ((path, 0), (second, 2)):
            with h5py.File(part, "r+") as file:
                replace_dataset(file, "tod", file["tod"][first : first + 2])
                detectors = json.loads(file["tod"].attrs["detectors"])[first : first + 2]
                file["tod"].attrs["detectors"] = json.dumps(detectors)
                for row in (0, 1):
                    file[f"rot_quaternion_{row:04}"][:] = file[f"rot_quaternion_{first + row:04}"]
    np.testing.assert_allclose(map_iqu("tod --nside 4", method="destripe"), expected, 0, 1e-9)


def test_litebird_detector_quaternion_may_vary():
    expected = map_iqu(PEER_DIRECTORY / "litebird/tod", "--nside 4")
    for path in copy_peer_sample("litebird"):
        with h5py.File(path, "r+") as file:
            replace_dataset(
                file, "rot_quaternion_0001", file["rot_quaternion_0001"][:].repeat(3, 0)
            )
            file["rot_quaternion_0001"].attrs.update(start_time=100.0, sampling_rate_hz=1e-4)
    np.testing.assert_allclose(map_iqu("tod --nside 4"), expected, 0, 1e-9)


def test_litebird_flag_runs_drop_their_samples():
    paths = copy_peer_sample("litebird")
    with h5py.File(paths[0], "r+") as file:
        file["tod"][:, 100:130] = file["tod"][2, 700:] = np.nan
    expected = map_iqu("tod --nside 4")
    with h5py.File(paths[0], "r+") as file:
        file["tod"][:] = np.nan_to_num(file["tod"][:], nan=1)
        file["global_flags"] = [[100, 30, 1070], [0, 4, 0]]
        file["flags_0002"] = np.uint32([[700, 500], [0, 1]])
    np.testing.assert_array_equal(map_iqu("tod --nside 4"), expected)


def test_toast_detector_flag_drops_the_detector():
    paths = copy_peer_sample("toast")
    expected = map_iqu("tod --nside 4 --weights 1,0,1,1")
    for path in paths:
        with h5py.File(path, "r+") as file:
            name = json.loads(file.attrs["observation_detectors"])[1]
            file.attrs["observation_detector_flags"] = json.dumps({name: 1})
    np.testing.assert_allclose(map_iqu("tod --nside 4"), expected, 0, 1e-9)


def test_toast_weights_follow_the_signals_unit():
    map_iqu(PEER_DIRECTORY / "toast/tod", "--nside 4")
    expected = 1e-6 * fits.getdata("map.fits")["WEIGHT"]
    for path in copy_peer_sample("toast"):
        with h5py.File(path, "r+") as file:
            file["detdata/signal"].attrs["units"] = "mK"
    map_iqu("tod --nside 4")
    np.testing.assert_allclose(fits.getdata("map.fits")["WEIGHT"], expected, 1e-5)


def test_truth_scores_q_and_u():
    sample = PEER_DIRECTORY / "litebird_hwp"
    options = ["--nside 4 --method binned --stokes IQU -o map.fits --truth", sample / "sky.fits"]
    summary = run_command("s3infer skymap", sample / "tod", *options)
    error = hp.ma(read_iqu()) - read_iqu(sample / "sky.fits")
    assert summary["rms_error_q"] == pytest.approx(np.sqrt(np.mean(error[1] ** 2)))
    assert summary["rms_error_u"] == pytest.approx(np.sqrt(np.mean(error[2] ** 2)))


def damage_flac_stream(file):
    file["detdata/signal/compressed"][1000:1010] = 0


def set_attribute(owner, name, value):
    return lambda file: file[owner].attrs.__setitem__(name, value)


def delete_object(name):
    return lambda file: file.__delitem__(name)


DAMAGE_CASES = {
    "toast_format_version '3'": ("toast", set_attribute("/", "toast_format_version", 3)),
    "toast_format_version '1'": ("toast", set_attribute("/", "toast_format_version", 1)),
    "no pointing: shared/boresight_radec": ("toast", delete_object("shared/boresight_radec")),
    "instrument/focalplane is missing": ("toast", delete_object("instrument/focalplane")),
    "no dataset detdata/signal": ("toast", delete_object("detdata/signal")),
    "is not a JSON list": ("toast", set_attribute("/", "observation_detectors", "[")),
    "shared/flags has the shape 3,": (
        "toast",
        lambda file: replace_dataset(file, "shared/flags", [0, 0, 0]),
    ),
    "flacarray_format_version '2'": (
        "toast_hwp",
        set_attribute("detdata/signal", "flacarray_format_version", "2"),
    ),
    "FLAC stream is damaged": ("toast_hwp", damage_flac_stream),
    "flag runs of flags_0001 add up to 510 samples, not 1200": (
        "litebird",
        lambda file: file.create_dataset("flags_0001", data=np.uint8([[255, 255], [0, 1]])),
    ),
    "no pointing: pointing_provider_rot_quaternion": (
        "litebird",
        delete_object("pointing_provider_rot_quaternion"),
    ),
    "no pointing: rot_quaternion_0003": ("litebird", delete_object("rot_quaternion_0003")),
    "no pointing for some samples": ("litebird", set_attribute("tod", "start_time", 1e6)),
    "only IdealHWP": ("litebird_hwp", set_attribute("pointing_provider_hwp", "class_name", "X")),
}


@pytest.mark.parametrize("cause", DAMAGE_CASES)
def test_invalid_file_is_rejected_by_name(cause):
    name, damage = DAMAGE_CASES[cause]
    path = copy_peer_sample(name)[1]
    with h5py.File(path, "r+") as file:
        damage(file)
    message = run_expecting_rejection("s3infer skymap tod --nside 4 -o map.fits")
    assert f"{path}: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tod", "tod: is time-ordered data, which needs --nside"),
        ("tod tod --nside 4", "both hold the detector d0"),
        ("empty --nside 4", "empty: is a directory with no observation"),
        ("tod --nside 4 --orbital-dipole subtract", "has no velocity"),
        ("tod --nside 4 --spin-period-seconds 1", "at least two samples"),
        ("tod --nside 4 --weights 1,1", "each of the 4 detectors"),
        ("tod rings.fits --nside 4", "only one of tod and rings.fits is time-ordered"),
        ("rings.fits --nside 8", "has NSIDE 4, which --nside cannot change"),
        ("rings.fits --coordsys G", "has COORDSYS 'E', which --coordsys cannot change"),
        ("rings.fits --spin-period-seconds 60", "apply only to time-ordered data"),
    ],
)
def test_invalid_option_is_rejected(arguments, cause):
    copy_peer_sample("litebird")
    Path("empty").mkdir()
    run_command("s3data simulate-rings --nside 4 --rings 10 -o rings.fits")
    assert cause in run_expecting_rejection("s3infer skymap -o map.fits", arguments)


def test_output_cannot_replace_a_file_of_the_volume():
    for path in [copy_peer_sample("toast")[0], Path("tod/index.sqlite")]:
        message = run_expecting_rejection("s3infer skymap tod --nside 4 --overwrite -o", path)
        assert f"{path}: is an input" in message
