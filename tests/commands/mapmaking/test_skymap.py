import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from scipy import sparse

from helpers import read_table, run_command, run_expecting_rejection, run_skymap, save_table


def compute_reference_map(table, fit_offsets):
    """Returns weighted pixel means in float64, minus least-squares ring offsets if fit_offsets."""
    ring, pixel = (np.array(table[name], int) for name in ("RING", "PIXEL"))
    weight, signal = (np.array(table[name], float) for name in ("WEIGHT", "SIGNAL"))
    hits = np.bincount(pixel, weight)
    if fit_offsets:
        ring_pixel_weights = sparse.coo_matrix((weight, (ring, pixel))).toarray()
        matrix = (
            np.diag(ring_pixel_weights.sum(1)) - ring_pixel_weights / hits @ ring_pixel_weights.T
        )
        rhs = np.bincount(ring, weight * (signal - compute_reference_map(table, False)[pixel]))
        signal = signal - np.linalg.lstsq(matrix, rhs, rcond=1e-10)[0][ring]
    return np.bincount(pixel, weight * signal) / hits


@pytest.mark.parametrize("method", ["binned", "destripe"])
def test_linear_methods_match_float64(samples, method):
    table = read_table(samples / "rings.fits")
    error = run_skymap(samples / "rings.fits", "--method", method) - compute_reference_map(
        table, method != "binned"
    )
    assert np.ptp(error) < 1e-4


def test_output_contains_map_weight_and_correction(samples):
    table = read_table(samples / "rings.fits")
    run_command("s3infer skymap --method destripe --seed 7", samples / "rings.fits", "-o map.fits")
    (values, weight, correction), header = hp.read_map("map.fits", field=None, h=True)
    np.testing.assert_allclose(values + correction, compute_reference_map(table, False), atol=1e-5)
    np.testing.assert_allclose(weight, np.bincount(table["PIXEL"], table["WEIGHT"]), rtol=1e-6)
    assert dict(header)["COORDSYS"] == "E"
    assert fits.getval("map.fits", "SEED") == 7
    assert '"method":"destripe"' in fits.getval("map.fits", "OPTIONS")


def test_unobserved_pixels_are_unseen(samples):
    table = read_table(samples / "rings.fits")
    table["WEIGHT"][table["PIXEL"] < 100] = 0
    table["SIGNAL"][table["PIXEL"] == 100] = np.nan
    values = run_skymap(save_table(table, "holes.fits"), "--method destripe")
    assert np.flatnonzero(values == hp.UNSEEN).tolist() == list(range(101))


@pytest.mark.parametrize("options", ["", "--arch 2d", "--arch 2d-wide --epochs 200"])
@pytest.mark.heavy
def test_decoders_have_lower_error_than_destriping(samples, options):
    ideal = hp.read_map(samples / "ideal.fits")
    destriped = run_skymap(samples / "rings.fits", "--method destripe")
    assert np.var(run_skymap(samples / "rings.fits", options) - ideal) < 0.8 * np.var(
        destriped - ideal
    )


@pytest.mark.heavy
def test_decoder_removes_large_ring_offsets(samples):
    table = read_table(samples / "rings.fits")
    table["SIGNAL"] += 30 * np.random.default_rng(0).normal(size=301)[table["RING"]]
    rings, ideal = save_table(table, "offsets.fits"), hp.read_map(samples / "ideal.fits")
    assert np.var(run_skymap(rings) - ideal) < 0.8 * np.var(
        run_skymap(rings, "--method destripe") - ideal
    )


@pytest.mark.heavy
def test_decoder_adds_little_error_to_clean_data(samples):
    added = run_skymap(samples / "clean.fits") - hp.read_map(samples / "ideal.fits")
    noise_variance = np.mean(1 / hp.read_map("map.fits", field=1))
    assert np.var(added) < 0.05 * noise_variance


@pytest.mark.heavy
def test_saved_decoder_refits_its_inputs(samples):
    ideal = hp.read_map(samples / "ideal.fits")
    run_command("s3train decoder", samples / "rings.fits", "-o model.safetensors")
    table = read_table(samples / "rings.fits")
    table["SIGNAL"] *= 1e-9
    ideal *= 1e-9
    subset = save_table(table[table["RING"] != 17], "fewer.fits")
    destriped = run_skymap(subset, "--method destripe")
    assert np.var(run_skymap(subset, "--model model.safetensors") - ideal) < 0.8 * np.var(
        destriped - ideal
    )


def test_same_seed_gives_identical_map(samples):
    first, repeated, other = (
        run_skymap(samples / "rings.fits", f"--epochs 50 --seed {s}") for s in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_short_fit_reports_non_convergence(samples):
    assert not run_command("s3infer skymap --epochs 5", samples / "rings.fits", "-o map.fits")[
        "converged"
    ]
    assert not fits.getval("map.fits", "CONVERGE")


@pytest.mark.parametrize(("signal", "weight"), [(1e-16, 1e40), (1e6, 1e-12)])
@pytest.mark.heavy
def test_map_is_invariant_to_signal_and_weight_scale(samples, signal, weight):
    table = read_table(samples / "rings.fits")
    table["SIGNAL"] *= signal
    table["WEIGHT"] *= weight
    scaled = run_skymap(save_table(table, "scaled.fits"))
    assert np.std(scaled / signal - run_skymap(samples / "rings.fits")) < 0.02


@pytest.mark.heavy
def test_ring_file_variants_give_same_map(samples):
    table = read_table(samples / "rings.fits")
    table = table[np.random.default_rng(0).permutation(len(table))]
    table["PIXEL"] = hp.ring2nest(16, table["PIXEL"])
    table.meta["ORDERING"] = "NEST"
    table["RING"] = table["RING"].astype(np.int64) * 3 + 240
    table["PHASE"] = np.degrees(table["PHASE"].astype(float)) - 360
    table["PHASE"].unit = "deg"
    table.rename_columns(table.colnames, [name.lower() for name in table.colnames])
    other = run_skymap(save_table(table, "a (1) [é].fits.gz"))
    assert np.std(other - run_skymap(samples / "rings.fits")) < 0.02


def test_multiple_files_are_combined(samples):
    table = read_table(samples / "rings.fits")
    halves = [save_table(table[table["RING"] % 2 == i], f"{i}.fits") for i in (0, 1)]
    assert (
        np.ptp(
            run_skymap(*halves, "--method destripe --fixed-gains")
            - compute_reference_map(table, True)
        )
        < 1e-4
    )


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("PIXEL", 3072, "pixels 0 to 3071"),
        ("RING", -1, "RING -1"),
        ("WEIGHT", -1, "negative"),
        ("PHASE", 359.7, "TUNIT3 = 'deg'"),
    ],
)
def test_invalid_rows_are_rejected(samples, column, value, cause):
    table = read_table(samples / "rings.fits")
    table[column][5] = value
    assert cause in run_expecting_rejection(
        "s3infer skymap", save_table(table, "bad.fits"), "-o map.fits"
    )


@pytest.mark.parametrize(
    ("keyword", "value"),
    [("NSIDE", 32), ("NSIDE", 2**20), ("COORDSYS", "G"), ("ORDERING", "ZIGZAG")],
)
def test_mismatched_or_invalid_keywords_are_rejected(samples, keyword, value):
    table = read_table(samples / "rings.fits")
    table.meta[keyword] = value
    message = run_expecting_rejection(
        "s3infer skymap", samples / "rings.fits", save_table(table, "other.fits"), "-o map.fits"
    )
    assert "other.fits" in message
    assert keyword in message


def test_scan_without_crossings_is_rejected(samples):
    table = read_table(samples / "rings.fits")
    one_ring = save_table(table[table["RING"] == 0], "one.fits")
    assert "no crossings" in run_expecting_rejection("s3infer skymap", one_ring, "-o map.fits")


@pytest.mark.parametrize("form", [{}, {"nest": True}, {"partial": True}])
def test_simulator_scans_a_given_sky(form):
    sky = np.random.default_rng(0).normal(size=3072)
    hp.write_map(
        "sky.fits",
        hp.reorder(sky, r2n=True) if "nest" in form else sky,
        coord="G",
        dtype=float,
        **form,
    )
    run_command(
        "s3data simulate-rings --nside 16 --rings 50 --noise 0 "
        "--sidelobe-rms 0 --sky sky.fits -o r.fits"
    )
    table = read_table("r.fits")
    np.testing.assert_array_equal(table["SIGNAL"], sky[table["PIXEL"]])
    # At the start the spin axis lies 7.5° north of ecliptic longitude zero.
    axis = hp.Rotator(coord="EG")(hp.ang2vec(0, 7.5, lonlat=True))
    ring = np.array(hp.pix2vec(16, table["PIXEL"][table["RING"] == 0]))
    assert np.abs(np.degrees(np.arccos(axis @ ring)) - 85).max() < 4


def test_simulated_side_lobes_and_noise_have_requested_rms():
    phase = np.arange(720) * 2 * np.pi / 720
    fits.writeto("lobes.fits", np.tile(np.cos(phase), (4, 1)))
    hp.write_map("dark.fits", np.zeros(12), dtype=float)
    run_command(
        "s3data simulate-rings --nside 16 --rings 400 --sky dark.fits --sidelobes lobes.fits",
        "--phase-shift 30 --noise 0.1 -o r.fits",
    )
    table = read_table("r.fits")
    sidelobes = np.cos(table["PHASE"] - np.radians(30))
    noise = (table["SIGNAL"] - (sidelobes - sidelobes.mean()) / sidelobes.std()) * np.sqrt(
        table["WEIGHT"]
    )
    assert noise.std() == pytest.approx(0.1, rel=0.02)


@pytest.mark.parametrize(
    ("method", "column"),
    [("binned", "BINNED"), ("destripe", "DESTRIPED"), ("template", "TEMPLATE")],
)
def test_independent_simulation_gives_its_expected_maps(data_directory, method, column):
    expected = fits.getdata(data_directory / "rings_expected_maps.fits")[column].ravel()
    template = (
        ("--template", data_directory / "rings_template.fits") if method == "template" else ()
    )
    error = (
        run_skymap(data_directory / "rings_observed.fits", "--method", method, *template) - expected
    )
    assert np.abs(error - error.mean()).max() < 1e-3


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_default_removes_real_side_lobes(data_directory, seed):
    ideal, _, destriped = hp.read_map(data_directory / "rings_expected_maps.fits", field=(0, 1, 2))
    assert (
        np.var(run_skymap(data_directory / "rings_observed.fits", "--seed", seed) - ideal)
        < np.var(destriped - ideal) / 3
    )


def test_added_sky_is_recovered(data_directory):
    sky = 1000 * np.random.default_rng(0).normal(size=12288)
    table = read_table(data_directory / "rings_observed.fits")
    table["SIGNAL"] = (table["SIGNAL"] + sky[table["PIXEL"]]).astype(np.float32)
    change = run_skymap(save_table(table, "bright.fits")) - run_skymap(
        data_directory / "rings_observed.fits"
    )
    assert np.sqrt(np.mean((change - sky) ** 2)) < 0.05
