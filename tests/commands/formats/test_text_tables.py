import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from astropy import units

from catalogue_helpers import bin_catalogue, make_galaxies
from helpers import run_expecting_rejection

TABLE = make_galaxies(count=300)
HEADER = "ra dec e1 e2 weight\n"


def format_rows(table):
    return "".join(" ".join(f"{value:.16e}" for value in row) + "\n" for row in table.as_array())


ROWS = format_rows(TABLE)
CLEAN = HEADER + ROWS
CSV = CLEAN.replace(" ", ",")


def wrap_lines(text, prefix="", suffix=""):
    return "".join(f"{prefix}{line}{suffix}\n" for line in text.splitlines())


def save_text(text):
    Path("g.txt").write_bytes(text.encode())
    return "g.txt"


def assert_bins_as(path, table, options=""):
    expected, _ = bin_catalogue(table)
    shear, summary = bin_catalogue(path, f"--pixel-arcmin 2 {options}")
    np.testing.assert_allclose(shear, expected, atol=1e-7)
    return summary


TEXT_VARIANTS = {
    "spaces": wrap_lines(CLEAN.replace(" ", "  \t"), "  ", " "),
    "tabs": CLEAN.replace(" ", "\t"),
    "padded commas": CLEAN.replace(" ", " , "),
    "BOM and CRLF": "\ufeff" + CSV.replace("\n", "\r\n"),
    "CR alone, no last end": CSV.replace("\n", "\r")[:-1],
    "decimal commas": CLEAN.replace(" ", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(".", ","),
    "quoted decimal commas": re.sub(r"([^ \n]+)", r'"\1"', CLEAN.replace(".", ",")).replace(
        " ", ","
    ),
    "titles": 'Shapes of 300 galaxies, "final\nExported 2024,,,,\n\n' + CSV,
    "titles with numbers": "2024 release\n300 5\n" + "key = 1\n" * 250 + CLEAN,
    "frames": CSV.replace("ra,dec", "RA (J2000),Dec (J2000)"),
    "commented names": f"# ra dec in degrees here\n# {HEADER}# made today\n{ROWS}# end\n",
    "commented names over commas": "# Columns: " + HEADER + ROWS.replace(" ", ","),
    "units": "ra [deg] dec [deg] e1 e2 weight\n" + ROWS,
    "empty rows": CSV.replace("\n", "\n,,,,\n\n"),
    "empty columns": wrap_lines(CSV, ",", ",,"),
    "row comments": wrap_lines(CLEAN, suffix=" # fine"),
    "signs and D": HEADER + re.sub(r"(^| )(\d)", r"\1+\2", ROWS.replace("e", "D"), flags=re.M),
    "words": "name,flag," + HEADER.replace(" ", ",")
    + wrap_lines(ROWS.replace(" ", ","), '"NGC 1, ""a""",True,'),
    "quoted words": "name " + HEADER + wrap_lines(ROWS, '"NGC 1" '),
    "joined files": HEADER + ROWS.replace("\n", "\n" + HEADER, 1),
    "Source Extractor": "".join(f"# {i} {n} its text\n" for i, n in enumerate(HEADER.split(), 1))
    + ROWS,
}  # fmt: skip


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_same_shear(variant):
    summary = assert_bins_as(save_text(TEXT_VARIANTS[variant]), TABLE)
    assert (summary["galaxies"], summary["rows_dropped"]) == (len(TABLE), 0)


@pytest.mark.parametrize("variant", ["ecsv", "ipac", "in brackets", "in the name"])
def test_stated_units_are_honoured(variant):
    table = TABLE.copy()
    table["RA"] = table["RA"] / 15 * units.h
    if variant in ("ecsv", "ipac"):
        table.write("g.txt", format=f"ascii.{variant}")
    else:
        save_text(
            HEADER.replace("ra", "RA (h)" if variant == "in brackets" else "a_hour")
            + format_rows(table)
        )
    assert_bins_as("g.txt", TABLE, "--columns ra=a_hour" if variant == "in the name" else "")


def test_unnamed_columns_are_selected_by_index():
    assert "no names" in run_expecting_rejection(
        "s3data bin", save_text(ROWS), "--pixel-arcmin 2 -o out"
    )
    assert_bins_as("g.txt", TABLE, "--columns ra=1,dec=2,e1=3,e2=4,weight=5")


@pytest.mark.parametrize("separator", [",", "\t"])
def test_empty_cells_drop_their_rows(separator):
    incomplete_rows = "30,-20,,0.1,1\n30,-20,0.1,0.1,\n#DIV/0!,-20,0,0,1\n"
    incomplete_rows += ",-20,0,0,1\n30,NA,0,0,1\n#N/A,-20,0,nan,1\n"
    text = CSV.replace("\n", "\n" + incomplete_rows, 1).replace(",", separator)
    assert assert_bins_as(save_text(text), TABLE)["rows_dropped"] == 6


@pytest.mark.parametrize("line_number", [2, 150, 302])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("30 -20 0.1 0.1", "4 cells"),
        ("30 -20 0.1 0.1 1 1", "6 cells"),
        ("30 -20 0.1x 0.1 1", "'0.1x' in column e1"),
        ("3O -20 0.1 0.1 1", "'3O' in column ra"),
        ("02:00:00 -20:00:00 0.1 0.1 1", "'02:00:00'"),
        ("30 -20 0.1 0.1 1,234", "decimal mark"),
        ("30 -20 0.1-0.1 1", "4 cells"),
        ('30 -20 0.1 0.1 "1', "quote"),
        ("30 -20 0.1 0.1 -1", "negative weight"),
    ],
)
def test_malformed_line_is_reported(row, cause, line_number):
    lines = CLEAN.splitlines()
    lines.insert(line_number - 1, row)
    message = run_expecting_rejection(
        "s3data bin", save_text("\r\n".join(lines)), "--pixel-arcmin 2 -o out"
    )
    assert f"g.txt: line {line_number} " in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + wrap_lines(ROWS, "7 "), "line 1 has 5 names, but the rows have 6"),
        (CSV.replace(".", ","), "line 1 has 5 names, but the rows have 10"),
        (CLEAN.replace("weight", "e1"), "2 columns called e1"),
        (HEADER, "without rows of numbers"),
        (f"# {CLEAN}# dec ra e1 e2 weight\n{ROWS}", "line 302 names the columns in another order"),
        (ROWS + CLEAN, "no names"),
    ],
    ids=["row names", "commas for both", "a name twice", "no rows", "reordered", "rows above"],
)
def test_inconsistent_header_is_rejected(text, cause):
    assert cause in run_expecting_rejection(
        "s3data bin", save_text(text), "--pixel-arcmin 2 -o out"
    )


def test_multi_block_text_is_read_gzipped_or_without_tmpdir(monkeypatch):
    table = make_galaxies()
    text = (HEADER + format_rows(table)).replace("\n", "\r\n")
    compressed = gzip.compress(text.encode(), 1)
    Path("g.gz").write_bytes(compressed)
    assert_bins_as("g.gz", table, "--threads 3")
    Path("cut.gz").write_bytes(compressed[:-1000])
    assert "truncated" in run_expecting_rejection("s3data bin cut.gz --pixel-arcmin 2 -o out")
    monkeypatch.setenv("TMPDIR", "absent")
    assert_bins_as(save_text(text), table, "--threads 3")
    assert "line 20002 " in run_expecting_rejection(
        "s3data bin", save_text(text + "30"), "--pixel-arcmin 2 -o out"
    )


def test_missing_spectrum_value_reports_line():
    path = save_text("ell,cl\n100,1e-9\n200,\n300,1e-10\n")
    assert "line 3 has no value" in run_expecting_rejection(
        "s3data simulate-kappa --spectrum", path, "-o out"
    )
