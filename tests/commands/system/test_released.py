"""Files that release adeed97 wrote must still work. tests/released/make-samples made them."""

import json
import lzma
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers import run_command

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "released/adeed97"
UNROLLED = "--model unrolled.safetensors --variance-model variance.safetensors"
DECODER = "--depth 2 --epochs 2000"


def copy_samples(directory):
    """Checkpoints store their inputs' names, so the samples go to the working directory."""
    for path in directory.iterdir():
        if path.suffix == ".xz":
            Path(path.stem).write_bytes(lzma.decompress(path.read_bytes()))
        else:
            shutil.copyfile(path, path.name)


def copy_external_samples():
    if not os.environ.get("SKYTAPE_DATA_DIR"):
        pytest.skip("SKYTAPE_DATA_DIR is not set")
    directory = Path(os.environ["SKYTAPE_DATA_DIR"]).parent / "released/adeed97"
    if not directory.exists():
        pytest.skip(f"{directory} does not exist")
    copy_samples(directory)


@pytest.fixture(params=["repository", "external"])
def sample_set(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param == "external":
        copy_external_samples()
    else:
        copy_samples(SAMPLE_DIRECTORY)
    return request.param


def read_arrays(path):
    arrays = {}
    with fits.open(path, memmap=False) as hdus:
        for hdu in hdus[1:]:
            if hdu.is_image:
                arrays[hdu.name] = hdu.data
            else:
                arrays |= {f"{hdu.name}.{name}": hdu.data[name] for name in hdu.columns.names}
    return arrays


def assert_arrays_match(path, expected_path, tolerance):
    """`tolerance` is relative to each array's maximum. Rounding depends on the vector target."""
    actual = read_arrays(path)
    for name, expected in read_arrays(expected_path).items():
        scale = np.abs(expected[np.abs(expected) < 1e30]).max()  # without UNSEEN
        np.testing.assert_allclose(actual[name], expected, 0, tolerance * scale, err_msg=name)


def resume_run(command, checkpoint, output, doubled_tensor=None):
    """Resumes from a copy of `checkpoint`, in which one tensor may be multiplied by two."""
    copy = f"{output}.checkpoint"
    shutil.copyfile(checkpoint, copy)
    if doubled_tensor:
        tensors = load_file(checkpoint)
        tensors[doubled_tensor] = 2 * tensors[doubled_tensor]
        crc = zlib.crc32(b"".join(tensors[name].tobytes() for name in sorted(tensors)))
        with safe_open(checkpoint, "np") as file:
            save_file(tensors, copy, file.metadata() | {"crc": f"{crc:08x}"})
    return run_command(command, f"--resume --threads 1 -o {output}")


def assert_tensors_are_restored(command, checkpoint, output, names):
    """A stage that restarted would give `output` again, whatever its stored tensors hold."""
    read = read_arrays if output.endswith(".fits") else load_file
    for name in names:
        resume_run(command, checkpoint, f"modified-{output}", name)
        modified = read(f"modified-{output}")
        assert any(not np.array_equal(modified[key], a) for key, a in read(output).items()), name


@pytest.mark.usefixtures("sample_set")
def test_every_sample_opens():
    for path in Path().iterdir():
        if path.suffix != ".json":
            assert run_command("s3data info", path)


@pytest.mark.usefixtures("sample_set")
@pytest.mark.parametrize(
    ("options", "expected_path"),
    [
        ("--model denoiser.safetensors --no-bounds", "pnp-map.fits"),
        ("--model deepmass.safetensors --no-bounds", "deepmass-map.fits"),
        (f"{UNROLLED} --calibration calibration.fits", "unrolled-map.fits"),
    ],
)
def test_networks_and_calibration_give_the_stored_maps(options, expected_path):
    run_command("s3infer massmap shear.fits", options, "-o map.fits")
    assert_arrays_match("map.fits", expected_path, 1e-4)


@pytest.mark.usefixtures("sample_set")
def test_decoder_gives_the_stored_map():
    epoch_count = len(fits.getdata("skymap.fits", "LOSS"))
    run_command(
        f"s3infer skymap rings.fits --model decoder.safetensors --epochs {epoch_count} -o map.fits"
    )
    assert_arrays_match("map.fits", "skymap.fits", 1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "command", "tensor_names"),
    [
        (
            "decoder.safetensors",
            f"s3train decoder rings.fits {DECODER}",
            ["0.minimum.cells", "1.training.weights"],
        ),
        (
            "split.fits",
            f"s3infer skymap rings.fits --method decoder --split odd-even {DECODER}",
            ["4.training.weights", "5.minimum.cells", "6.training.weights"],
        ),
        (
            "denoiser.safetensors",
            "s3train denoiser kappa.fits --like shear.fits --widths 4,4 --crop 16 --batch 2"
            " --steps 400",
            ["0.training.weights"],
        ),
        (
            "calibration.fits",
            f"s3train calibration --like shear.fits {UNROLLED} --count 40",
            ["0.calibrating.histogram"],
        ),
    ],
)
def test_checkpoint_resumes_to_the_released_result(name, command, tensor_names):
    copy_samples(SAMPLE_DIRECTORY)
    checkpoint, output = f"{name}.checkpoint", f"resumed-{name}"
    summary = resume_run(command, checkpoint, output)
    if name.endswith(".fits"):
        assert_arrays_match(output, name, 1e-2)
    else:  # training amplifies rounding differences in the weights, but not in the loss
        expected = json.loads(Path(f"{name}.json").read_text())
        for key in ("steps", "first_loss", "final_loss"):
            assert summary[key] == pytest.approx(expected[key], rel=2e-3)
    assert_tensors_are_restored(command, checkpoint, output, tensor_names)


def test_external_checkpoint_resumes():
    copy_external_samples()
    command = "s3train decoder rings.fits --epochs 20000"
    checkpoint = Path("resumed.safetensors.checkpoint").rename("original.checkpoint")
    summary = resume_run(command, checkpoint, "resumed.safetensors", "1.training.losses")
    # A restarted run would not report the doubled loss.
    stored_loss = load_file(checkpoint)["1.training.losses"][0]
    assert summary["first_loss"] == pytest.approx(2 * stored_loss, rel=0.05)
    assert summary["steps"] == 20000
