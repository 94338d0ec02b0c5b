"""Survey catalogue formats, compared with the same galaxies corrected in NumPy."""

import h5py
import numpy as np
import pytest
from astropy import units
from astropy.table import Table

from catalogue_helpers import bin_catalogue, bin_expecting_rejection, make_galaxies
from helpers import read_image, run_command, run_expecting_rejection, save_table

GALAXIES = make_galaxies()
RA, DEC, E1, E2, WEIGHT = (np.array(column) for column in GALAXIES.columns.values())
E = E1 + 1j * E2
SCATTER = np.random.default_rng(1).normal(size=(4, len(RA))) + WEIGHT - 2


def compute_weighted_mean(values, rows=slice(None)):
    return np.average(values[rows], weights=WEIGHT[rows])


def assert_bins_as(catalogue, shear, options="", rows=slice(None)):
    reference = Table({"ra": RA, "dec": DEC, "g1": shear.real, "g2": shear.imag, "w": WEIGHT})
    expected, _ = bin_catalogue(reference[rows])
    sigma = read_image("shear.fits", "SIGMA")
    result, summary = bin_catalogue(catalogue, f"--pixel-arcmin 2 {options}")
    np.testing.assert_allclose(result, expected, atol=1e-6)
    np.testing.assert_allclose(read_image("shear.fits", "SIGMA"), sigma, rtol=1e-5)
    return summary


def test_cosmos_is_detected_and_needs_no_correction():
    names = "Ra Dec e1iso_rot4_gr_snCal e2iso_rot4_gr_snCal nhweight_int"
    np.savetxt("cosmos.asc", np.transpose([RA, DEC, E1, E2, WEIGHT]), header=names, comments="")
    summary = assert_bins_as("cosmos.asc", E)
    assert (summary["survey"], summary["corrections"]) == ("COSMOS", "none")


def test_des_y3_index_file_selects_rows_and_response():
    r11, r22 = 0.7 + 0.3 * SCATTER[:2]
    rows = np.flatnonzero(SCATTER[2] > -1)
    columns = {"ra": RA, "dec": DEC, "e_1": E1 + 0.01, "e_2": E2, "weight": WEIGHT}
    with h5py.File("metacal.h5", "w") as file:
        for name, values in (columns | {"R11": r11, "R22": r22}).items():
            file[f"catalog/unsheared/{name}"] = values
            file[f"catalog/sheared_1m/{name}"] = 0.5 * values
    with h5py.File("des.h5", "w") as file:
        file["catalog/metacal"] = h5py.ExternalLink("metacal.h5", "catalog")
        file["catalog/gold"] = h5py.ExternalLink("absent.h5", "catalog")
        file["index/select"] = rows
        file["index/select_bin1"] = rows[::-3]
    for options, selected_rows in [
        ("", rows),
        ("--rows index/select_bin1", rows[::-3]),
        ("--rows all", ...),
    ]:
        response = compute_weighted_mean((r11 + r22) / 2, selected_rows)
        shear = (E - compute_weighted_mean(E, selected_rows)) / response
        summary = assert_bins_as(
            "des.h5", shear, options, slice(None) if selected_rows is ... else selected_rows
        )
        assert summary["response"] == pytest.approx(response)
    assert summary["corrections"] == "response R11,R22; mean subtracted"
    assert "distinct row" in run_expecting_rejection(
        "s3data bin des.h5 --rows catalog/metacal/unsheared/ra --pixel-arcmin 2 -o out"
    )


def test_kids_multiplicative_bias_is_applied():
    table = Table({"ALPHA_J2000": RA, "DELTA_J2000": DEC, "e1": E1, "e2": E2, "weight": WEIGHT})
    assert "--multiplicative-bias" in assert_bins_as(table, E)["corrections"]
    assert_bins_as(table, E / 0.989, "--multiplicative-bias -0.011")
    table["m"] = -0.05 + 0.1 * SCATTER[0]
    assert_bins_as(table, E / (1 + compute_weighted_mean(table["m"])))
    assert_bins_as(table, E, "--multiplicative-bias 0")


def test_hsc_y3_corrections_are_applied():
    rms, m = 0.4 + 0.02 * SCATTER[0], -0.1 + 0.05 * SCATTER[1]
    c = 0.01 * (1 + SCATTER[2] + 1j * (2 + SCATTER[3]))
    shapes = {"e1": E1, "e2": E2, "derived_weight": WEIGHT, "derived_rms_e": rms}
    biases = {"m": m, "c1": c.real, "c2": c.imag}
    table = Table(
        {"i_ra": RA, "i_dec": DEC}
        | {f"i_hsmshaperegauss_{name}": values for name, values in shapes.items()}
        | {f"i_hsmshaperegauss_derived_shear_bias_{name}": v for name, v in biases.items()}
    )
    shear = (E / (2 * (1 - compute_weighted_mean(rms**2))) - c) / (1 + compute_weighted_mean(m))
    assert "e2 negated" in assert_bins_as(table, shear.conj())["corrections"]
    assert_bins_as(table, shear.conj(), "--flip-e2")
    assert_bins_as(table, shear, "--no-flip-e2")
    table.remove_column("i_hsmshaperegauss_derived_rms_e")
    assert "--distortion-rms" in run_expecting_rejection(
        "s3data bin", save_table(table, "hsc.fits"), "--pixel-arcmin 2 -o out"
    )
    assert_bins_as(
        table, (E / 1.5 - c) / (1 + compute_weighted_mean(m)), "--distortion-rms 0.5 --no-flip-e2"
    )


def test_hsc_y1_is_detected_and_y3_b_mode_mask_is_applied():
    rms, is_selected = np.full(len(RA), 0.4), SCATTER[0] > -1
    shapes = {"e1": E1, "e2": E2, "derived_shape_weight": WEIGHT, "derived_rms_e": rms}
    y1 = {"ira": RA, "idec": DEC} | {f"ishape_hsm_regauss_{n}": v for n, v in shapes.items()}
    assert assert_bins_as(Table(y1), E.conj() / 1.68)["survey"] == "HSC Y1"
    y3 = {f"i_hsmshaperegauss_{n.replace('shape_', '')}": v for n, v in shapes.items()}
    table = Table({"ra": RA, "dec": DEC, "b_mode_mask": is_selected} | y3)
    assert_bins_as(table, E.conj() / 1.68, rows=is_selected)


def make_table(**columns):
    return Table({"ra": RA, "dec": DEC} | columns)


def test_rubin_is_distinguished_from_hsc():
    table = make_table(i_hsmShapeRegauss_e1=E1, i_hsmShapeRegauss_e2=E2, weight=WEIGHT)
    assert assert_bins_as(table, E / (2 * (1 - 0.365**2)))["survey"] == "Rubin DP1"
    table.rename_columns(table.colnames, [name.lower() for name in table.colnames])
    assert "--distortion-rms" in bin_expecting_rejection(table)
    assert "--no-flip-e2" in bin_expecting_rejection(table, "--distortion-rms 0.5")
    table.rename_columns(["ra", "dec"], ["coord_ra", "coord_dec"])
    assert_bins_as(table, E / 1.5, "--distortion-rms 0.5")


def test_unions_decade_superbit_and_euclid_conventions_are_applied():
    response = np.full(len(RA), 0.8)
    assert_bins_as(make_table(e1=E1, e2=E2, w_des=WEIGHT, R_g11=response, R_g22=response), E)
    assert_bins_as(make_table(g1_Rinv=E1, g2_Rinv=E2, weight=WEIGHT, r11=response, r22=response), E)
    redshift_bin = np.arange(len(RA)) % 5
    decade = make_table(MCAL_G_1_NOSHEAR=E1, MCAL_G_2_NOSHEAR=E2, MCAL_W_NOSHEAR=WEIGHT)
    decade["MCAL_SEL_NOSHEAR"] = redshift_bin
    assert "--response" in bin_expecting_rejection(decade)
    decade["R_11"] = decade["R_22"] = response
    assert_bins_as(decade, E / 0.8, rows=redshift_bin > 0)
    euclid = make_table(SHE_LENSMC_E1=E1, SHE_LENSMC_E2=E2, SHE_LENSMC_WEIGHT=WEIGHT)
    assert "sign of SHE_LENSMC_E2" in bin_expecting_rejection(euclid)
    assert_bins_as(euclid, E.conj(), "--flip-e2")


def test_des_shapes_without_their_index_are_rejected():
    columns = {"ra": RA, "dec": DEC, "e_1": E1, "e_2": E2, "weight": WEIGHT}
    with h5py.File("shapes.h5", "w") as file:
        for group in ("sheared_1p", "unsheared"):
            for name, values in (columns | dict.fromkeys(["R11", "R22"], 0 * RA + 0.5)).items():
                file[f"catalog/{group}/{name}"] = values
    assert "DESY3_indexcat.h5" in bin_expecting_rejection("shapes.h5")
    assert_bins_as("shapes.h5", 2 * (E - compute_weighted_mean(E)), "--rows all")


@pytest.mark.parametrize(
    ("names", "option", "neutral_option", "shear"),
    [
        ("m", "--multiplicative-bias", "--multiplicative-bias 0", E / 1.14),
        ("c1,c2", "--additive-bias", "--additive-bias 0", E - 0.14 - 0.14j),
        ("R11,R22", "--response", "--response 1", E / 0.14),
        ("e_rms", "--distortion-rms", "--response 1", E / (2 * (1 - 0.14**2))),
    ],
)
def test_correction_column_requires_explicit_option(names, option, neutral_option, shear):
    table = make_table(
        e1=E1, e2=E2, weight=WEIGHT, **dict.fromkeys(names.split(","), 0 * RA + 0.14)
    )
    assert f"{option} {names} to apply it, or {neutral_option}" in bin_expecting_rejection(table)
    assert option in run_command("s3data info galaxies.fits")["needs_options"]
    assert_bins_as(table, shear, f"{option} {names}")
    assert_bins_as(table, E, neutral_option)


def test_source_extractor_column_m_is_not_assumed_to_be_bias():
    table = Table({"ALPHA_J2000": RA, "DELTA_J2000": DEC, "e1": E1, "e2": E2, "weight": WEIGHT})
    table["m"] = 0.4
    assert "--multiplicative-bias, or 0" in bin_expecting_rejection(table)


@pytest.mark.parametrize("name", ["w_iv", "LENS_WGT", "ivar"])
def test_abbreviated_weight_is_not_ignored(name):
    table = make_table(e1=E1, e2=E2, **{name: WEIGHT})
    assert f"--columns weight={name}" in bin_expecting_rejection(table)


def test_constant_corrections_are_applied_on_fixed_grid():
    grid = "--pixel-arcmin 2 --center 30,-20 --size 20"
    shear = (E / 0.8 - (0.01 - 0.02j)) / 1.1
    reference = Table({"ra": RA, "dec": DEC, "g1": -shear.real, "g2": shear.imag, "w": WEIGHT})
    options = "--response 0.7,0.9 --additive-bias 0.01,-0.02 --multiplicative-bias 0.1 --flip-e1"
    result, summary = bin_catalogue(GALAXIES, f"{grid} {options}")
    np.testing.assert_allclose(result, bin_catalogue(reference, grid)[0], atol=1e-6)
    assert (summary["multiplicative_bias"], summary["additive_bias_2"]) == (0.1, -0.02)


@pytest.mark.parametrize("layout", ["records", "big-endian", "compressed"])
def test_hdf5_layouts_and_units_are_read(layout):
    table = Table({"name": ["x"] * len(RA), "ra": RA / 15 * units.hourangle, "dec": DEC})
    table.add_columns([E1, E2, WEIGHT], names=["e1", "e2", "weight"])
    if layout == "records":
        table.write("g.h5", path="data/galaxies", serialize_meta=True)
    else:
        dtype, compression = (">f8", None) if layout == "big-endian" else ("<f8", "gzip")
        with h5py.File("g.h5", "w") as file:
            for name in table.colnames[1:]:
                file.create_dataset(name, data=table[name], dtype=dtype, compression=compression)
            file["ra"].attrs["units"] = "hours"
    assert_bins_as("g.h5", E)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--response 0", "mean response is 0"),
        ("--response R", "no column R"),
        ("--response 1 --distortion-rms 0.3", "pass one"),
        ("--multiplicative-bias 1.02", "1 + m"),
        ("--multiplicative-bias 0,0", "one number or column"),
        ("--additive-bias WEIGHT", "mean additive bias"),
        ("--flip-e2 --no-flip-e2", "contradict"),
        ("--rows all", "only to HDF5"),
        ("--table other", "no table other"),
        ("--angle-units furlong", "'furlong'"),
        ("--columns e2=E1", "both e1 and e2"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    path = save_table(GALAXIES[:200], "g.fits")
    assert cause in run_expecting_rejection("s3data bin", path, options, "--pixel-arcmin 2 -o out")
