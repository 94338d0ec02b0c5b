"""Map-making and weak-lensing mass mapping, on NumPy arrays.

Each function runs one of Skytape's commands. Its keywords are that command's options, and
wherever the command reads a file, the function takes a path or arrays.
"""

from ._core import InputError
from ._core import version as __version__
from .data import Calibration, Kappa, MassMap, Model, Rings, Shear, SkyMap, Spectrum, Timestream
from .files import info, plot
from .lensing import (
    bin_catalogue,
    bounds,
    calibrate,
    massmap,
    simulate_kappa,
    simulate_shear,
    train,
)
from .mapmaking import simulate_detectors, simulate_rings, skymap, spectrum, train_decoder

__all__ = [
    "Calibration",
    "InputError",
    "Kappa",
    "MassMap",
    "Model",
    "Rings",
    "Shear",
    "SkyMap",
    "Spectrum",
    "Timestream",
    "__version__",
    "bin_catalogue",
    "bounds",
    "calibrate",
    "info",
    "massmap",
    "plot",
    "simulate_detectors",
    "simulate_kappa",
    "simulate_rings",
    "simulate_shear",
    "skymap",
    "spectrum",
    "train",
    "train_decoder",
]
