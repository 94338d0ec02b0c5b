"""Weak-lensing mass mapping."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from ._commands import compute_datasets, train_model
from ._dataset import Path
from ._signatures import expose_options
from .data import Calibration, Kappa, MassMap, Model, Shear


@expose_options("massmap")
def massmap(
    g1: Any,
    g2: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    *,
    wcs: Any = None,
    **options: Any,
) -> MassMap:
    """Reconstructs the convergence and its calibrated bounds, like `s3infer massmap`.

    >>> result = massmap(g1, g2, sigma, pixel_arcmin=0.5)
    >>> result.kappa, result.lower, result.upper

    Parameters
    ----------
    g1, g2, sigma
        Shear maps and their noise per component. Alternatively `g1` alone is a Shear, a table of
        galaxies or a path.
    wcs
        An astropy WCS or a header, for the arrays.
    """
    if g2 is not None and sigma is not None:
        g1 = Shear(g1, g2, sigma, wcs=wcs)
    elif g2 is not None or sigma is not None or wcs is not None:
        raise TypeError("g1, g2 and sigma must be given together, and wcs only with them")
    return compute_datasets(MassMap, "massmap", {**options, "input": g1})[0]


@expose_options("bin")
def bin_catalogue(galaxies: Any, **options: Any) -> Shear:
    """Bins a catalogue into shear maps, like `s3data bin`.

    >>> shear = bin_catalogue({"ra": ra, "dec": dec, "e1": e1, "e2": e2}, pixel_arcmin=0.5)

    Parameters
    ----------
    galaxies
        A path, an astropy table, a structured array, a data frame or a dict of columns.
    """
    return compute_datasets(Shear, "bin", {**options, "catalog": galaxies})[0]


@expose_options("calibration")
def calibrate(
    maps: Path | Kappa | ArrayLike | Sequence[Path | Kappa] | None = None, **options: Any
) -> Calibration:
    """Calibrates a method's bounds for reuse, like `s3train calibration`.

    Parameters
    ----------
    maps
        Independent true convergence maps; by default, mocks with the power of `like`.
    """
    return compute_datasets(Calibration, "calibration", {**options, "maps": maps})[0]


@expose_options("bounds")
def bounds(
    predictions: Path | Kappa | ArrayLike, calibration: Path | Calibration, **options: Any
) -> MassMap:
    """Puts calibrated bounds on another program's maps, like `s3infer bounds`.

    Parameters
    ----------
    predictions
        The other program's convergence maps.
    calibration
        The result of `calibrate(truth, predictions=...)` for that program.
    """
    inputs = {"predictions": predictions, "calibration": calibration}
    return compute_datasets(MassMap, "bounds", options | inputs)[0]


@expose_options("unrolled", "denoiser", "deepmass", "variance")
def train(
    kind: Literal["unrolled", "denoiser", "deepmass", "variance"],
    maps: Path | Kappa | ArrayLike | Sequence[Path | Kappa] | None = None,
    *,
    output: Path,
    **options: Any,
) -> Model:
    """Trains a network and saves it, like `s3train KIND`.

    Parameters
    ----------
    kind
        The network. `residual` applies only to a denoiser, and `method` and `model` only to a
        variance model.
    maps
        Convergence maps to train on; built-in mocks by default.
    output
        The model file to write.
    """
    return train_model(kind, {**options, "maps": maps, "output": output})


@expose_options("simulate-kappa")
def simulate_kappa(**options: Any) -> Kappa:
    """Draws mock convergence maps, like `s3data simulate-kappa`."""
    return compute_datasets(Kappa, "simulate-kappa", options)[0]


@expose_options("simulate-shear")
def simulate_shear(kappa: Path | Kappa | ArrayLike, **options: Any) -> Shear:
    """Simulates noisy shear maps, like `s3data simulate-shear`.

    Parameters
    ----------
    kappa
        One convergence map or a cube.
    """
    return compute_datasets(Shear, "simulate-shear", {**options, "kappa": kappa})[0]
