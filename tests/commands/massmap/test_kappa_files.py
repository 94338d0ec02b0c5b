from pathlib import Path

import h5py
import numpy as np
import pytest

from helpers import read_image, run_command, run_expecting_rejection, save_images

# Values that are exact in float16, including one subnormal.
MAPS = (0.03 * np.random.default_rng(0).normal(size=(3, 12, 10))).astype(np.float16)
MAPS[0, 0, 0] = -(2.0**-20)


def simulate_g1(source, options="--pixel-arcmin 0.5"):
    run_command("s3data simulate-shear", source, options, "-o shear.fits")
    return read_image("shear.fits", "G1")


def simulate_g1_from_fits(maps):
    return simulate_g1(save_images("maps.fits", KAPPA=maps.astype(np.float32)))


def save_hdf5(arrays, **options):
    with h5py.File("maps.h5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return "maps.h5"


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"])
def test_cubes_of_any_dtype_match_fits(dtype):
    np.save("maps.npy", MAPS.astype(dtype))
    reference = simulate_g1_from_fits(MAPS)
    np.testing.assert_array_equal(simulate_g1("maps.npy"), reference)
    np.testing.assert_array_equal(simulate_g1(save_hdf5({"kappa": MAPS.astype(dtype)})), reference)


@pytest.mark.parametrize("options", [{"chunks": (2, 5, 4)}, {"compression": "gzip"}])
def test_chunked_cubes_match_fits(options):
    np.testing.assert_array_equal(
        simulate_g1(save_hdf5({"x": MAPS}, **options)), simulate_g1_from_fits(MAPS)
    )


def test_groups_of_source_planes_are_read_in_order_or_by_name():
    planes = {f"z{z + 1:02}/{name}": MAPS[z] for z in (2, 0, 1) for name in ("kappa", "gamma1")}
    np.testing.assert_array_equal(simulate_g1(save_hdf5(planes)), simulate_g1_from_fits(MAPS))
    np.testing.assert_array_equal(simulate_g1("maps.h5:z02"), simulate_g1_from_fits(MAPS[1]))
    assert "z01/gamma1 (12 x 10)" in run_expecting_rejection(
        "s3data simulate-shear maps.h5:z09 -o out"
    )


def test_channel_axis_and_fortran_order_are_read():
    np.save("channel.npy", MAPS[:, None])
    np.testing.assert_array_equal(simulate_g1("channel.npy"), simulate_g1_from_fits(MAPS))
    np.save("map.npy", np.asfortranarray(MAPS[0]))
    np.testing.assert_array_equal(simulate_g1("map.npy"), simulate_g1_from_fits(MAPS[0]))


def test_pixel_size_comes_from_file_or_option():
    command = f"s3data simulate-shear {save_hdf5({'kappa': MAPS})} -o out"
    assert "--pixel-arcmin" in run_expecting_rejection(command)
    with h5py.File("maps.h5", "a") as file:
        file.attrs["PIXSCALE"] = 0.29
    assert "has pixels of 0.29" in run_expecting_rejection(command, "--pixel-arcmin 0.5")
    assert run_command(command)["pixel_arcmin"] == 0.29


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.asfortranarray(MAPS), "Fortran order"),
        (MAPS.astype(complex), "'<c16'"),
        (MAPS.ravel(), "shape (360)"),
        (MAPS[:0], "shape (0, 12, 10)"),
        (np.where(MAPS[1].max() == MAPS, np.inf, MAPS), "map 2 of 3"),
    ],
)
def test_unsupported_arrays_are_rejected(array, cause):
    np.save("maps.npy", array)
    assert cause in run_expecting_rejection(
        "s3data simulate-shear maps.npy --pixel-arcmin 1 -o out"
    )


@pytest.mark.parametrize("name", ["maps.npy", "maps.h5"])
def test_truncated_files_are_rejected(name):
    np.save("maps.npy", MAPS)
    save_hdf5({"kappa": MAPS})
    Path("cut").write_bytes(Path(name).read_bytes()[:-50])
    message = run_expecting_rejection("s3data simulate-shear cut --pixel-arcmin 1 -o out")
    assert message.startswith("s3data: cut:")
    assert "truncated" in message
