import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import healpy as hp
import numpy as np
from astropy.io import fits
from astropy.table import Table

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("SKYTAPE_BIN_DIR", ROOT / "build/bin")).resolve()
HAS_MPI = bool(shutil.which("mpirun") and any(BIN.parent.glob("lib/**/libskytape-mpi.so")))
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
ARCMIN = np.pi / 10800


def make_command(*arguments):
    """Returns an argument list: strings are split at whitespace, and paths are not."""
    tokens = [
        token
        for argument in arguments
        for token in (argument.split() if isinstance(argument, str) else [str(argument)])
    ]
    return [BIN / tokens[0], *tokens[1:]]


def run_process(*arguments):
    command = make_command(*arguments)
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def signal_when(command, condition, signal):
    """Runs command, and sends it signal once condition() is true, unless it exits first."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not condition():
            time.sleep(0.002)
        process.send_signal(signal)
    return process


def run_command(*arguments):
    result = run_process(*arguments, "--json --quiet --overwrite")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def run_expecting_rejection(*arguments):
    """Returns stderr of a command that must exit with 2 without creating or deleting a file."""
    initial_paths = set(Path().iterdir())
    result = run_process(*arguments)
    assert result.returncode == 2, result.stderr
    assert set(Path().iterdir()) == initial_paths
    return result.stderr


def run_skymap(*arguments):
    run_command("s3infer skymap", *arguments, "-o map.fits")
    return hp.read_map("map.fits", dtype=float)


def save_map(values, path, **options):
    hp.write_map(path, values, dtype=float, overwrite=True, **options)
    return Path(path)


def read_table(path):
    return Table.read(path, hdu=1)


def save_table(table, path):
    table.write(path, overwrite=True)
    return Path(path)


def read_image(path, name="KAPPA"):
    return fits.getdata(path, name).astype(float)


def save_images(path, pixel_arcmin=0.5, **images):
    header = fits.Header({"PIXSCALE": pixel_arcmin} if pixel_arcmin else {})
    hdus = [fits.ImageHDU(values, header, name) for name, values in images.items()]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path, overwrite=True)
    return Path(path)


def make_frequency_grid(shape):
    return np.meshgrid(*map(np.fft.fftfreq, shape[-2:]), indexing="ij")


def make_shear_kernel(shape):
    ky, kx = make_frequency_grid(shape)
    return (kx + 1j * ky) ** 2 / np.maximum(kx**2 + ky**2, 1e-30)


def compute_shear(kappa):
    return np.fft.ifft2(make_shear_kernel(kappa.shape) * np.fft.fft2(kappa))
