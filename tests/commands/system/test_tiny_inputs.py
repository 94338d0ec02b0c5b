"""Every method and kind of training on minimal inputs, fast enough for the sanitizers."""

import signal
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from helpers import make_command, read_image, run_command, save_map, signal_when


@pytest.fixture(scope="module")
def tiny_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny")
    scan = "s3data simulate-rings --nside 2 --rings 23"
    run_command(scan, "--detectors 2 --gain-error 0.02 -o", directory / "rings")
    zero_map = save_map(np.zeros(12), directory / "dark")
    run_command(scan, "--noise 0 --sky", zero_map, "-o", directory / "lobes")
    run_command("s3data simulate-kappa --size 17 --count 3 -o", directory / "kappa")
    run_command("s3data simulate-kappa --size 9 -o", directory / "one")
    run_command("s3data simulate-shear", directory / "one", "-o", directory / "shear")
    return directory


@pytest.fixture(autouse=True)
def _link_inputs(tiny_files):
    for path in tiny_files.iterdir():
        Path(path.name).symlink_to(path)


@pytest.mark.parametrize(
    "options",
    [
        "rings-2 --split detector --removed gone --plot p.png",
        "--template lobes --arch 2d --split survey",
        "--model model --interpolation linear",
        "--map-weight 1 --reference-map zero --split odd-even --split-solution shared",
    ],
)
def test_sky_map_is_close_to_binned_map(options):
    run_command(
        "s3train decoder lobes --phase-shifts 0:5:5 --arch 2d --depth 2 --epochs 3 -o model"
    )
    run_command("s3infer skymap rings --method binned -o binned")
    run_command("s3infer skymap rings", options, "--epochs 4 -o map")
    binned = hp.read_map("binned")
    assert np.std(hp.read_map("map") - binned) < 0.2 * np.std(binned)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("unrolled", "--model"),
        ("deepmass", "--model"),
        ("denoiser", "--iterations 2 --model"),
        ("denoiser --residual", "--iterations 2 --model"),
        ("denoiser", "--method dlposterior --samples 2 --iterations 1 --model"),
        ("variance", "--variance-model"),
    ],
)
def test_trained_network_gives_ordered_bounds(kind, options):
    run_command(
        "s3train", kind, "kappa --like shear --steps 2 --batch 2 --crop 8 --widths 3,5 -o model"
    )
    run_command("s3infer massmap shear --alpha 0.4 --calibration-maps 2 -o map", options, "model")
    lower, kappa, upper = (read_image("map", name) for name in ("LOWER", "KAPPA", "UPPER"))
    assert ((lower > -1) & (lower < kappa) & (kappa < upper) & (upper < 1)).all()


def test_interrupted_training_resumes():
    training = "s3train denoiser kappa --steps 300 --batch 1 --crop 8 --widths 2 --threads 1"
    run_command(training, "-o whole")
    resumable = training, "--resume --checkpoint-seconds 0.001 -o resumed"
    signal_when(make_command(*resumable), Path("resumed.checkpoint").exists, signal.SIGTERM)
    run_command(*resumable)
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()
