import os
from pathlib import Path

import numpy as np
import pytest

from helpers import run_command, save_map


@pytest.fixture(autouse=True)
def _temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def data_directory():
    """The directory of third-party data sets, which are not in the repository."""
    if not os.environ.get("SKYTAPE_DATA_DIR"):
        pytest.skip("SKYTAPE_DATA_DIR is not set")
    return Path(os.environ["SKYTAPE_DATA_DIR"])


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A directory with one small file of each kind."""
    directory = tmp_path_factory.mktemp("samples")
    scan = "s3data simulate-rings --nside 16 --rings 301"
    run_command(f"{scan} -o", directory / "rings.fits")
    run_command(f"{scan} --sidelobe-rms 0 -o", directory / "clean.fits")
    zero_map = save_map(np.zeros(12), directory / "dark.fits", coord="E")
    run_command(
        f"{scan} --noise 0 --sidelobe-rms 0.7 --phase-shift 8 --sky",
        zero_map,
        "-o",
        directory / "template.fits",
    )
    run_command(
        "s3infer skymap --method binned", directory / "clean.fits", "-o", directory / "ideal.fits"
    )
    run_command("s3data simulate-kappa --size 96 --count 2 -o", directory / "kappa.fits")
    run_command("s3data simulate-shear", directory / "kappa.fits", "-o", directory / "shear.fits")
    run_command(
        "s3train decoder --epochs 5",
        directory / "rings.fits",
        "-o",
        directory / "decoder.safetensors",
    )
    return directory
