"""SRoll3 map-making."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from ._commands import compute_datasets, train_model
from ._dataset import Path
from ._signatures import expose_options
from .data import Model, Rings, SkyMap, Spectrum, Timestream


@expose_options("skymap")
def skymap(*detectors: Rings | Timestream | Path, **options: Any) -> SkyMap:
    """Makes a HEALPix map with the side lobes removed, like `s3infer skymap`.

    >>> healpy.mollview(skymap(Rings(ring, pixel, phase, signal, hits, nside=64)).signal)

    Parameters
    ----------
    detectors
        The observations of each detector, or TOAST volumes or litebird_sim directories.
    """
    return compute_datasets(SkyMap, "skymap", {**options, "rings": detectors})[0]


@expose_options("decoder")
def train_decoder(*detectors: Rings | Timestream | Path, output: Path, **options: Any) -> Model:
    """Trains a decoder and saves it, like `s3train decoder`.

    Parameters
    ----------
    detectors
        The observations of each detector, or side-lobe templates for the direct loss.
    output
        The model file to write.
    """
    return train_model("decoder", {**options, "rings": detectors, "output": output})


@expose_options("simulate-rings", omit=("detectors", "gain_error", "bandpass_error"))
def simulate_rings(**options: Any) -> Rings:
    """Simulates one detector's Planck-like scan, like `s3data simulate-rings`."""
    if options.get("detectors") not in (None, 1):
        raise TypeError("simulate_rings returns one detector; call simulate_detectors for several")
    return compute_datasets(Rings, "simulate-rings", options)[0]


@expose_options("simulate-rings")
def simulate_detectors(detectors: int, **options: Any) -> list[Rings]:
    """Simulates several detectors' scans of one sky, like `s3data simulate-rings --detectors`.

    >>> sky = skymap(*simulate_detectors(3, nside=32, gain_error=0.01))

    Parameters
    ----------
    detectors
        The number of detectors.
    """
    return compute_datasets(Rings, "simulate-rings", {**options, "detectors": detectors})


@expose_options("spectrum")
def spectrum(map: Path | SkyMap | ArrayLike, **options: Any) -> Spectrum:
    """Measures the angular power spectrum of a HEALPix map, like `s3data spectrum`.

    Parameters
    ----------
    map
        The map. A bare array is in RING order. With I, Q and U, the result has EE, BB and TE.
    """
    return compute_datasets(Spectrum, "spectrum", {**options, "map": map})[0]
