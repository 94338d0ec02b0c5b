import json
from pathlib import Path

import h5py
import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from PIL import Image
from safetensors.numpy import load_file, save_file

from catalogue_helpers import make_galaxies
from helpers import (
    read_image,
    read_table,
    run_command,
    run_expecting_rejection,
    run_process,
    save_images,
    save_table,
)


def read_info(path):
    return run_command("s3data info", path)


def render_plot(path, options=""):
    """Returns the plot as a greyscale array, top row first."""
    run_command("s3data plot", path, options, "-o p.png")
    return np.asarray(Image.open("p.png").convert("L"), dtype=float)


def find_brightest_corner(brightness):
    """Returns (row, column) of a square map's brightest corner, counted from the lower left."""
    corners = brightness[np.ix_([600, 150], [200, 650])]
    return np.unravel_index(corners.argmax(), corners.shape)


def test_info_matches_file_contents(samples):
    rings = read_info(samples / "rings.fits")
    assert (rings["file_kind"], rings["nside"]) == ("ring file", 16)
    assert rings["observations"] == len(read_table(samples / "rings.fits"))

    sky, values = read_info(samples / "ideal.fits"), hp.ma(hp.read_map(samples / "ideal.fits"))
    assert (sky["file_kind"], sky["METHOD"], sky["CONVERGE"]) == ("sky map", "binned", True)
    assert sky["signal_std"] == pytest.approx(values.std())
    assert json.loads(sky["OPTIONS"])["method"] == "binned"

    shear, sigma = read_info(samples / "shear.fits"), read_image(samples / "shear.fits", "SIGMA")
    assert (shear["maps"], shear["width"], shear["pixel_arcmin"]) == (2, 96, 0.5)
    assert shear["observed_fraction"] == pytest.approx(np.mean(sigma > 0))
    assert shear["sigma_mean"] == pytest.approx(sigma[sigma > 0].mean())

    kappa = read_info(samples / "kappa.fits")
    assert kappa["first_map_max"] == read_image(samples / "kappa.fits")[0].max()

    model, tensors = (read(samples / "decoder.safetensors") for read in (read_info, load_file))
    assert (model["file_kind"], model["kind"]) == ("model", "decoder")
    assert model["parameters"] == sum(tensor.size for tensor in tensors.values())


def test_info_reports_extent_of_wide_catalogue_across_ra_zero():
    table = make_galaxies(ra=5, dec=-30, radius=25)
    summary = read_info(save_table(table, "g.fits"))
    ra = (table["RA"] + 180) % 360 - 180
    assert [summary[key] for key in ("galaxies", "ra_min", "ra_max", "dec_min")] == pytest.approx(
        [len(table), ra.min(), ra.max(), table["DEC"].min()]
    )


def test_catalogue_is_plotted_with_east_to_left():
    rng = np.random.default_rng(0)
    table = make_galaxies()
    table["RA"], table["DEC"] = rng.uniform(-1, 1, (2, len(table)))
    table["RA"][::2], table["DEC"][::2] = abs(table["RA"][::2]), abs(table["DEC"][::2])
    assert find_brightest_corner(render_plot(save_table(table, "g.fits"))) == (1, 0)


def test_long_tensor_is_plotted():
    values = np.zeros((2, 40_000), "f4")
    values[1, 20_000:] = 1
    save_file({"w": values}, "model")
    assert find_brightest_corner(render_plot("model", "--part w")) == (1, 1)


def test_non_utf8_column_name_is_plotted():
    dark_pixel_counts = []
    for name in (b"CK", b"C\xb5K"):
        Path("t.txt").write_bytes(b"ell " + name + b"\n1 1\n2 3\n3 2\n")
        dark_pixel_counts.append((render_plot("t.txt") < 128).sum())
    assert dark_pixel_counts[1] == pytest.approx(dark_pixel_counts[0], rel=0.1)


def test_selected_image_and_map_are_plotted():
    cube = np.eye(4).reshape(4, 2, 2).repeat(8, 1).repeat(8, 2)
    path = save_images(
        "result.fits", KAPPA=cube[1], SNR=cube[2], SAMPLES=cube.reshape(2, 2, 16, 16)
    )
    assert find_brightest_corner(render_plot(path)) == (0, 1)
    assert find_brightest_corner(render_plot(path, "--part snr")) == (1, 0)
    assert find_brightest_corner(render_plot(path, "--part SAMPLES --map 4")) == (1, 1)
    np.save("maps.npy", cube)
    assert find_brightest_corner(render_plot("maps.npy", "--map 3")) == (1, 0)
    with h5py.File("maps.h5", "w") as file:
        file["z01/kappa"], file["z02/kappa"] = cube[:2]
    assert find_brightest_corner(render_plot("maps.h5", "--part z02")) == (0, 1)
    assert (read_info("maps.h5")["maps"], read_info("maps.npy")["maps"]) == (2, 4)


@pytest.mark.parametrize("name", ["rings.fits", "ideal.fits", "shear.fits", "decoder.safetensors"])
def test_every_file_kind_is_plotted(samples, name):
    assert (render_plot(samples / name)[80:400, 150:600] < 200).mean() > 0.005


def test_spectrum_is_described_and_plotted(samples):
    run_command("s3data spectrum", samples / "ideal.fits", "-o cl.txt")
    assert read_info("cl.txt")["rows"] == len(np.loadtxt("cl.txt"))
    assert (render_plot("cl.txt")[80:400, 150:600] < 200).any()


def test_report_is_written_to_stdout_and_file():
    fits.PrimaryHDU(header=fits.Header({"ALPHA": 0.05})).writeto("keywords.fits")
    result = run_process("s3data info keywords.fits -o report.json")
    assert (result.returncode, result.stderr) == (0, "")
    assert "ALPHA  0.05" in result.stdout
    assert json.loads(Path("report.json").read_text())["ALPHA"] == 0.05
    assert "nothing to plot" in run_expecting_rejection("s3data plot keywords.fits -o p.png")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("kappa.fits", "--part SNR -o p.png", "no HDU SNR"),
        ("kappa.fits", "--map 3 -o p.png", "from 1 to 2"),
        ("ideal.fits", "--map 1 -o p.png", "applies only"),
        ("rings.fits", "--part RINGS -o p.png", "does not apply"),
        ("decoder.safetensors", "--part x -o p.png", "no tensor x"),
        ("kappa.fits", "-o p.jpg", ".png"),
    ],
)
def test_inapplicable_plot_option_is_rejected(samples, name, options, cause):
    assert cause in run_expecting_rejection("s3data plot", samples / name, options)
