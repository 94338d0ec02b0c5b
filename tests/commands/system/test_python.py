"""The Python package, compared with the commands."""

import ast
import inspect
import multiprocessing
import os
import pickle
import re
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import QTable, Table
from astropy.wcs import WCS
from safetensors.numpy import load_file

import skytape
from catalogue_helpers import make_galaxies
from helpers import (
    ROOT,
    read_image,
    read_table,
    run_command,
    run_expecting_rejection,
    run_process,
    save_map,
    save_table,
)
from lensing import save_spectrum
from skytape._signatures import format_stub


def assert_same_data(result, path):
    result.write("python.fits", overwrite=True)
    with fits.open("python.fits") as ours, fits.open(path) as theirs:
        assert [hdu.name for hdu in ours] == [hdu.name for hdu in theirs]
        for own, other in zip(ours[1:], theirs[1:], strict=True):
            assert own.header == other.header
            np.testing.assert_array_equal(own.data, other.data)


@pytest.fixture
def arrays(samples):
    """Big-endian, as astropy returns them."""
    return [fits.getdata(samples / "shear.fits", name) for name in ("G1", "G2", "SIGMA")]


def test_a_mass_map_matches_the_command(samples, arrays):
    summary = run_command("s3infer massmap --calibration-maps 20 -o k.fits", samples / "shear.fits")
    result = skytape.massmap(*arrays, pixel_arcmin=0.5, calibration_maps=20)
    assert_same_data(result, "k.fits")
    for name in ("kappa", "lower", "upper"):
        np.testing.assert_array_equal(getattr(result, name), read_image("k.fits", name))
    assert result.summary["calibration_mean_width"] == summary["calibration_mean_width"]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).snr, result.snr)


def compute_kaiser_squires(*inputs, **options):
    return skytape.massmap(*inputs, pixel_arcmin=0.5, method="ks", no_bounds=True, **options).kappa


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", ">f8", "g", "i1", ">i2", "<i8", "O"])
@pytest.mark.parametrize(
    "make_layout",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.rec.fromarrays([np.zeros(a.shape, "u1"), a])["f1"],
        np.ndarray.tolist,
    ],
)
def test_any_type_and_layout_gives_one_map_and_is_not_modified(dtype, make_layout):
    g1, g2 = np.random.default_rng(0).integers(-9, 9, (2, 13, 21)).astype(np.float32)
    given = [make_layout(g.astype(dtype)) for g in (g1, g2)]
    expected = compute_kaiser_squires(g1, g2, np.full(g1.shape, 5.0))
    np.testing.assert_array_equal(compute_kaiser_squires(*given, 5), expected)
    np.testing.assert_array_equal(given, [g1, g2])


def test_masked_pixels_are_unobserved(arrays):
    g1, g2, sigma = arrays[0][0], arrays[1][0], arrays[2]
    is_masked = np.indices(sigma.shape).sum(0) < 30
    expected = compute_kaiser_squires(g1, g2, np.where(is_masked, 0, sigma))
    masked = np.ma.array(np.where(is_masked, 99, g1), mask=is_masked)
    np.testing.assert_array_equal(compute_kaiser_squires(masked, g2, sigma), expected)
    np.testing.assert_array_equal(
        compute_kaiser_squires(g1, g2, np.ma.array(sigma, mask=is_masked)), expected
    )
    assert masked.data.max() == 99


def test_a_catalogue_is_binned_as_by_the_command():
    rng = np.random.default_rng(0)
    ra, dec = 0.2 * rng.random((2, 5000)) + [[150], [-30]]
    e1, e2 = 0.3 * rng.normal(size=(2, 5000))
    galaxies = Table({"RA": ra, "DEC": dec, "e1": np.ma.array(e1, mask=e1 > 0.8), "e2": e2})
    galaxies["name"] = "a galaxy"
    run_command("s3data bin --pixel-arcmin 1 --flip-e1 -o s.fits", save_table(galaxies, "g.fits"))
    for table in (galaxies, Path("g.fits"), fits.getdata("g.fits"), dict(galaxies.columns)):
        shear = skytape.bin_catalogue(table, pixel_arcmin=1, flip_e1=True)
        assert_same_data(shear, "s.fits")
    assert shear.summary["rows_dropped"] == np.sum(e1 > 0.8)

    in_radians = QTable(galaxies)
    for name in ("RA", "DEC"):
        in_radians[name] = np.radians(galaxies[name].data) * units.rad
    from_radians = skytape.bin_catalogue(in_radians, pixel_arcmin=1, flip_e1=True)
    np.testing.assert_allclose(from_radians.g1, shear.g1, atol=1e-6)

    wcs = WCS(shear.header)
    result = skytape.massmap(shear.g1, shear.g2, shear.sigma, wcs=wcs, method="ks", no_bounds=True)
    corners = WCS(result.header).calc_footprint(axes=(9, 9))
    np.testing.assert_allclose(corners, wcs.calc_footprint(axes=(9, 9)), atol=1e-9)
    direct = skytape.massmap(galaxies, pixel_arcmin=1, flip_e1=True, method="ks", no_bounds=True)
    np.testing.assert_allclose(direct.kappa, result.kappa, atol=1e-7)


def test_columns_keep_their_indices_units_and_values():
    table = make_galaxies(count=500)
    expected = skytape.bin_catalogue(table, pixel_arcmin=2).g1
    columns = {"name": ["a"] * 500} | dict(table) | {"WEIGHT": list(table["WEIGHT"].astype(object))}
    by_index = skytape.bin_catalogue(columns, columns={"e1": 4, "e2": 5}, pixel_arcmin=2)
    np.testing.assert_array_equal(by_index.g1, expected)
    with pytest.raises(skytape.InputError, match="WEIGHT does not hold real numbers"):
        skytape.bin_catalogue(columns | {"WEIGHT": columns["name"]}, pixel_arcmin=2)
    table["RA"] /= 15
    table["RA"].unit = "h"
    records = fits.table_to_hdu(table).data
    np.testing.assert_allclose(
        skytape.bin_catalogue(records, pixel_arcmin=2).g1, expected, atol=1e-6
    )


def test_another_images_header_gives_only_its_wcs():
    header = fits.PrimaryHDU(np.ones((9, 9), "u2")).header
    header.update(PIXSCALE=2, CRVAL1=10.0)
    kappa = np.random.default_rng(0).random((2, 4, 4), "f4") / 100
    skytape.Kappa(kappa, wcs=header).write("k.fits")
    np.testing.assert_array_equal(fits.getdata("k.fits"), kappa)
    assert [fits.getval("k.fits", key, ext=1) for key in ("PIXSCALE", "CRVAL1")] == [2, 10]
    header["PIXSCALE"] = 30, "[arcsec]"
    with pytest.raises(skytape.InputError, match="states no pixel size"):
        skytape.simulate_shear(skytape.Kappa(kappa, wcs=header))


def test_an_empty_list_of_maps_does_not_select_mocks():
    with pytest.raises(skytape.InputError, match="empty"):
        skytape.train("denoiser", [], output="model")


def test_a_sky_map_matches_the_command(samples):
    mask = np.arange(3072) > 500
    Path("bad.txt").write_text("3\n7\n")
    command = "s3infer skymap --epochs 300 --split odd-even --bad-rings bad.txt -o m.fits --mask"
    run_command(command, save_map(mask, "mask.fits"), samples / "rings.fits")
    table = fits.getdata(samples / "rings.fits")
    rings = skytape.Rings(*(table[name] for name in table.names), nside=16, coord="E")
    sky = skytape.skymap(rings, epochs=300, split="odd-even", bad_rings=[3, 7], mask=mask)
    assert_same_data(sky, "m.fits")
    np.testing.assert_array_equal(sky.signal, read_table("m.fits")["SIGNAL"])
    np.testing.assert_array_equal(sky["DIFF1_2"], fits.getdata("m.fits", "DIFF1_2")["SIGNAL"])
    rings.write("copy.fits")
    np.testing.assert_array_equal(read_table("copy.fits")["PHASE"], table["PHASE"])


def test_the_simulators_match_the_commands(samples):
    assert_same_data(skytape.simulate_rings(nside=16, rings=301), samples / "rings.fits")
    kappa = skytape.simulate_kappa(size=96, count=2)
    assert_same_data(kappa, samples / "kappa.fits")
    assert_same_data(skytape.simulate_shear(kappa), samples / "shear.fits")
    save_spectrum()
    run_command("s3data simulate-kappa --size 32 --spectrum cl.txt -o k.fits")
    spectrum = np.loadtxt("cl.txt", unpack=True)
    assert_same_data(skytape.simulate_kappa(size=32, spectrum=spectrum), "k.fits")


def test_training_and_calibration_match_the_commands(samples):
    shear, maps = samples / "shear.fits", fits.getdata(samples / "kappa.fits")
    small = "--widths 4,4 --crop 16 --steps 20"
    run_command(f"s3train unrolled {small} -o a", samples / "kappa.fits", "--like", shear)
    model = skytape.train(
        "unrolled", maps, output="b", like=shear, widths=(4, 4), crop=16, steps=20
    )
    run_command(
        "s3train decoder --epochs 20 --phase-shifts 0:4:2 --arch 2d -o c", samples / "rings.fits"
    )
    skytape.train_decoder(
        samples / "rings.fits", output="d", epochs=20, phase_shifts=(0, 4, 2), arch="2d"
    )
    for theirs, ours in ["ab", "cd"]:
        np.testing.assert_equal(load_file(ours), load_file(theirs))

    run_command("s3train calibration --model a --count 19 -o c.fits --like", shear)
    calibration = skytape.calibrate(like=shear, model=model, count=19)
    assert_same_data(calibration, "c.fits")
    run_command("s3infer massmap --model a --calibration c.fits -o k.fits", shear)
    assert_same_data(skytape.massmap(shear, model=model, calibration=calibration), "k.fits")


def test_other_programs_maps_get_bounds():
    truth, error = np.random.default_rng(0).normal(size=(2, 50, 9, 9))
    calibration = skytape.calibrate(truth, predictions=truth + error, pixel_arcmin=1)
    result = skytape.bounds(truth + error, calibration, truth=truth)
    assert result.summary["miscoverage"] == pytest.approx((0.05 * 51 - 1) / 50, abs=1e-3)


def test_several_simulated_detectors_match_the_command():
    run_command("s3data simulate-rings --nside 8 --rings 99 --detectors 2 -o r.fits")
    first, second = skytape.simulate_detectors(2, nside=8, rings=99)
    assert_same_data(first, "r.fits")
    assert_same_data(second, "r-2.fits")
    run_command("s3infer skymap r.fits r-2.fits --method destripe --weights 1,2 -o m.fits")
    assert_same_data(skytape.skymap(first, second, method="destripe", weights=(1, 2)), "m.fits")


def test_spectrum_info_and_plot_match_the_commands():
    values = np.random.default_rng(0).normal(size=768)
    run_command("s3data spectrum --lmax 20 -o cl.txt", save_map(values, "m.fits"))
    nested = skytape.SkyMap(hp.reorder(values, r2n=True), nest=True)
    spectrum = skytape.spectrum(nested, lmax=20)
    np.testing.assert_allclose(spectrum.c_ell, hp.anafast(values, lmax=20), rtol=1e-6)
    spectrum.write("python.txt")
    np.testing.assert_array_equal(np.loadtxt("python.txt"), np.loadtxt("cl.txt"))
    assert skytape.info("m.fits") == run_command("s3data info m.fits")
    run_command("s3data plot m.fits -o command.png")
    skytape.plot("m.fits", "python.png")
    assert Path("python.png").read_bytes() == Path("command.png").read_bytes()


def test_signatures_and_docstrings_list_every_option():
    help_text = run_process("s3infer massmap --help").stdout
    options = set(re.findall(r"^ +(?:-o,)?--([\w-]+)", help_text, re.MULTILINE)) - {
        "output",
        "json",
    }
    parameters = inspect.signature(skytape.massmap).parameters
    assert {name.replace("_", "-") for name in parameters} == options | {"g1", "g2", "sigma", "wcs"}
    assert parameters["samples"].default == 16
    assert "samples\n    Posterior samples of each map" in skytape.massmap.__doc__


def test_the_stub_file_is_up_to_date():
    def list_functions(source):
        functions = (node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef))
        return {f.name: (ast.unparse(f.args), ast.get_docstring(f).split()) for f in functions}

    stub = (ROOT / "python/skytape/__init__.pyi").read_text()
    assert list_functions(stub) == list_functions(format_stub())


def test_each_front_end_spells_parameters_its_own_way(arrays):
    with pytest.raises(skytape.InputError, match="pass `pixel_arcmin`"):
        skytape.massmap(*arrays)
    skytape.Shear(*arrays).write("`seed`.fits")
    message = run_expecting_rejection("s3infer massmap -o k.fits", Path("`seed`.fits"))
    assert re.search("`seed`.fits: .* pass --pixel-arcmin", message)


@pytest.mark.parametrize(
    "argument", [{"count": 2.5}, {"pixel_arcmin": np.nan}, {"varied": 2}, {"size": [8, 8]}]
)
def test_an_argument_of_the_wrong_type_is_rejected(argument):
    with pytest.raises(skytape.InputError, match=f"`{next(iter(argument))}` must be"):
        skytape.simulate_kappa(**argument)


def test_errors_are_standard_exceptions(arrays):
    g1, g2, sigma = arrays
    with pytest.raises(ValueError, match="G1 and G2 must have one shape"):
        compute_kaiser_squires(g1, g2[:, 1:], sigma)
    with pytest.raises(skytape.InputError, match=r"absent\.fits"):
        skytape.massmap("absent.fits")
    with pytest.raises(ValueError, match="`samples` applies only"):
        compute_kaiser_squires(*arrays, samples=4)
    with pytest.raises(TypeError, match="no option colour"):
        compute_kaiser_squires(*arrays, colour=4)
    with pytest.raises(TypeError, match="real numbers"):
        compute_kaiser_squires(g1 + 1j * g2, g2, sigma)
    with pytest.raises(ValueError, match="a map or a cube"):
        compute_kaiser_squires([], [], [])
    with pytest.raises(AttributeError, match="no LOWER"):
        _ = skytape.massmap(*arrays, pixel_arcmin=0.5, method="ks", no_bounds=True).lower


def test_a_wrong_sign_is_a_warning():
    shear = skytape.simulate_shear(skytape.simulate_kappa(pixel_arcmin=1), density=100)
    with pytest.warns(RuntimeWarning, match="`flip_e2`") as caught:
        skytape.massmap(shear.g1, -shear.g2, shear.sigma, pixel_arcmin=1, no_bounds=True)
    assert caught[0].filename == __file__


def test_long_work_shows_progress_leaves_python_running_and_stops_on_ctrl_c(monkeypatch):
    lines = []

    class Log:
        def write(self, text):
            lines.append(text)
            if text.startswith("training"):  # only a free interpreter can run this thread
                threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT)).start()

        def flush(self):
            pass

        def isatty(self):
            return False

    monkeypatch.setattr("sys.stderr", Log())
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        skytape.train("denoiser", output="m", widths=[4], crop=8, batch=1, steps=10**7)
    signal.signal(signal.SIGINT, previous_handler)
    assert "s left" in "".join(lines)
    assert list(Path().iterdir()) == [Path("m.checkpoint")]


def compute_first_pixel(seed):
    shear = skytape.simulate_shear(skytape.simulate_kappa(size=96, seed=seed))
    return skytape.massmap(shear, no_bounds=True, quiet=True).kappa.flat[0]


def test_threads_and_forked_processes_may_call_it():
    expected = [compute_first_pixel(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_first_pixel, range(4))) == expected
    with warnings.catch_warnings(action="ignore"), multiprocessing.get_context("fork").Pool(2) as p:
        assert p.map_async(compute_first_pixel, range(4)).get(120) == expected
