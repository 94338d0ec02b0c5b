"""Pointing, frames, rings and the orbital dipole of time-ordered data, against NumPy."""

import astropy.units as u
import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from scipy.spatial.transform import Rotation

from helpers import read_table, run_command
from tod_helpers import Satellite, assert_maps_match, bin_iqu, compute_angles, map_iqu, read_iqu

SATELLITE = Satellite()


def draw_noise(time):
    return np.random.default_rng(int(time[0])).normal(size=len(time))


def make_frame_rotation(frame):
    """From equatorial coordinates, by astropy."""
    axes = SkyCoord(*np.eye(3), frame="icrs", representation_type="cartesian")
    name = {"G": "galactic", "E": "barycentricmeanecliptic", "C": "icrs"}[frame]
    return Rotation.from_matrix(axes.transform_to(name).cartesian.xyz.value)


@pytest.mark.parametrize(("frame", "nside"), [("C", 8), ("C", 7), ("E", 2), ("G", 2)])
def test_pointing_and_angles_equal_numpys(frame, nside):
    satellite = Satellite(observation_count=3, sample_count=20001 if frame == "C" else 2500)
    volume = satellite.save_volume(draw_noise)
    times = satellite.compute_times()
    attitude = make_frame_rotation(frame) * satellite.compute_attitude(times.ravel())
    theta, phi, psi = compute_angles(attitude)
    signal = np.concatenate([draw_noise(time) for time in times])
    expected = bin_iqu(hp.ang2pix(nside, theta, phi), psi, signal, 1, nside)
    assert_maps_match(map_iqu(volume, f"--nside {nside} --coordsys {frame}"), expected)


def test_chunked_and_big_endian_datasets_give_the_same_map():
    volume = Satellite(observation_count=2).save_volume(draw_noise)
    expected = map_iqu(volume, "--nside 4")
    for path, layout in zip(
        volume.iterdir(), [{"compression": "gzip"}, {"dtype": ">f8"}], strict=True
    ):
        with h5py.File(path, "r+") as file:
            for name in ("shared/boresight_radec", "detdata/signal", "shared/times"):
                file.create_dataset(name, data=file.pop(name)[:], **layout)
    np.testing.assert_array_equal(map_iqu(volume, "--nside 4"), expected)


def read_removed_rows(volume, options=""):
    run_command(
        "s3infer skymap --nside 64 --method destripe --stokes I --removed rings.fits -o map.fits",
        volume,
        options,
    )
    table = read_table("rings.fits")
    return table[np.lexsort((table["PHASE"], table["RING"]))]


def test_phase_is_the_azimuth_about_the_spin_axis():
    satellite = Satellite(observation_count=2)
    rows = read_removed_rows(satellite.save_volume(draw_noise))
    attitude = satellite.compute_attitude(satellite.compute_times().ravel())
    boresight = attitude.apply([0, 0, 1])
    np.testing.assert_array_equal(rows["PIXEL"], hp.vec2pix(64, *boresight.T))  # in time order
    axis = attitude.apply(Rotation.from_euler("y", -50, degrees=True).apply([0, 0, 1]))
    ahead = np.cross(axis, make_frame_rotation("E").inv().apply([0, 0, 1]))
    phase = np.arctan2((boresight * ahead).sum(1), (boresight * np.cross(ahead, axis)).sum(1))
    assert np.abs(np.angle(np.exp(1j * (rows["PHASE"] - phase)))).max() < 0.01
    assert np.median(np.bincount(rows["RING"])) == pytest.approx(2 * 97.3, rel=0.05)


def test_given_spin_period_sets_the_rings():
    volume = Satellite(observation_count=1).save_volume(draw_noise)
    rows = read_removed_rows(volume, "--spin-period-seconds 250.1")
    turns = np.arange(5000) / 2 / 250.1
    np.testing.assert_allclose(rows["RING"] + rows["PHASE"] / (2 * np.pi), turns, atol=1e-5)


def test_invalid_boresight_drops_samples_but_keeps_the_spin():
    volume = Satellite(observation_count=1).save_volume(draw_noise)
    with h5py.File(volume / "0.h5", "r+") as file:
        file["shared/boresight_radec"][:300] = 0
        file["shared/boresight_radec"][2000:2500] = np.nan
    summary = run_command("s3infer skymap --nside 4 --method binned -o map.fits", volume)
    assert summary["undefined_rows_dropped"] == 800
    assert summary["spin_period_seconds"] == pytest.approx(97.3, rel=0.05)


def compute_dipole(time, has_orbit):
    """The exact Doppler shift, with the solar dipole."""
    apex = SkyCoord(264.021 * u.deg, 48.253 * u.deg, frame="galactic").icrs.cartesian.xyz.value
    beta = (369.82 * apex + has_orbit * SATELLITE.compute_velocity(time)) / 299792.458
    radial = (beta * SATELLITE.compute_attitude(time).apply([0, 0, 1])).sum(1)
    return 2.72548 * (np.sqrt(1 - (beta**2).sum(1)) / (1 - radial) - 1)


def test_orbital_dipole_is_subtracted_only_where_the_data_hold_it():
    def save_volume(has_orbit):
        return SATELLITE.save_volume(
            lambda t: compute_dipole(t, has_orbit) + 2e-4 * draw_noise(t) + 1e-3 * np.sin(t[0]),
            f"tod{has_orbit}",
        )

    def make_map(volume, options=""):
        command = "s3infer skymap --nside 8 --coordsys G --method binned --stokes IQU -o map.fits"
        return run_command(command, volume, options), read_iqu()[0]

    without_orbit, with_orbit = save_volume(0), save_volume(1)
    summary, expected = make_map(without_orbit)
    assert not summary["orbital_dipole_subtracted"]
    assert abs(summary["orbital_dipole_amplitude"]) < 3 * summary["orbital_dipole_error"] < 0.5
    summary, actual = make_map(with_orbit)
    assert summary["orbital_dipole_subtracted"]
    np.testing.assert_allclose(actual, expected, 0, 1e-8)
    assert np.abs(make_map(with_orbit, "--orbital-dipole keep")[1] - expected).max() > 5e-5
    assert np.abs(make_map(without_orbit, "--orbital-dipole subtract")[1] - expected).max() > 5e-5


def test_python_timestream_equals_its_volume():
    skytape = pytest.importorskip("skytape")
    satellite = Satellite(observation_count=3)
    volume, times = satellite.save_volume(draw_noise), satellite.compute_times()
    expected = skytape.skymap(volume, nside=4, method="binned", coordsys="E")
    theta, phi, psi = compute_angles(satellite.compute_attitude(times.ravel()))
    signal = np.concatenate([draw_noise(time) for time in times])
    stream = skytape.Timestream(
        times.ravel(), theta, np.degrees(phi) * u.deg, signal, psi=psi, weight=4, coord="C"
    )
    actual = skytape.skymap(stream, nside=4, method="binned", coordsys="E")
    np.testing.assert_allclose(actual.iqu, expected.iqu, 0, 1e-5)
    is_solved = expected.rcond > 0.02
    np.testing.assert_allclose(
        4 * actual.covariance[:, is_solved], expected.covariance[:, is_solved], 1e-4, 1e-6
    )
    period = expected.summary["spin_period_seconds"]
    assert actual.summary["spin_period_seconds"] == pytest.approx(period, rel=0.01)


def test_python_timestream_is_checked():
    skytape = pytest.importorskip("skytape")
    time, zeros = np.arange(100.0), np.zeros(100)
    flagged = skytape.Timestream(time, zeros, zeros, time, flags=time >= 11)
    assert skytape.skymap(flagged, nside=1, method="binned").signal[0] == pytest.approx(5)
    for stream, cause in [
        (skytape.Timestream(time[::-1], zeros, zeros, zeros), "ascending, evenly spaced"),
        (skytape.Timestream(time, time, zeros, zeros), "sample 4 has theta 4"),
        (skytape.Timestream(time, zeros, zeros[1:], zeros), r"phi has the shape \(99\)"),
        (skytape.Timestream(time, zeros, zeros, zeros, weight=-1), "the weight -1"),
    ]:
        with pytest.raises(skytape.InputError, match=cause):
            skytape.skymap(stream, nside=1, method="binned")
