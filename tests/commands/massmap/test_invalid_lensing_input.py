"""Invalid or unusual shear, maps and catalogues give the correct map or a specific error."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from catalogue_helpers import bin_catalogue, make_galaxies
from helpers import (
    read_image,
    run_command,
    run_expecting_rejection,
    run_process,
    save_images,
    save_table,
)

MAPS = np.random.default_rng(0).normal(0, 0.02, (24, 16, 16)).astype("f4")
BIN_COMMAND = "s3data bin --pixel-arcmin 2 -o x"


def simulate_g1(*source):
    run_command("s3data simulate-shear --pixel-arcmin 0.5 -o s.fits", *source)
    return read_image("s.fits", "G1")


def save_modified_sigma(samples, transform):
    g1, g2, sigma = (read_image(samples / "shear.fits", name) for name in ("G1", "G2", "SIGMA"))
    observed = sigma > 0
    sigma[observed] = transform(sigma[observed])
    return save_images("s.fits", G1=g1, G2=g2, SIGMA=sigma)


@pytest.mark.parametrize("transform", [lambda s: s / 2**0.5, np.square, lambda s: s**-2])
def test_misscaled_sigma_is_rejected_for_bounds(samples, transform):
    assert "as much as SIGMA says" in run_expecting_rejection(
        "s3infer massmap -o x", save_modified_sigma(samples, transform)
    )


@pytest.mark.parametrize(
    ("factor", "expects_warning"), [(1, False), (1.1, False), (2**0.5, True), (0.5, True)]
)
def test_misscaled_sigma_gives_warning(samples, factor, expects_warning):
    shear = save_modified_sigma(samples, lambda sigma: factor * sigma)
    result = run_process("s3infer massmap --method ks --no-bounds -o x", shear)
    assert (result.returncode, "SIGMA says" in result.stderr) == (0, expects_warning)


def test_high_snr_signal_gives_no_sigma_warning():
    run_command("s3data simulate-kappa --size 96 --pixel-arcmin 0.05 --seed 1 -o k.fits")
    run_command("s3data simulate-shear k.fits --density 1e5 -o s.fits")
    result = run_process("s3infer massmap s.fits --method ks --calibration-maps 19 -o x")
    assert (result.returncode, "SIGMA says" in result.stderr) == (0, False)


@pytest.mark.heavy
def test_solver_reports_non_convergence(samples):
    shear = save_modified_sigma(samples, lambda sigma: sigma / 1000)
    result = run_process("s3infer massmap --method wiener --no-bounds --json -o x", shear)
    assert "before it converged" in result.stderr
    assert json.loads(result.stdout)["converged"] is fits.getval("x", "CONVERGE") is False


def test_mask_inconsistent_with_sigma_is_rejected():
    flat = np.full((8, 8), 0.1)
    shear = save_images("s.fits", G1=flat, G2=flat, SIGMA=flat, MASK=np.eye(8))
    assert "its MASK differs" in run_expecting_rejection("s3infer massmap -o x", shear)


def test_images_with_different_pixel_sizes_are_rejected(samples):
    fits.setval(save_modified_sigma(samples, abs), "PIXSCALE", value=1, extname="SIGMA")
    assert "SIGMA: has pixels of 1'" in run_expecting_rejection("s3infer massmap s.fits -o x")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# ell D_ell\n10 1e-9\n300 1e-9", "the column D_ell"),
        ("log10_ell,C_ell\n1,1e-8\n30,1e-9", "the column log10_ell"),
        ("k[1/arcmin] P[arcmin2]\n1 1e-8\n30 1e-9", "the column k"),
        ("1 1e-8\n4 1e-11", "ends at ell = 4"),
        ("10 2e-6\n300 3e-5", "plain C_ell"),
    ],
)
def test_spectrum_of_other_quantity_is_rejected(content, cause):
    Path("cl.txt").write_text(content)
    assert cause in run_expecting_rejection("s3data simulate-kappa --spectrum cl.txt -o x")


@pytest.mark.parametrize("title", ["log-spaced bins", "sigma8 0.81", "ell Cl_2D", "ell Cl_k"])
def test_spectrum_title_is_not_parsed_as_column_name(title):
    Path("cl.txt").write_text(f"# {title}\n10 1e-8\n3000 1e-10")
    assert run_command("s3data simulate-kappa --size 8 --spectrum cl.txt -o x")["maps"] == 1


def test_image_is_selected_by_name():
    expected = simulate_g1(save_images("k.fits", KAPPA=MAPS[0]))
    named = save_images("k.fits", GAMMA1=MAPS[1], CONVERGENCE=MAPS[0])
    np.testing.assert_array_equal(simulate_g1(named), expected)
    ambiguous = save_images("k.fits", A=MAPS[1], B=MAPS[0])
    assert "k.fits:NAME" in run_expecting_rejection("s3data simulate-shear -o x", ambiguous)
    np.testing.assert_array_equal(simulate_g1("k.fits:b"), expected)
    assert "is an input" in run_expecting_rejection(
        "s3data simulate-shear k.fits:b -o k.fits --overwrite"
    )
    fits.append(save_images("k.fits", KAPPA=MAPS[0]), MAPS[1], fits.Header({"EXTNAME": "KAPPA"}))
    assert "2 HDUs called KAPPA" in run_expecting_rejection("s3data simulate-shear k.fits -o x")


def test_numbered_groups_are_read_in_numeric_order():
    with h5py.File("k.h5", "w") as file:
        for index, kappa in enumerate(MAPS):
            file[f"map{index}/kappa"] = kappa
    np.testing.assert_array_equal(
        simulate_g1("k.h5"), simulate_g1(save_images("k.fits", KAPPA=MAPS))
    )


def test_single_map_with_channel_axis_is_read():
    np.save("k.npy", MAPS[0, :, :, None])
    np.testing.assert_array_equal(
        simulate_g1("k.npy"), simulate_g1(save_images("k.fits", KAPPA=MAPS[0]))
    )


@pytest.mark.parametrize("value", [np.nan, -99, 9999])
def test_invalid_training_map_is_rejected_before_first_step(value):
    maps = MAPS.copy()
    maps[13, 2] = value
    training = "s3train denoiser --steps 1 --crop 8 --validation 0 -o x"
    assert "map 14 of 24" in run_expecting_rejection(training, save_images("k.fits", KAPPA=maps))


def test_duplicate_calibration_files_are_rejected(samples):
    files = [samples / "kappa.fits"] * 10
    assert "named twice" in run_expecting_rejection(
        "s3train calibration -o x", *files, "--like", samples / "shear.fits"
    )


def test_predictions_may_be_undefined_where_they_are_masked():
    mask = 1 - np.eye(16)
    truth = save_images("truth.fits", KAPPA=MAPS)
    widths = []
    for images in [
        {"KAPPA": MAPS / 2, "MASK": mask},
        {"KAPPA": np.where(mask, MAPS / 2, np.nan), "MASK": mask},
        {"KAPPA": np.where(mask, MAPS / 2, np.nan)},
    ]:
        run_command(
            "s3train calibration -o c.fits", truth, "--predictions", save_images("p.fits", **images)
        )
        widths.append(read_image("c.fits", "ADJUSTMENT")[0, 1])
    assert widths[0] == widths[1] == widths[2]
    save_images("p.fits", KAPPA=np.where(mask, MAPS, np.nan), MASK=np.ones((16, 16)))
    assert "observed pixels" in run_expecting_rejection(
        "s3train calibration -o x", truth, "--predictions p.fits"
    )


def test_training_with_increased_loss_fails():
    result = run_process("s3train unrolled --steps 16 --batch 1 --crop 32 --learning-rate 0.1 -o x")
    assert (result.returncode, "diverged" in result.stderr) == (1, True)
    assert not any(Path().iterdir())


def test_diverging_model_fails(samples):
    run_command("s3train unrolled --steps 3 --widths 4 --crop 8 -o model")
    with safe_open("model", "np") as file:
        metadata = file.metadata()
    save_file({name: 3 + t for name, t in load_file("model").items()}, "model", metadata)
    result = run_process("s3infer massmap --no-bounds --model model -o x", samples / "shear.fits")
    assert (result.returncode, "diverged" in result.stderr) == (1, True)


@pytest.mark.parametrize("method", ["dlposterior", "wiener", "deepmass"])
def test_variance_model_for_unsupported_method_is_rejected(method):
    assert f"--method {method}" in run_expecting_rejection("s3train variance -o x --method", method)


def test_shear_columns_are_selected_as_pair():
    table = make_galaxies(count=500)
    expected, _ = bin_catalogue(table)
    table.rename_columns(["E1", "E2", "WEIGHT"], ["g1", "g2", "wt"])
    table["e1"] = 0.1
    np.testing.assert_array_equal(bin_catalogue(table)[0], expected)


def test_possible_weight_column_requires_explicit_choice():
    table = make_galaxies(count=500)
    weighted, unweighted = bin_catalogue(table)[0], bin_catalogue(table["RA", "DEC", "E1", "E2"])[0]
    table.rename_column("WEIGHT", "Weight_LF")
    assert "weight=Weight_LF or" in run_expecting_rejection(
        BIN_COMMAND, save_table(table, "g.fits")
    )
    for name, expected in {"Weight_LF": weighted, "none": unweighted}.items():
        shear, _ = bin_catalogue(table, f"--pixel-arcmin 2 --columns weight={name}")
        np.testing.assert_array_equal(shear, expected)


def test_ra_in_hours_without_unit_is_rejected():
    table = make_galaxies(ra=150)
    table["RA"] /= 15
    assert "--angle-units hourangle" in run_expecting_rejection(
        BIN_COMMAND, save_table(table, "g.fits")
    )


def test_unit_on_only_one_coordinate_is_rejected():
    table = make_galaxies(count=500)
    table["RA"], table["DEC"] = np.radians([table["RA"], table["DEC"]])
    table["RA"].unit = "rad"
    assert "only one of RA and DEC" in run_expecting_rejection(
        BIN_COMMAND, save_table(table, "g.fits")
    )


def test_decimal_comma_in_response_is_rejected():
    assert "decimal point" in run_expecting_rejection(
        BIN_COMMAND, save_table(make_galaxies(), "g.fits"), "--response 0,7"
    )


def test_concatenated_text_with_bom_and_dos_eof_is_read():
    table = make_galaxies(count=500)
    parts = [save_table(part, "g.csv").read_bytes() for part in (table[:200], table[200:])]
    Path("g.csv").write_bytes(b"".join(b"\xef\xbb\xbf" + part for part in parts) + b"\x1a")
    np.testing.assert_array_equal(bin_catalogue("g.csv")[0], bin_catalogue(table)[0])


def save_columns(table, **overrides):
    with h5py.File("g.h5", "w") as file:
        for name, values in (dict(table) | overrides).items():
            file[name] = np.asarray(values)
    return Path("g.h5")


def test_hdf5_weights_are_read_or_rejected():
    table = make_galaxies(count=500)
    weight = np.array(table["WEIGHT"])
    np.testing.assert_array_equal(
        bin_catalogue(save_columns(table, WEIGHT=weight[:, None]))[0], bin_catalogue(table)[0]
    )
    for values in (weight.astype("S8"), weight.astype(np.longdouble), np.c_[weight, weight]):
        assert "column WEIGHT does not hold" in run_expecting_rejection(
            BIN_COMMAND, save_columns(table, WEIGHT=values)
        )


def test_astropy_masked_hdf5_rows_are_dropped():
    table = make_galaxies(count=500)
    expected, _ = bin_catalogue(table[100:])
    table["E1"] = MaskedColumn(table["E1"], mask=np.arange(500) < 100)
    table.write("g.h5", "data", serialize_meta=True)
    np.testing.assert_array_equal(bin_catalogue("g.h5")[0], expected)


def test_virtual_dataset_requires_all_sources():
    layout = h5py.VirtualLayout((2, 16, 16), "f4")
    Path("parts").mkdir()
    for i in range(2):
        with h5py.File(f"parts/{i}.h5", "w") as file:
            file["map"] = MAPS[i]
        layout[i] = h5py.VirtualSource(f"{i}.h5", "map", (16, 16))
    with h5py.File("parts/k.h5", "w") as file:
        file.create_virtual_dataset("kappa", layout)
    expected = simulate_g1(save_images("k.fits", KAPPA=MAPS[:2]))
    np.testing.assert_array_equal(simulate_g1("parts/k.h5"), expected)
    Path("parts/1.h5").unlink()
    assert "map in 1.h5" in run_expecting_rejection(
        "s3data simulate-shear parts/k.h5 --pixel-arcmin 1 -o x"
    )


@pytest.mark.parametrize("layout", ["bfloat16", "17 bits", "packed"])
def test_unsupported_hdf5_number_layout_is_rejected(layout):
    stored = (h5py.h5t.IEEE_F32LE if layout == "bfloat16" else h5py.h5t.STD_I32LE).copy()
    if layout == "bfloat16":
        stored.set_fields(15, 7, 8, 0, 7)
        stored.set_size(2)
    elif layout == "17 bits":
        stored.set_precision(17)
    with h5py.File("k.h5", "w") as file:
        h5py.h5d.create(file.id, b"kappa", stored, h5py.h5s.create_simple((8, 8)))
        if layout == "packed":
            file["kappa"].attrs["scale_factor"] = 1e-4
    assert "not plain numbers" in run_expecting_rejection(
        "s3data simulate-shear k.h5 --pixel-arcmin 1 -o x"
    )
