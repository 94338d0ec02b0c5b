"""Times `s3data bin` against NumPy with each format's standard reader."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from astropy.io import fits
from astropy.table import Table
from pyarrow import csv

from measure import Array, Bench, Timing, measure_best_time, require_equal

GALAXY_COUNT, PIXEL_ARCMIN = 10**7, 0.5
COLUMN_NAMES = ("ra", "dec", "e1", "e2", "weight")
CHUNK_SIZE = 32768  # keeps NumPy's temporaries in cache

Columns = Mapping[str, Array]


def save_catalogue(path: Path, count: int) -> None:
    """Saves count unsorted galaxies, at about 45 per square arcminute."""
    rng = np.random.default_rng(0)
    x, y = np.sqrt(count / 45) / 60 * rng.random((2, count))
    e1, e2 = (0.28 * rng.normal(size=(2, count))).round(5).astype(np.float32)
    weight = rng.uniform(1, 3, count).round(4).astype(np.float32)
    values = [(150 + x).round(7), (y - 30).round(7), e1, e2, weight]
    columns = dict(zip(COLUMN_NAMES, values, strict=True))
    if path.suffix == ".fits":
        Table(columns, copy=False).write(path)
    elif path.suffix == ".csv":
        csv.write_csv(pa.table(columns), path)
    else:
        with h5py.File(path, "w") as file:
            file.update(columns)


def read_fits(path: Path) -> Columns:
    table = fits.getdata(path).view(np.ndarray)
    return {name: table[name] for name in COLUMN_NAMES}


def read_hdf5(path: Path) -> Columns:
    with h5py.File(path) as file:
        return {name: file[name][:] for name in COLUMN_NAMES}


def read_text(path: Path, with_arrow: bool) -> Columns:
    frame = pd.read_csv(path, engine="pyarrow" if with_arrow else "c")
    return {name: frame[name].to_numpy() for name in COLUMN_NAMES}


def project_to_plane(
    ra: Array, dec: Array, centre: tuple[float, float]
) -> tuple[Array, Array, Array]:
    """Returns pixel offsets west and north of centre, and the shear's rotation to that frame."""
    delta_ra, dec = np.radians(ra - centre[0]), np.radians(dec)
    sin_delta, cos_delta, sin_dec, cos_dec = (
        np.sin(delta_ra),
        np.cos(delta_ra),
        np.sin(dec),
        np.cos(dec),
    )
    sin_0, cos_0 = np.sin(np.radians(centre[1])), np.cos(np.radians(centre[1]))
    cosine = sin_0 * sin_dec + cos_0 * cos_dec * cos_delta
    scale = 1 / (cosine * np.radians(PIXEL_ARCMIN / 60))
    west = cos_0 * cos_dec + (1 + sin_0 * sin_dec) * cos_delta - 1j * (sin_0 + sin_dec) * sin_delta
    x, y = -cos_dec * sin_delta * scale, (cos_0 * sin_dec - sin_0 * cos_dec * cos_delta) * scale
    return x, y, (west * (1 / (1 + cosine))) ** 2


def bin_in_numpy(read: Callable[[], Columns], centre: tuple[float, float], output: Path) -> Array:
    """Takes centre as an argument, whereas Skytape's time includes computing it."""
    columns = read()
    is_valid = columns["weight"] > 0
    for name in COLUMN_NAMES:
        is_valid &= np.isfinite(columns[name])
    if not is_valid.all():
        columns = {name: columns[name][is_valid] for name in COLUMN_NAMES}
    weight = columns["weight"].astype(float)
    coordinates, weighted = np.empty((2, 2, len(weight)))
    for start in range(0, len(weight), CHUNK_SIZE):
        rows = np.s_[start : start + CHUNK_SIZE]
        coordinates[1, rows], coordinates[0, rows], rotation = project_to_plane(
            columns["ra"][rows], columns["dec"][rows], centre
        )
        shear = rotation * (columns["e1"][rows] + 1j * columns["e2"][rows]) * weight[rows]
        weighted[0, rows], weighted[1, rows] = shear.real, shear.imag
    shape = (2 * np.maximum(-coordinates.min(1), coordinates.max(1))).astype(int) + 1
    coordinates += shape[:, None] / 2
    pixel = coordinates[0].astype(np.int32) * shape[1] + coordinates[1].astype(np.int32)
    total, squares, g1, g2 = (
        np.bincount(pixel, values, shape[0] * shape[1]) for values in (weight, weight**2, *weighted)
    )
    mean_square = sum(np.dot(component, component / weight) for component in weighted) / total.sum()
    dispersion = np.sqrt((mean_square - (g1.sum() ** 2 + g2.sum() ** 2) / total.sum() ** 2) / 2)
    maps = np.stack([g1, g2, dispersion * np.sqrt(squares)]) / np.maximum(total, 1e-30)
    fits.writeto(output, maps.reshape(3, *shape).astype(np.float32), overwrite=True)
    return np.asarray(maps)


READERS: dict[str, dict[str, Callable[[Path], Columns]]] = {
    "fits": {"NumPy, astropy": read_fits},
    "h5": {"NumPy, h5py": read_hdf5},
    "csv": {
        "NumPy, pandas": partial(read_text, with_arrow=False),
        "NumPy, pandas with Arrow": partial(read_text, with_arrow=True),
    },
}


def time_binning(bench: Bench, suffix: str) -> Timing:
    pa.set_cpu_count(bench.thread_count)
    path = bench.work_directory / f"galaxies.{suffix}"
    save_catalogue(path, bench.scale_count(GALAXY_COUNT, 1000))
    timing, summary = bench.time_command(
        f"s3data bin {path.name} --pixel-arcmin {PIXEL_ARCMIN} -o shear.fits"
    )
    skytape_maps = [
        fits.getdata(bench.work_directory / "shear.fits", name) for name in ("G1", "G2", "SIGMA")
    ]
    centre = summary["center_ra"], summary["center_dec"]
    for name, read in READERS[suffix].items():
        timing.peer_seconds[name], maps = measure_best_time(
            partial(bin_in_numpy, partial(read, path), centre, bench.work_directory / "peer.fits")
        )
        require_equal(name, maps, skytape_maps, 1e-5)
    return timing
