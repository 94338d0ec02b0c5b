import h5py
import numpy as np
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.table import Table

from helpers import read_image, run_command, run_expecting_rejection, save_table


def make_galaxies(ra=30.0, dec=-20.0, radius=0.3, count=20000):
    rng = np.random.default_rng(0)
    centre = SkyCoord(ra, dec, unit="deg")
    positions = centre.directional_offset_by(
        rng.uniform(0, 360, count) * units.deg, radius * np.sqrt(rng.random(count)) * units.deg
    )
    e1, e2 = 0.3 * rng.normal(size=(2, count))
    return Table(
        {
            "RA": positions.ra.deg,
            "DEC": positions.dec.deg,
            "E1": e1,
            "E2": e2,
            "WEIGHT": rng.uniform(1, 3, count),
        }
    )


def bin_catalogue(catalogue, options="--pixel-arcmin 2"):
    """Bins a Table or a file path, and returns the complex shear and the summary."""
    path = save_table(catalogue, "galaxies.fits") if isinstance(catalogue, Table) else catalogue
    summary = run_command("s3data bin", path, options, "-o shear.fits")
    return read_image("shear.fits", "G1") + 1j * read_image("shear.fits", "G2"), summary


def make_field(seed=0, count=4000, size_arcmin=12.0, einstein_arcmin=0.0, shape_noise=0.26):
    """Returns a square field at RA 40, Dec 0, with a cored isothermal lens at its centre."""
    rng = np.random.default_rng(seed)
    west, north = size_arcmin * (rng.random((2, count)) - 0.5)
    radius_squared = west**2 + north**2
    core = np.sqrt(radius_squared + 0.5**2)
    kappa = einstein_arcmin / (2 * core)
    tangential = einstein_arcmin / (core + 0.5) - kappa
    reduced = -tangential * (west + 1j * north) ** 2 / radius_squared / (1 - kappa)
    reduced = np.where(abs(reduced) > 1, 1 / reduced.conj(), reduced) if einstein_arcmin else 0
    e = reduced + shape_noise * (rng.normal(size=count) + 1j * rng.normal(size=count))
    columns = {"ra": 40 - west / 60, "dec": north / 60, "e1": e.real, "e2": e.imag}
    return Table(columns | {"weight": rng.uniform(1, 3, count)})


def save_linked_hdf5(table):
    """Writes data.h5, and linked.h5 and virtual.h5, which refer to it."""
    with h5py.File("data.h5", "w") as data, h5py.File("virtual.h5", "w") as virtual:
        for name in table.colnames:
            layout = h5py.VirtualLayout((len(table),), float)
            layout[:] = h5py.VirtualSource(data.create_dataset(f"g/{name}", data=table[name]))
            virtual.create_virtual_dataset(name, layout)
    with h5py.File("linked.h5", "w") as linked:
        linked["catalog"] = h5py.ExternalLink("data.h5", "g")


def bin_expecting_rejection(catalogue, options=""):
    path = save_table(catalogue, "galaxies.fits") if isinstance(catalogue, Table) else catalogue
    return run_expecting_rejection("s3data bin", path, options, "--pixel-arcmin 1 -o rejected.fits")
