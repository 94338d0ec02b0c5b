"""HDU selection, masked and commented rows, unsupported formats, and output-input collisions."""

import bz2
import json
import lzma
import shutil
import tarfile
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn

from catalogue_helpers import (
    bin_catalogue,
    bin_expecting_rejection,
    make_galaxies,
    save_linked_hdf5,
)
from helpers import (
    read_image,
    read_table,
    run_command,
    run_expecting_rejection,
    save_images,
    save_table,
)

TABLE = make_galaxies(count=400)


@pytest.mark.parametrize("path", ["g.fits", "g.ecsv"])
@pytest.mark.parametrize("name", ["E2", "WEIGHT"])
def test_mask_column_drops_its_rows(path, name):
    table, is_masked = TABLE.copy(), np.arange(len(TABLE)) % 5 == 0
    table[name] = MaskedColumn(table[name], mask=is_masked)
    table.write(path, serialize_method="data_mask")
    shear, summary = bin_catalogue(path)
    np.testing.assert_allclose(shear, bin_catalogue(TABLE[~is_masked])[0], atol=1e-7)
    assert summary["rows_dropped"] == is_masked.sum()


def test_mask_column_of_a_ring_file_drops_its_rows(samples):
    table = read_table(samples / "rings.fits")
    table["SIGNAL"] = MaskedColumn(table["SIGNAL"], mask=np.arange(len(table)) < 70)
    table.write("r.fits", serialize_method="data_mask")
    assert (
        run_command("s3infer skymap r.fits --method binned -o m.fits")["undefined_rows_dropped"]
        == 70
    )


def save_with_identifiers(prefixes, separator):
    rows = [
        separator.join([f"{prefixes.get(index, 'g')}{index}", *map(str, row)])
        for index, row in enumerate(TABLE.as_array().tolist())
    ]
    Path("g.txt").write_text("\n".join([separator.join(["id", *TABLE.colnames]), *rows]))
    return "g.txt"


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("index", [0, 250])
def test_row_starting_with_hash_is_not_skipped_silently(index, separator):
    path = save_with_identifiers({index: "#"}, separator)
    assert f"line {index + 2} may be a row or a comment" in bin_expecting_rejection(path)
    assert (
        bin_catalogue(save_with_identifiers({index: "# "}, separator))[1]["galaxies"]
        == len(TABLE) - 1
    )


@pytest.mark.parametrize("entry", ["12..15", "12 to 15", "r12", "12-15,20"])
def test_malformed_first_ring_is_not_parsed_as_header(samples, entry):
    Path("bad.txt").write_text(f"# detector 1\n{entry}\n45\n46\n47\n48\n")
    message = run_expecting_rejection(
        "s3infer skymap --bad-rings bad.txt -o x", samples / "rings.fits"
    )
    assert f"'{entry}'" in message


def test_same_named_tables_are_selected_by_index():
    hdus = [fits.BinTableHDU(rows, name="LDAC_OBJECTS") for rows in (TABLE[:150], TABLE[150:])]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("g.ldac")
    assert "LDAC_OBJECTS (HDU 1), LDAC_OBJECTS (HDU 2)" in bin_expecting_rejection("g.ldac")
    assert "no table 3" in bin_expecting_rejection("g.ldac:3")
    expected, _ = bin_catalogue(TABLE[150:])
    for source in ("g.ldac:2", "g.ldac --table 2"):
        shear, summary = bin_catalogue(source)
        np.testing.assert_array_equal(shear, expected)
        assert summary["table"] == "LDAC_OBJECTS (HDU 2)"
    assert run_command("s3data info g.ldac:2")["galaxies"] == 250
    massmap_summary = run_command(
        "s3infer massmap g.ldac:1 --pixel-arcmin 2 --method ks --no-bounds -o k.fits"
    )
    assert massmap_summary["galaxies"] == 150


def test_same_named_images_are_selected_by_index():
    first, second = np.random.default_rng(0).normal(0, 0.02, (2, 8, 8)).astype("f4")
    fits.append(save_images("k.fits", KAPPA=first), second, fits.getheader("k.fits", 1))
    run_command("s3data simulate-shear k.fits:2 -o a.fits")
    run_command("s3data simulate-shear -o b.fits", save_images("k.fits", KAPPA=second))
    np.testing.assert_array_equal(read_image("a.fits", "G1"), read_image("b.fits", "G1"))


def test_mask_column_is_selected_and_reported(samples):
    masks = [1.0 * (np.arange(3072) < count) for count in (768, 1536, 2304)]
    hp.write_map("m.fits", masks, column_names=["GAL025", "GAL050", "GAL075"], dtype=np.float32)
    spectrum = "s3data spectrum sky.fits -o cl.txt --mask"
    hp.write_map("sky.fits", np.ones(3072), dtype=float)
    for selector, name in {"": "GAL025", ":gal075": "GAL075", ":2": "GAL050"}.items():
        summary = run_command(spectrum, f"m.fits{selector}")
        assert (summary["mask_column"], summary["sky_fraction"]) == (name, int(name[3:]) / 100)
    command = "s3infer skymap --method destripe -o x --mask m.fits:3", samples / "rings.fits"
    assert run_command(*command)["mask_column"] == "GAL075"
    assert "GAL025, GAL050, GAL075" in run_expecting_rejection(spectrum, "m.fits:4 --overwrite")


def save_in_format(name):
    content = save_table(TABLE, "g.fits").read_bytes()
    if name in ("votable", "ascii.mrt", "ascii.html", "ascii.latex"):
        TABLE.write("input", format=name)
    elif name == "tar":
        with tarfile.open("input", "w") as archive:
            archive.add("g.fits")
    else:
        encoded = {"xz": lzma.compress(content), "bz2": bz2.compress(content)}
        Path("input").write_bytes(encoded.get(name, b"PAR1\x15\x04" + bytes(64) + b"PAR1"))
    return "input"


@pytest.mark.parametrize(
    ("name", "expected_fragments"),
    [
        ("votable", ["VOTable", "Table.read"]),
        ("ascii.mrt", ["CDS", "Table.read"]),
        ("ascii.html", ["HTML"]),
        ("ascii.latex", ["LaTeX"]),
        ("parquet", ["Parquet", "Table.read"]),
        ("xz", ["unxz"]),
        ("bz2", ["bunzip2"]),
        ("tar", ["tar -xf"]),
    ],
)
def test_unsupported_format_error_suggests_conversion(name, expected_fragments):
    path = save_in_format(name)
    for message in (
        bin_expecting_rejection(path),
        run_expecting_rejection("s3data spectrum -o x", path),
    ):
        assert all(fragment in message for fragment in expected_fragments), message


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("template.fits", "s3infer skymap {0}/rings.fits --template input -o input"),
        ("ideal.fits", "s3infer skymap {0}/rings.fits --truth input --removed ./input -o x"),
        ("ideal.fits", "s3data spectrum {0}/ideal.fits --mask input:1 -o input"),
        ("kappa.fits", "s3infer massmap {0}/shear.fits --truth input -o link"),
        ("shear.fits", "s3data simulate-shear {0}/kappa.fits --like link -o input"),
        ("shear.fits", "s3infer skymap list -o input"),
    ],
)
def test_no_output_replaces_an_input(samples, name, command):
    shutil.copy(samples / name, "input")
    Path("link").symlink_to("input")
    Path("list").write_text(json.dumps({"format": "archive", "hits": "input"}))
    assert "is an input" in run_expecting_rejection(command.format(samples), "--overwrite")
    assert Path("input").read_bytes() == (samples / name).read_bytes()


@pytest.mark.parametrize("path", ["linked.h5", "virtual.h5"])
def test_no_output_replaces_linked_hdf5_file(path):
    save_linked_hdf5(TABLE)
    assert "is an input" in run_expecting_rejection(
        "s3data bin --pixel-arcmin 2 -o data.h5 --overwrite", path
    )


def test_output_name_may_equal_option_value(samples):
    for _ in range(2):
        summary = run_command("s3infer skymap --method binned -o binned", samples / "rings.fits")
    assert summary["output"] == "binned"
