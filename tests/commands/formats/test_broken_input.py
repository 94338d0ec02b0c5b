"""Corrupt files and oversized jobs fail early, within 2 GiB, and leave existing outputs intact."""

import os
import random
import resource
import subprocess
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from helpers import make_command, read_image, run_command, save_images

IS_SANITIZED = "ASAN_OPTIONS" in os.environ  # ASan reserves terabytes of address space
needs_memory_limit = pytest.mark.skipif(
    IS_SANITIZED, reason="AddressSanitizer is incompatible with RLIMIT_AS"
)


def run_with_limits(*arguments, max_file_bytes=resource.RLIM_INFINITY):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))

    command = make_command(*arguments, "--threads 1 --quiet --overwrite -o out")
    return subprocess.run(
        command,
        preexec_fn=set_limits,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=120,
    )


def get_rejection_message(*arguments):
    result = run_with_limits(*arguments)
    assert result.returncode == 2, result.stderr
    assert not Path("out").exists()
    return result.stderr


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    """A directory with one file of each format, of a few kilobytes each."""
    directory = tmp_path_factory.mktemp("small")
    run_command("s3data simulate-rings --nside 2 --rings 12 -o", directory / "rings")
    run_command("s3infer skymap --method binned", directory / "rings", "-o", directory / "sky")
    run_command(
        "s3train decoder --epochs 1 --channels 1 --depth 1",
        directory / "rings",
        "-o",
        directory / "dec",
    )
    run_command("s3data simulate-kappa --size 8 --count 2 -o", directory / "kappa")
    run_command("s3data simulate-shear", directory / "kappa", "-o", directory / "shear")
    run_command("s3train denoiser --steps 1 --widths 1 --crop 8 -o", directory / "denoiser")
    calibration_command = "s3train calibration --method ks --count 19 --like"
    run_command(calibration_command, directory / "shear", "-o", directory / "calibration")
    np.save(directory / "kappa.npy", read_image(directory / "kappa"))
    ra, dec, e1, e2 = np.random.default_rng(0).random((4, 40)).round(3) / 5
    galaxies = Table({"ra": ra + 100, "dec": dec, "e1": e1, "e2": e2})
    for suffix in ("fits", "csv"):
        galaxies.write(directory / f"galaxies.{suffix}")
    (directory / "cl.txt").write_text("ell cl\n10 1e-8\n100 2e-9\n1000 1e-10\n")
    (directory / "c.json").write_text(
        '{"method": "ks", "no-bounds": true, "smoothing-arcmin": 1.5}'
    )
    return directory


READ_COMMANDS = {
    "rings": "s3infer skymap {} --method destripe",
    "sky": "s3data spectrum {}",
    "dec": "s3infer skymap {directory}/rings --epochs 2 --model {}",
    "kappa": "s3data simulate-shear {}",
    "kappa.npy": "s3data simulate-shear {} --pixel-arcmin 1",
    "shear": "s3infer massmap {} --method wiener --no-bounds",
    "denoiser": "s3infer massmap {directory}/shear --no-bounds --model {}",
    "calibration": "s3infer massmap {directory}/shear --method ks --calibration {}",
    "galaxies.fits": "s3data bin {} --pixel-arcmin 2",
    "galaxies.csv": "s3data bin {} --pixel-arcmin 2",
    "cl.txt": "s3data simulate-kappa --size 8 --spectrum {}",
    "c.json": "s3infer massmap {directory}/shear --config {}",
}


def corrupt_bytes(content, rng):
    """Returns content truncated, or with up to three non-padding bytes changed."""
    if rng.random() < 0.15:
        return content[: rng.randrange(len(content))]
    corrupted = bytearray(content)
    digits = [i for i, byte in enumerate(content) if byte in b"0123456789"]
    non_padding = [i for i, byte in enumerate(content) if byte not in b" \0"]
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.5:
            corrupted[rng.choice(digits)] = rng.choice(b"0123456789-e")
        else:
            corrupted[rng.choice(non_padding)] = rng.choice([rng.randrange(256), 0x7F, 0xFF])
    return corrupted


@pytest.mark.parametrize("name", READ_COMMANDS)
def test_corrupt_file_gives_finite_output_or_is_rejected(small_files, name):
    rng, rejection_count = random.Random(name), 0
    for _ in range(int(os.environ.get("SKYTAPE_DAMAGED_FILES", "40"))):
        Path("damaged").write_bytes(corrupt_bytes((small_files / name).read_bytes(), rng))
        result = run_with_limits(READ_COMMANDS[name].format("damaged", directory=small_files))
        assert result.returncode in (0, 2) or "diverged" in result.stderr, result.stderr
        assert Path("out").exists() == (result.returncode == 0)
        rejection_count += result.returncode == 2
        if result.returncode == 0 and name != "sky":
            data_directory = fits.getdata("out", 1)
            assert np.isfinite(
                data_directory["SIGNAL"] if data_directory.dtype.names else data_directory
            ).all()
        Path("out").unlink(missing_ok=True)
    assert rejection_count > 0


@pytest.mark.parametrize("keyword", ["NAXIS1", "NAXIS2"])
def test_invalid_table_dimension_is_rejected(small_files, keyword):
    content = (small_files / "rings").read_bytes()
    start = content.index(f"{keyword}  = ".encode()) + 10
    for value in (b"-3", b"1-9", b"9" * 20, b""):
        Path("bad").write_bytes(content[:start] + value.rjust(20) + content[start + 20 :])
        assert f"bad: {keyword} of HDU 1 must be a non-negative integer" in get_rejection_message(
            "s3infer skymap bad"
        )


def test_invalid_tensor_dimension_is_rejected():
    header = b'{"x": {"dtype": "F32", "shape": [1e94], "data_offsets": [0, 4]}}'
    Path("model").write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))
    assert "tensor x has invalid shape" in get_rejection_message("s3data info model")


def test_oversized_compressed_arrays_are_rejected():
    with h5py.File("k.h5", "w") as file:
        file.create_dataset("kappa", (10**6, 4096, 4096), "f4", compression="gzip")
    assert "GiB of memory" in get_rejection_message("s3data simulate-shear k.h5 --pixel-arcmin 1")

    tiles = [fits.CompImageHDU(np.ones((1, 8, 8), "i2"), name=n) for n in ("G1", "G2", "SIGMA")]
    fits.HDUList([fits.PrimaryHDU(), *tiles]).writeto("s.fits")
    with fits.open("s.fits", "update", disable_image_compression=True) as hdus:
        hdus[1].header.update(ZNAXIS3=10**9, ZTILE3=10**9)
    assert "s.fits" in get_rejection_message("s3infer massmap s.fits --pixel-arcmin 1")


@needs_memory_limit
def test_job_exceeding_memory_is_rejected_before_start(small_files):
    Path("rings").write_bytes((small_files / "rings").read_bytes())
    fits.setval("rings", "NSIDE", value=8192, ext=1)
    hp.write_map("sky", np.arange(768.0), partial=True, dtype=float)
    fits.setval("sky", "NSIDE", value=8192, ext=1)
    flat = np.ones((4000, 4000), "u1")
    save_images("shear", G1=flat, G2=flat, SIGMA=flat)
    save_images("cube", G1=flat[:300, :300], G2=flat[:300, :300], SIGMA=flat[:300, :300] / 10)
    for command in [
        "s3infer skymap rings",
        "s3data spectrum sky",
        "s3infer massmap shear --method ks",
        "s3infer massmap cube --method dlposterior --samples 10000 --no-bounds",
        f"s3data bin {small_files}/galaxies.fits --pixel-arcmin 0.01 --size 16000",
        "s3data simulate-kappa --size 16000",
        "s3data simulate-rings --nside 8192 --rings 10",
        "s3train unrolled --batch 4096",
        f"s3train decoder {small_files}/rings --phase-shifts 0:200:1",
    ]:
        assert "GiB of memory" in get_rejection_message(command), command


@needs_memory_limit
def test_scan_exceeding_memory_is_rejected_from_sampled_rows(small_files):
    with fits.open(small_files / "rings") as hdus:
        header, row = hdus[1].header, hdus[1].data[:1].tobytes()
    row_count = 2880 * 50_000
    header["NAXIS2"] = row_count
    with open("long", "wb") as file:  # sparse, with rows only where they are sampled
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        start = file.tell()
        for batch in range(0, row_count >> 20, 16):
            file.seek(start + len(row) * (batch << 20))
            file.write(row * 2**20)
        file.truncate(start + len(row) * row_count)
    assert "GiB of memory" in get_rejection_message("s3infer skymap long")


@pytest.mark.parametrize(
    "command",
    [
        "s3data simulate-rings --nside 16 --rings 300",
        "s3data simulate-kappa --size 128",
        "s3train denoiser --steps 1 --crop 8",
        "s3data simulate-kappa --size 16 --plot picture.png",
    ],
)
def test_write_failure_preserves_existing_output(command):
    Path("out").write_text("precious")
    result = run_with_limits(command, max_file_bytes=12_000)
    assert result.returncode == 1
    assert "cannot be written" in result.stderr
    assert "skytape-" not in result.stderr  # the message names the output, not its staging file
    assert Path("out").read_text() == "precious"
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_write_failure_in_last_block_is_reported():
    command = "s3data simulate-rings --nside 8 --rings 100"
    assert run_with_limits(command).returncode == 0
    expected = Path("out").read_bytes()
    for missing_bytes in (1, 3000, 6000):
        assert (
            run_with_limits(command, max_file_bytes=len(expected) - missing_bytes).returncode == 1
        )
        assert Path("out").read_bytes() == expected
