"""Results are equivariant to the signal scale and invariant to the weight scale."""

import healpy as hp
import numpy as np
import pytest
from astropy.table import Table

from helpers import read_image, read_table, run_command, save_table

SCALES = [(1e-16, 1e32), (1e6, 1e-30)]


def save_rescaled_rings(path, signal, weight, name):
    table = read_table(path)
    table["SIGNAL"] *= signal
    table["WEIGHT"] *= weight
    return save_table(table, name)


@pytest.mark.parametrize("scales", SCALES)
@pytest.mark.parametrize(
    "options",
    [
        "--method destripe",
        "--method template --template t.fits",
        "--epochs 20 --template t.fits",
        "--epochs 20 --model m",
    ],
)
@pytest.mark.heavy
def test_sky_maps_with_templates_and_models_scale_with_signal(samples, scales, options):
    maps = []
    for signal, weight in [(1, 1), scales]:
        save_rescaled_rings(samples / "template.fits", 1 / signal, 1 / weight, "t.fits")
        run_command("s3train decoder t.fits --loss direct --arch 2d --epochs 20 -o m")
        rings = save_rescaled_rings(samples / "rings.fits", signal, weight, "r.fits")
        run_command("s3infer skymap", rings, options, "-o map.fits")
        values = hp.read_map("map.fits", dtype=float)
        maps.append(np.where(values == hp.UNSEEN, 0, values / signal))
    np.testing.assert_allclose(maps[1], maps[0], atol=1e-3)


@pytest.mark.parametrize("scale", [1e-250, 1e-16, 1e6, 1e250])
def test_binning_is_invariant_to_weight_scale(scale):
    ra, dec, e1, e2, weight = np.random.default_rng(0).random((5, 3000)) / 5
    for name, factor in {"a": 1, "b": scale}.items():
        table = Table({"ra": ra + 100, "dec": dec, "e1": e1, "e2": e2, "w": factor * weight})
        run_command("s3data bin --pixel-arcmin 1", save_table(table, "g.fits"), "-o", name)
    for extension in ("G1", "G2", "SIGMA"):
        np.testing.assert_allclose(
            read_image("b", extension), read_image("a", extension), rtol=1e-6
        )
