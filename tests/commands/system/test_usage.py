import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers import run_command, run_expecting_rejection, run_process

# A command template with one input placeholder, a file of the expected kind, and one of another.
READ_COMMANDS = [
    ("s3infer skymap {}", "rings.fits", "shear.fits"),
    ("s3train decoder {}", "rings.fits", "ideal.fits"),
    ("s3infer skymap rings.fits --model {}", "decoder.safetensors", "rings.fits"),
    ("s3infer skymap rings.fits --template {}", "template.fits", "ideal.fits"),
    ("s3infer skymap rings.fits --mask {}", "ideal.fits", "kappa.fits"),
    ("s3data spectrum {}", "ideal.fits", "rings.fits"),
    ("s3data simulate-rings --sky {}", "ideal.fits", "kappa.fits"),
    ("s3data simulate-rings --sidelobes {}", "kappa.fits", "ideal.fits"),
    ("s3infer massmap {}", "shear.fits", "kappa.fits"),
    ("s3infer massmap {} --pixel-arcmin 1", "shear.fits", "rings.fits"),
    ("s3infer massmap shear.fits --model {}", "decoder.safetensors", "decoder.safetensors"),
    ("s3data bin {} --pixel-arcmin 1", "rings.fits", "shear.fits"),
    ("s3data simulate-shear {}", "kappa.fits", "shear.fits"),
    ("s3train denoiser {}", "kappa.fits", "rings.fits"),
]


@pytest.fixture(autouse=True)
def _link_samples(samples, tmp_path):
    for sample in samples.iterdir():
        (tmp_path / sample.name).symlink_to(sample)


@pytest.mark.parametrize(("command", "valid_file", "invalid_file"), READ_COMMANDS)
def test_missing_truncated_and_wrong_files_are_rejected(command, valid_file, invalid_file):
    def get_rejection_message(name):
        text = run_expecting_rejection(command.format(name), "-o out")
        assert name in text
        return text

    assert "No such file" in get_rejection_message("absent")
    content = Path(valid_file).read_bytes()
    for size in (100, 3000, len(content) // 2):
        Path("cut").write_bytes(content[:size])
        assert "truncated" in get_rejection_message("cut")
    Path("words").write_text("ra dec e1 e2\n" * 500)
    assert "is not a" in get_rejection_message("words")
    assert any(cause in get_rejection_message(invalid_file) for cause in ("is not a", "holds a"))


def test_header_with_oversized_row_count_is_rejected():
    content = Path("rings.fits").read_bytes()
    offset = content.index(b"NAXIS2  =")
    Path("huge.fits").write_bytes(
        content[: offset + 10] + b"%20d" % 10**12 + content[offset + 30 :]
    )
    assert "truncated" in run_expecting_rejection("s3infer skymap huge.fits -o out")


@pytest.mark.parametrize(
    ("tensor", "metadata", "cause"),
    [
        (np.zeros(3), {}, "architecture needs"),
        (np.full(8, np.nan), {}, "not finite"),
        (np.zeros(8), {"skytape_format": "2"}, "format 2"),
    ],
)
def test_corrupt_model_is_rejected(tensor, metadata, cause):
    tensors = load_file("decoder.safetensors") | {"deconv.0.bias": tensor.astype(np.float32)}
    save_file(tensors, "bad", safe_open("decoder.safetensors", "np").metadata() | metadata)
    assert cause in run_expecting_rejection("s3infer skymap rings.fits --model bad -o out")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("s3infer skymap rings.fits --method binned --epochs 3", "--epochs applies only"),
        ("s3infer skymap rings.fits --model decoder.safetensors --arch 2d", "--arch applies only"),
        ("s3infer skymap rings.fits --method best", "decoder|destripe"),
        ("s3infer skymap rings.fits --epochs 1.5", "whole number"),
        ("s3infer skymap rings.fits --method template", "needs --template"),
        ("s3infer skymap rings.fits --map-weight 0.01", "needs --reference-map"),
        ("s3infer skymap rings.fits --split detector", "several ring files"),
        ("s3train decoder rings.fits --loss crossings --phase-shifts 0:4:2", "applies only"),
        ("s3infer skymap rings.fits --device tpu", "--device"),
        ("s3infer skymap rings.fits --threads 0", "--threads"),
        ("s3infer skymap rings.fits --plot nowhere/map.png", "cannot be written"),
        ("s3infer massmap shear.fits --flip-e1", "only to a catalogue"),
        ("s3infer massmap shear.fits --method ks --no-bounds --spectrum cl", "--spectrum applies"),
        ("s3infer massmap shear.fits --no-bounds --alpha 0.1", "--alpha applies only"),
        ("s3infer massmap shear.fits --delta 0.1", "only to --rule rcps"),
        ("s3infer massmap shear.fits --samples 4", "only to --method dlposterior"),
        ("s3infer massmap shear.fits --method wiener --model m", "--model applies only"),
        ("s3infer massmap shear.fits --method deepmass", "s3train deepmass --like"),
        ("s3infer massmap shear.fits --alpha 5", "--alpha must be"),
        ("s3train deepmass", "--like is required"),
        ("s3train calibration", "--like"),
        ("s3train unrolled --validation 0.2", "only with MAPS"),
        ("s3infer massmap shear.fits --pixel-arcmin 2", "has pixels of 0.5"),
        ("s3infer massmap shear.fits --unknown", "--unknown"),
        ("s3data simulate-rings --nside 100000", "--nside"),
        ("s3data simulate-kappa --count 0", "--count"),
        ("s3train denoiser --steps 0", "--steps"),
        ("s3data bin", "CATALOG is required"),
    ],
)
def test_invalid_usage_is_rejected(command, cause):
    assert cause in run_expecting_rejection(command, "-o out")


def test_output_is_replaced_only_with_overwrite_and_on_success():
    Path("out").write_text("precious")
    assert "--overwrite" in run_expecting_rejection("s3infer massmap shear.fits -o out")
    run_expecting_rejection("s3infer massmap kappa.fits -o out --overwrite")
    assert Path("out").read_text() == "precious"
    run_command("s3infer massmap shear.fits --no-bounds -o out")
    assert fits.getval("out", "METHOD") == "unrolled"


def test_diverging_fit_fails_without_output():
    result = run_process("s3train denoiser --steps 40 --crop 16 --learning-rate 1e12 -o out")
    assert result.returncode == 1
    assert "diverged" in result.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["a(1).fits", "!b[2].fits", "ciel d'été.fits", "c.fits.gz"])
def test_special_characters_in_file_names_are_literal(name):
    run_command("s3data simulate-kappa --size 8 -o", Path(name))
    assert run_command("s3data simulate-shear", Path(name), "-o out")["width"] == 8
    assert json.loads(fits.getval("out", "OPTIONS"))["kappa"] == name


def test_config_file_sets_options():
    Path("c.json").write_text('{"size": 12, "count": 3, "pixel_arcmin": 2.5, "output": "out"}')
    summary = run_command("s3data simulate-kappa --config c.json --count 2")
    assert (summary["width"], summary["maps"], summary["pixel_arcmin"]) == (12, 2, 2.5)
    assert "no option 'size'" in run_expecting_rejection(
        "s3infer skymap rings.fits --config c.json"
    )


@pytest.mark.parametrize(
    "command",
    [
        "s3infer skymap rings.fits --epochs 5",
        "s3infer massmap shear.fits --no-bounds",
        "s3train calibration --like shear.fits --method ks --rule cqr --count 19",
        "s3train decoder rings.fits --epochs 5",
        "s3data simulate-rings --nside 4 --rings 9",
        "s3data simulate-shear kappa.fits",
        "s3data spectrum ideal.fits",
    ],
)
def test_commands_write_plots_and_show_examples(command):
    result = run_process(command, "-o out --plot p.png")
    assert (result.returncode, result.stdout) == (0, "")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    name = " ".join(command.split()[:2])
    assert f"Example:\n  {name}" in run_process(name, "--help").stdout
