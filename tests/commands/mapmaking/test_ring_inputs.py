"""Optional columns, bad-ring lists and known signals for a ring file."""

from pathlib import Path

import numpy as np
import pytest

from helpers import read_table, run_command, run_expecting_rejection, run_skymap, save_table


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_flagged_rows_are_dropped_and_counted(samples, dtype):
    table = read_table(samples / "rings.fits")
    is_flagged = np.arange(len(table)) % 5 == 0
    expected = run_skymap(save_table(table[~is_flagged], "kept.fits"), "--method destripe")
    table["FLAG"] = (4 * is_flagged).astype(dtype)
    table["SIGNAL"][is_flagged] += 100
    np.testing.assert_allclose(
        run_skymap(save_table(table, "r.fits"), "--method destripe"), expected, atol=1e-4
    )
    summary = run_command("s3infer skymap r.fits --method binned -o map.fits")
    assert summary["flagged_rows_dropped"] == is_flagged.sum()


@pytest.mark.parametrize("line", ["12..15", "12 to 15", "12:15", "12 - 15"])
@pytest.mark.parametrize("preceding_line_count", [0, 2])
def test_range_of_bad_rings_is_rejected_with_its_line(samples, line, preceding_line_count):
    Path("bad.txt").write_text("3\n" * preceding_line_count + f"{line}\n45\n")
    message = run_expecting_rejection(
        "s3infer skymap --bad-rings bad.txt -o x", samples / "rings.fits"
    )
    assert f"bad.txt: line {preceding_line_count + 1} is '{line}'" in message


def test_known_signal_is_subtracted(samples):
    table = read_table(samples / "rings.fits")
    known = table.copy()
    known["SIGNAL"] = 7 + 20 * np.cos(table["PHASE"] + table["RING"] / 20)
    table["SIGNAL"] += known["SIGNAL"]
    actual = run_skymap(
        save_table(table, "r.fits"), "--method binned --subtract", save_table(known[::-1], "k.fits")
    )
    np.testing.assert_allclose(
        actual, run_skymap(samples / "rings.fits", "--method binned"), atol=1e-4
    )
    save_table(known[known["RING"] < 200], "k.fits")
    assert "k.fits: has rings 0 to 199" in run_expecting_rejection(
        "s3infer skymap r.fits --subtract k.fits -o x"
    )
