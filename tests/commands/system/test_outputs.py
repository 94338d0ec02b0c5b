"""Third-party readers open every kind of output without a warning."""

import shutil
import subprocess
import warnings

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from safetensors.numpy import load_file

import skytape
from helpers import run_command


@pytest.fixture(scope="module")
def outputs(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    rng = np.random.default_rng(0)
    ra, dec = 0.2 * rng.random((2, 5000)) + [[359.9], [-60]]
    e1, e2 = 0.27 * rng.normal(size=(2, 5000))
    galaxies = directory / "l'été & co.csv"
    Table({"ra": ra, "dec": dec, "e1": e1, "e2": e2}).write(galaxies)
    run_command("s3data bin --pixel-arcmin 0.5", galaxies, "-o", directory / "binned.fits")
    shear = skytape.bin_catalogue(galaxies, pixel_arcmin=1)
    skytape.massmap(shear, method="dlposterior", samples=2, no_bounds=True).write(
        directory / "py.fits"
    )
    massmap_command = "s3infer massmap --calibration-maps 19", directory / "binned.fits"
    run_command(
        *massmap_command,
        "--save-calibration",
        directory / "calibration.fits",
        "-o",
        directory / "mass.fits",
    )
    skymap_command = "s3infer skymap --epochs 5 --split survey", samples / "rings.fits"
    run_command(
        *skymap_command, "--removed", directory / "removed.fits", "-o", directory / "sky.fits"
    )
    run_command(
        "s3train unrolled --steps 1 --widths 4 --crop 8 -o", directory / "unrolled.safetensors"
    )
    sample_paths = [
        samples / name for name in ("rings.fits", "kappa.fits", "shear.fits", "ideal.fits")
    ]
    return directory, [*directory.glob("*.fits"), *sample_paths]


def test_astropy_healpy_and_safetensors_read_outputs(samples, outputs):
    directory, files = outputs
    with warnings.catch_warnings(action="error"):
        for path in files:
            with fits.open(path) as hdus:
                hdus.verify("exception")
                for index, hdu in enumerate(hdus[1:], 1):
                    if hdu.is_image:
                        has_wcs = path.stem in ("binned", "mass", "calibration", "py")
                        assert WCS(hdu.header).has_celestial == has_wcs
                    elif "PIXTYPE" in hdu.header:
                        assert hp.get_nside(hp.read_map(path, field=None, hdu=index)) == 16
                    else:
                        assert len(Table.read(hdu)) > 0
        assert load_file(directory / "unrolled.safetensors")
        assert load_file(samples / "decoder.safetensors")


@pytest.mark.skipif(not shutil.which("fitsverify"), reason="fitsverify is not installed")
def test_outputs_pass_fitsverify(outputs):
    for path in outputs[1]:
        report = subprocess.run(["fitsverify", path], capture_output=True, text=True)
        assert "0 warning(s) and 0 error(s)" in report.stdout, report.stdout + report.stderr
