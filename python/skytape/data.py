"""The inputs and results of Skytape's functions. None of them copies or changes an array."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._dataset import Array, ArrayAttribute, Column, Dataset, Path, Value


def _make_geometry_header(pixel_arcmin: float | None, wcs: Any) -> dict[str, Any]:
    header: Any = wcs.to_header(relax=True) if hasattr(wcs, "to_header") else wcs or {}
    keywords = {name: header[name] for name in header}
    comment = (
        header.comments["PIXSCALE"] if hasattr(header, "cards") and "PIXSCALE" in header else ""
    )
    if comment and "arcmin" not in comment:
        del keywords["PIXSCALE"]  # its unit may be in the comment, which is not passed on
    if pixel_arcmin is None:
        return keywords
    to_value = getattr(pixel_arcmin, "to_value", None)  # of an astropy Quantity
    return keywords | {"PIXSCALE": to_value("arcmin") if to_value else pixel_arcmin}


def _make_healpix_header(nest: bool, coord: str | None) -> Mapping[str, Any]:
    return {"ORDERING": "NESTED" if nest else "RING", "COORDSYS": coord}


class Shear(Dataset):
    """Shear maps in the pixel frame, and their noise per component, which may be one number.

    `wcs` is an astropy WCS or a header. A masked or undefined pixel counts as unobserved.
    """

    _kind = "Shear"
    g1, g2, sigma = ArrayAttribute("G1"), ArrayAttribute("G2"), ArrayAttribute("SIGMA")

    def __init__(
        self,
        g1: ArrayLike,
        g2: ArrayLike,
        sigma: ArrayLike,
        pixel_arcmin: float | None = None,
        wcs: Any = None,
    ) -> None:
        noise = np.broadcast_to(sigma, np.shape(g1)[-2:]) if np.ndim(sigma) == 0 else sigma
        header = _make_geometry_header(pixel_arcmin, wcs)
        super().__init__({"G1": g1, "G2": g2, "SIGMA": noise}, header)


class Kappa(Dataset):
    """One convergence map or a cube, with bounds and a mask if they are predictions."""

    _kind = "Kappa"
    kappa = ArrayAttribute("KAPPA")

    def __init__(
        self,
        kappa: ArrayLike,
        pixel_arcmin: float | None = None,
        wcs: Any = None,
        *,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> None:
        images = {"KAPPA": kappa, "LOWER": lower, "UPPER": upper, "MASK": mask}
        super().__init__(images, _make_geometry_header(pixel_arcmin, wcs))


class MassMap(Kappa):
    """The result of `massmap`. The attributes are the images of its file."""

    lower, upper, mask, spread = (
        ArrayAttribute("LOWER"),
        ArrayAttribute("UPPER"),
        ArrayAttribute("MASK"),
        ArrayAttribute("SPREAD"),
    )
    b_mode, snr, samples = ArrayAttribute("BMODE"), ArrayAttribute("SNR"), ArrayAttribute("SAMPLES")

    @classmethod
    def _from_result(cls, columns: Mapping[str, Any], keywords: dict[str, Value]) -> Self:
        return super()._from_result(
            {**columns, "MASK": [columns["MASK"][0].astype(np.uint8)]}, keywords
        )


class Calibration(Dataset):
    """The result of `calibrate`, for `massmap(calibration=...)` or `bounds`."""

    _kind = "Calibration"
    adjustment = ArrayAttribute("ADJUSTMENT")


class Rings(Dataset):
    """One detector's observations, in any order. Angles are radians unless they carry a unit.

    `psi` is a polarised detector's angle, in the COSMO convention.
    """

    _kind, _table_name = "Rings", "RINGS"
    ring, pixel, phase = ArrayAttribute("RING"), ArrayAttribute("PIXEL"), ArrayAttribute("PHASE")
    signal, weight, psi = ArrayAttribute("SIGNAL"), ArrayAttribute("WEIGHT"), ArrayAttribute("PSI")

    def __init__(
        self,
        ring: ArrayLike,
        pixel: ArrayLike,
        phase: ArrayLike,
        signal: ArrayLike,
        weight: ArrayLike,
        *,
        nside: int,
        nest: bool = False,
        coord: str | None = None,
        psi: ArrayLike | None = None,
        polarisation_efficiency: float = 1.0,
    ) -> None:
        columns = {"RING": ring, "PIXEL": pixel, "PHASE": phase, "SIGNAL": signal, "WEIGHT": weight}
        efficiency = None if psi is None else float(polarisation_efficiency)
        header = {"NSIDE": nside, **_make_healpix_header(nest, coord), "POLEFF": efficiency}
        super().__init__({**columns, "PSI": psi}, header)


class Timestream(Dataset):
    """One detector's samples in time order. Angles are radians unless they carry a unit.

    >>> sky = skymap(Timestream(time, theta, phi, signal, psi=psi, coord="G"), nside=64)

    Parameters
    ----------
    time
        Seconds, evenly spaced between gaps.
    theta, phi
        The colatitude and longitude in the frame `coord`, which is G, E or C.
    psi
        The polarisation angle in the COSMO convention, with the effect of any half-wave plate.
    flags
        A non-zero value drops the sample, as does a masked or undefined signal.
    weight
        The inverse white-noise variance of a sample.
    """

    _table_name = "TIMESTREAM"
    time, theta, phi = ArrayAttribute("TIME"), ArrayAttribute("THETA"), ArrayAttribute("PHI")
    signal, psi, flags = ArrayAttribute("SIGNAL"), ArrayAttribute("PSI"), ArrayAttribute("FLAGS")

    def __init__(
        self,
        time: ArrayLike,
        theta: ArrayLike,
        phi: ArrayLike,
        signal: ArrayLike,
        *,
        psi: ArrayLike | None = None,
        flags: ArrayLike | None = None,
        weight: float = 1.0,
        polarisation_efficiency: float = 1.0,
        coord: str | None = None,
    ) -> None:
        columns = {"TIME": time, "THETA": theta, "PHI": phi, "SIGNAL": signal}
        header = {"WEIGHT": float(weight), "POLEFF": float(polarisation_efficiency)}
        super().__init__({**columns, "PSI": psi, "FLAGS": flags}, {**header, "COORDSYS": coord})

    def write(self, path: Path, overwrite: bool = False) -> None:
        """Raises TypeError: a timestream is only an input."""
        raise TypeError("a Timestream has no file format; save its arrays with NumPy")


class SkyMap(Dataset):
    """A HEALPix map. Results are in RING order, with healpy's UNSEEN where unobserved.

    `signal` is one map, or I, Q and U in the COSMO convention, as healpy orders them.
    """

    _kind, _table_name = "SkyMap", "SKYMAP"
    signal, weight, correction = (
        ArrayAttribute("SIGNAL"),
        ArrayAttribute("WEIGHT"),
        ArrayAttribute("CORRECTION"),
    )
    q, u = ArrayAttribute("Q"), ArrayAttribute("U")
    hits, rcond = ArrayAttribute("HITS"), ArrayAttribute("RCOND")
    losses = ArrayAttribute("LOSS")
    splits: dict[str, "SkyMap"]
    """The maps of a split by name, such as SPLIT1 and DIFF1_2."""

    def __init__(self, signal: ArrayLike, *, nest: bool = False, coord: str | None = None) -> None:
        stokes: Any = signal
        is_polarised = np.ndim(stokes) == 2 and len(stokes) == 3
        columns = dict(zip("IQU", stokes, strict=True)) if is_polarised else {"SIGNAL": signal}
        super().__init__(columns, _make_healpix_header(nest, coord))
        self.splits = {}

    @property
    def iqu(self) -> Array:
        """A copy of I, Q and U, of shape (3, pixels)."""
        return np.array([self.signal, self.q, self.u])

    @property
    def covariance(self) -> Array:
        """A copy of the pixel covariance's II, IQ, IU, QQ, QU and UU, of shape (6, pixels)."""
        if "COV_II" not in self._columns:
            raise AttributeError(f"this SkyMap has no covariance: {self!r}")
        return np.array([self[f"COV_{pair}"] for pair in ("II", "IQ", "IU", "QQ", "QU", "UU")])

    @classmethod
    def _from_result(
        cls, columns: Mapping[str, Any], keywords: dict[str, Value], splits: Any = ()
    ) -> Self:
        result = super()._from_result(columns, keywords)
        result.splits = {name: cls._from_result(*splits[name]) for name in splits}
        return result

    def _list_contents(self) -> list[dict[str, Value] | Column]:
        contents = super()._list_contents()
        losses: list[dict[str, Value] | Column] = (
            [{}, contents.pop()] if "LOSS" in self._columns else []
        )
        splits = [item for split in self.splits.values() for item in split._list_contents()[1:]]
        return contents + splits + losses

    def __getitem__(self, name: str) -> Array:
        """A column, or the signal of a split's map. The signal of a polarised map is I."""
        if name.upper() == "SIGNAL" and "I" in self._columns:
            name = "I"
        split = self.splits.get(name.upper())
        return super().__getitem__(name) if split is None else split.signal


class Spectrum(Dataset):
    """The result of `spectrum`: the power of the masked map, from multipole 0."""

    _kind = "Spectrum"
    c_ell = ArrayAttribute("C_ELL")
    ee, bb, te = ArrayAttribute("EE"), ArrayAttribute("BB"), ArrayAttribute("TE")

    @property
    def ell(self) -> Array:
        """The multipoles of `c_ell`."""
        return np.arange(len(self.c_ell))

    @property
    def sky_fraction(self) -> float:
        """The mean of the mask's square, by which `c_ell` may be divided."""
        return float(self._keywords["SKYFRAC"])


@dataclass(frozen=True)
class Model:
    """A trained model's file, which is accepted wherever a path is."""

    path: str
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return os.fspath(self.path)
