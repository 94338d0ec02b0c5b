"""Simulates time-ordered data with TOAST or litebird_sim, and maps it with the same package.

This runs in an environment of its own, made from tod_requirements.txt. `simulate` writes
DIRECTORY/tod and the sky DIRECTORY/sky.fits. `map` writes an .npz file of RING-ordered maps in the
data's own frame, and prints the seconds from the files to the map as JSON.
"""

import argparse
import json
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import astropy.units as u
import h5py
import healpy as hp
import numpy as np
from astropy.time import Time
from scipy.spatial.transform import Rotation

NET = 50e-6  # K √s, of the first detector
MIN_FREQUENCY = 1e-5
DAY = 86400.0


@dataclass
class Scan:
    opening_degrees: float
    precession_degrees: float
    spin_seconds: float
    precession_seconds: float


SCANS = {"planck": Scan(85, 7.5, 60, 182.6 * DAY), "litebird": Scan(50, 45, 1200, 11540.88)}
NOISE_MODELS = {"mild": (0.02, 1.0), "steep": (0.1, 2.0)}  # the knee in Hz, and the slope


def save_sky(options: argparse.Namespace) -> Any:
    """A Gaussian sky of about 100 µK in I and 10 µK in Q and U."""
    np.random.seed(1)  # healpy draws from the global generator
    power = 1 / (np.arange(3 * options.nside) + 3.0) ** 2
    spectra = [1e-8 * power, 1e-10 * power, 3e-11 * power, 3e-10 * power]
    sky = hp.synfast(spectra, options.nside, new=True).astype(np.float32)
    hp.write_map(options.directory / "sky.fits", sky, column_units="K", dtype=np.float32)
    return sky.astype(float)


def make_flags(sample_count: int, seed: int) -> Any:
    """Flags three runs, each of a two-hundredth of the samples."""
    flags = np.zeros(sample_count, np.uint8)
    for first in np.random.default_rng(seed).integers(sample_count, size=3):
        flags[first : first + sample_count // 200] = 1
    return flags


def compute_pickup(boresight: Any) -> Any:
    """A Galactic disc through a lobe 5° from the spin axis and a broad one 15° from the beam."""
    attitude = Rotation.from_quat(boresight)
    spin_axis = (attitude[:-1].inv() * attitude[1:]).as_rotvec().mean(0)
    spin_axis /= np.linalg.norm(spin_axis)
    beam = np.array([0, 0, 1.0])
    pickup = 0
    for lobe, width in ((spin_axis + 0.09 * beam, 0.1), (beam + 0.27 * spin_axis, 0.2)):
        x, _, z = hp.Rotator(coord="CG").mat @ attitude.apply(lobe / np.linalg.norm(lobe)).T
        pickup += np.exp(-((z / width) ** 2) / 2) * (1 + 0.6 * x)
    return pickup


def make_toast_pointing(nside: int, has_hwp: bool) -> tuple[Any, Any]:
    from toast import ops

    detector = ops.PointingDetectorSimple()
    pixels = ops.PixelsHealpix(nside_submap=min(nside, 16), detector_pointing=detector)
    pixels.nside = nside
    hwp_angle = "hwp_angle" if has_hwp else None
    return pixels, ops.StokesWeights(mode="IQU", hwp_angle=hwp_angle, detector_pointing=detector)


def make_toast_scanner(options: argparse.Namespace, focal_plane: Any) -> Any:
    import toast
    from toast.schedule import GroundScan, GroundSchedule
    from toast.schedule_sim_satellite import create_satellite_schedule

    start = datetime(2025, 1, 1, tzinfo=UTC)
    hwp = {"hwp_angle": "hwp_angle", "hwp_rpm": 46.0} if options.hwp else {}
    if options.scan == "ground":
        site = toast.GroundSite("site", -23 * u.deg, -67.8 * u.deg, 5200 * u.m)
        scans = []
        for k in range(options.observations):
            first = start.timestamp() + k * DAY / options.observations
            times = [datetime.fromtimestamp(t, UTC) for t in (first, first + options.seconds)]
            angles = [0 * u.deg, 120 * u.deg, 240 * u.deg, 40 * u.deg]
            scans.append(GroundScan(f"scan{k}", *times, *angles, scan_indx=k, subscan_indx=0))
        telescope = toast.Telescope("telescope", focalplane=focal_plane, site=site)
        return toast.ops.SimGround(telescope=telescope, schedule=GroundSchedule(scans), **hwp)
    scan = SCANS[options.scan]
    schedule = create_satellite_schedule(
        mission_start=start,
        observation_time=options.seconds * u.s,
        gap_time=(365.25 * DAY / options.observations - options.seconds) * u.s,
        num_observations=options.observations,
        prec_period=scan.precession_seconds * u.s,
        spin_period=scan.spin_seconds * u.s,
    )
    return toast.ops.SimSatellite(
        telescope=toast.Telescope("telescope", focalplane=focal_plane, site=toast.SpaceSite("L2")),
        schedule=schedule,
        spin_angle=scan.opening_degrees * u.deg,
        prec_angle=scan.precession_degrees * u.deg,
        **hwp,
    )


def simulate_with_toast(options: argparse.Namespace) -> None:
    import toast
    from toast import ops
    from toast.instrument_sim import fake_hexagon_focalplane

    knee, slope = NOISE_MODELS[options.noise]
    pixel_count = next(n for n in (1, 7, 19, 37) if 2 * n >= options.detectors)
    table = fake_hexagon_focalplane(
        n_pix=pixel_count,
        width=3 * u.deg,
        sample_rate=options.rate * u.Hz,
        epsilon=0.03,
        psd_net=NET * u.K * u.s**0.5,
        psd_fmin=MIN_FREQUENCY * u.Hz,
        psd_fknee=knee * u.Hz,
        psd_alpha=slope,
    ).detector_data[: options.detectors]
    table["psd_net"] *= 1 + 0.1 * (np.arange(len(table)) % 4)
    # TOAST 3.0.6 derives this column from the leakage, and then rejects a table that has both.
    table.remove_column("pol_efficiency")
    focal_plane = toast.Focalplane(detector_data=table, sample_rate=options.rate * u.Hz)
    focal_plane.detector_data.remove_column("pol_efficiency")
    data = toast.Data(toast.Comm())
    make_toast_scanner(options, focal_plane).apply(data)
    ops.DefaultNoiseModel().apply(data)
    save_sky(options)
    pixels, weights = make_toast_pointing(options.nside, options.hwp)
    sky_path = str(options.directory / "sky.fits")
    ops.ScanHealpixMap(file=sky_path, pixel_pointing=pixels, stokes_weights=weights).apply(data)
    ops.SimNoise().apply(data)
    if options.dipole:
        ops.SimDipole(mode="total", coord="C").apply(data)
    for observation in data.obs if options.sidelobes else []:
        pickup = compute_pickup(np.array(observation.shared["boresight_radec"].data))
        for name in observation.local_detectors:
            observation.detdata["signal"][name] += options.sidelobes * pickup
    for k, observation in enumerate(data.obs if options.flags else []):
        count = observation.n_local_samples
        shared = observation.shared["flags"]
        shared.set(shared.data | make_flags(count, k), offset=(0,), fromrank=0)
        for d, name in enumerate(observation.local_detectors):
            flags = make_flags(count, 1000 * (d + 1) + k)
            observation.detdata["flags"][name] |= flags
            observation.detdata["signal"][name] += flags  # 1 K, so that using them would show
    compression = {"signal": {"quanta": 1e-12}, "flags": {}}
    fields = list(compression.items()) if options.compress else list(compression)
    ops.SaveHDF5(volume=str(options.directory / "tod"), detdata=fields).apply(data)
    for path in (options.directory / "tod").glob("*.h5"):  # TOAST 3.0.6 cannot reload it otherwise
        with h5py.File(path, "r+") as file:
            file["metadata/other"].attrs["python_data_type"] = "dict"


def map_with_toast(options: argparse.Namespace) -> dict[str, Any]:
    import toast
    from toast import ops

    start = time.perf_counter()
    data = toast.Data(toast.Comm())
    ops.LoadHDF5(volume=str(options.directory / "tod")).apply(data)
    pixels, weights = make_toast_pointing(options.nside, "hwp_angle" in data.obs[0].shared)
    templates = []
    if options.baseline_seconds:
        step = options.baseline_seconds * u.s
        prior = {"noise_model": "noise_model", "use_noise_prior": options.prior}
        templates.append(toast.templates.Offset(step_time=step, good_fraction=0.0, **prior))
    with tempfile.TemporaryDirectory() as output_directory:
        ops.MapMaker(
            name="result",
            binning=ops.BinMap(pixel_pointing=pixels, stokes_weights=weights, full_pointing=True),
            template_matrix=ops.TemplateMatrix(templates=templates),
            convergence=options.tolerance**2,  # it compares squared norms
            iter_min=2000,  # disables the stall test, which stops far from convergence
            iter_max=2000,
            solve_rcond_threshold=options.rcond,
            map_rcond_threshold=options.rcond,
            write_binmap=False,
            output_dir=output_directory,
        ).apply(data)
        seconds = time.perf_counter() - start
        files = {"iqu": "map", "hits": "hits", "covariance": "cov", "rcond": "rcond"}
        return {"seconds": seconds} | {
            key: hp.read_map(f"{output_directory}/result_{name}.fits", None)
            for key, name in files.items()
        }


def simulate_with_litebird(options: argparse.Namespace) -> None:
    import litebird_sim as lbs

    scan, (knee, slope) = SCANS[options.scan], NOISE_MODELS[options.noise]
    simulation = lbs.Simulation(
        base_path=options.directory,
        start_time=Time("2025-01-01") if options.mjd else 100.0,
        duration_s=options.seconds * options.observations,
        random_seed=1,
        imo=lbs.Imo(flatfile_location=lbs.PTEP_IMO_LOCATION),
    )
    strategy = lbs.SpinningScanningStrategy(
        spin_sun_angle_rad=np.radians(scan.precession_degrees),
        precession_rate_hz=1 / scan.precession_seconds,
        spin_rate_hz=1 / scan.spin_seconds,
    )
    simulation.set_scanning_strategy(strategy, delta_time_s=scan.spin_seconds / 20)
    opening = np.radians(scan.opening_degrees)
    simulation.set_instrument(lbs.InstrumentInfo(name="i", spin_boresight_angle_rad=opening))
    detectors = [
        lbs.DetectorInfo(
            name=f"d{d}",
            sampling_rate_hz=options.rate,
            bandcenter_ghz=140.0,
            bandwidth_ghz=40.0,
            net_ukrts=1e6 * NET * (1 + 0.1 * (d % 4)),
            fknee_mhz=1e3 * knee,
            fmin_hz=MIN_FREQUENCY,
            alpha=slope,
            quat=np.array(lbs.quat_rotation_x(0.01 * (d // 2 + 1))),
            pol_angle_rad=np.radians(10 + 90 * d + 45 * (d // 2)),
            pol_efficiency=0.95,
        )
        for d in range(options.detectors)
    ]
    observations = simulation.create_observations(
        detectors, num_of_obs_per_detector=options.observations
    )
    if options.hwp:
        simulation.set_hwp(lbs.IdealHWP(46 * 2 * np.pi / 60, start_angle_rad=0.3))
    simulation.prepare_pointings()
    sky = lbs.HealpixMap(
        save_sky(options), units=lbs.Units.K_CMB, coordinates=lbs.CoordinateSystem.Ecliptic
    )
    lbs.scan_map_in_observations(observations, sky)
    simulation.add_noise()
    simulation.write_observations(gzip_compression=options.compress)


def map_with_litebird(options: argparse.Namespace) -> dict[str, Any]:
    import litebird_sim as lbs

    start = time.perf_counter()
    observations = lbs.read_list_of_observations(sorted((options.directory / "tod").glob("*.h5")))
    for observation in observations:  # its reader restores neither of these for a half-wave plate
        observation.has_hwp = observation.pointing_provider.has_hwp()
        observation.start_time_global = observations[0].start_time
    frame = lbs.CoordinateSystem.Ecliptic
    if not options.baseline_seconds:
        binned = lbs.make_binned_map(options.nside, observations, output_coordinate_system=frame)
        return {"seconds": time.perf_counter() - start, "iqu": binned.binned_map}
    parameters = lbs.DestriperParameters(
        output_coordinate_system=frame,
        samples_per_baseline=round(options.baseline_seconds * observations[0].sampling_rate_hz),
        iter_max=300,
        threshold=options.tolerance,
    )
    result = lbs.make_destriped_map(options.nside, observations, params=parameters, callback=None)
    return {"seconds": time.perf_counter() - start, "iqu": result.destriped_map}


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["simulate", "map"])
    parser.add_argument("package", choices=["toast", "litebird"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nside", type=int, default=64)
    simulation = parser.add_argument_group("simulate")
    simulation.add_argument("--scan", choices=[*SCANS, "ground"], default="litebird")
    simulation.add_argument("--noise", choices=list(NOISE_MODELS), default="mild")
    simulation.add_argument("--detectors", type=int, default=4)
    simulation.add_argument("--observations", type=int, default=12)
    simulation.add_argument("--seconds", type=float, default=11520, help="of each observation")
    simulation.add_argument("--rate", type=float, default=19, help="in Hz")
    simulation.add_argument("--hwp", action="store_true", help="add a half-wave plate")
    simulation.add_argument("--compress", action="store_true", help="with FLAC or gzip")
    simulation.add_argument("--flags", action="store_true", help="flag samples, in TOAST")
    simulation.add_argument("--dipole", action="store_true", help="solar and orbital, in TOAST")
    simulation.add_argument("--sidelobes", type=float, default=0, help="peak in K, in TOAST")
    simulation.add_argument("--mjd", action="store_true", help="use dates, in litebird_sim")
    mapping = parser.add_argument_group("map")
    mapping.add_argument("--output", type=Path)
    mapping.add_argument("--baseline-seconds", type=float, help="a binned map without it")
    mapping.add_argument("--prior", action="store_true", help="use TOAST's noise prior")
    mapping.add_argument("--tolerance", type=float, default=1e-6)
    mapping.add_argument("--rcond", type=float, default=1e-3, help="TOAST's pixel threshold")
    mapping.add_argument("--warm-up", type=Path, help="a small sample to map first, for Numba")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse_options(arguments)
    is_toast = options.package == "toast"
    if options.action == "simulate":
        options.directory.mkdir(parents=True)
        (simulate_with_toast if is_toast else simulate_with_litebird)(options)
        return
    make_maps = map_with_toast if is_toast else map_with_litebird
    if options.warm_up:
        small = {"directory": options.warm_up, "nside": 4, "baseline_seconds": 200}
        make_maps(argparse.Namespace(**vars(options) | small))
    maps = make_maps(options)
    print(json.dumps({"seconds": maps.pop("seconds")}))
    np.savez_compressed(options.output, **maps)


if __name__ == "__main__":
    main()
