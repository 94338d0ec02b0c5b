"""The commands' parameters, and the conversion of Python's arguments to their types."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._dataset import Column, Dataset, Table, Value, make_column
from .data import Calibration, Kappa, Rings, Shear, SkyMap, Timestream


class Parameter(NamedTuple):
    name: str
    type_name: str
    value_name: str
    is_repeated: bool
    is_required: bool
    default: Value | None
    description: str
    condition: str


@functools.cache
def get_parameters(command: str) -> dict[str, Parameter]:
    return {fields[0]: Parameter(*fields) for fields in _core.list_parameters(command)}


def _make_catalogue_column(source: Any, name: Any) -> Column:
    """A text column keeps its index, so that the library rejects it if it is selected."""
    values = source[name]
    try:
        column = make_column(str(name), values)
    except (TypeError, ValueError):
        return Column(None)
    attributes = getattr(values, "attrs", {})  # of an h5py dataset
    unit = attributes.get("unit", attributes.get("units"))
    if hasattr(source, "formats"):  # astropy's FITS_rec
        unit = source.columns[name].unit
    unit = unit.decode() if isinstance(unit, bytes) else unit
    return column._replace(unit=str(unit)) if unit else column


def _make_catalogue(source: Any) -> Table:
    """Takes an astropy Table, a structured array, a DataFrame or a dict of columns."""
    names = source.dtype.names if hasattr(source, "dtype") else source.keys()
    if names is None:
        raise TypeError("expected g1, g2 and sigma, a table of galaxies, a Shear or a path")
    return Table({str(name): _make_catalogue_column(source, name) for name in names})


def _make_spectrum(values: Any) -> Table:
    ell, power = values
    return Table({"ell": make_column("ell", ell), "C_ell": make_column("C_ell", power)})


def _make_ring_list(values: Any) -> Table:
    return Table({"RING": make_column("RING", values)})


# For each type of input: the classes that it accepts, and the wrapper of bare arrays.
INPUT_TYPES: dict[str, tuple[Any, Callable[[Any], Dataset] | None]] = {
    "Shear | Table": (Shear | Table, _make_catalogue),
    "Table": (Table, _make_catalogue),
    "Image": (Kappa, Kappa),
    "Kappa": (Kappa, Kappa),
    "SkyMap": (SkyMap, SkyMap),
    "Shear": (Shear, None),
    "Calibration": (Calibration, None),
    "Rings": (Rings, None),
    "Rings | Timestream": (Rings | Timestream, None),
}
_TABLE_WRAPPERS = {"spectrum": _make_spectrum, "bad_rings": _make_ring_list}


def _is_input(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | Dataset)


def _convert_inputs(parameter: Parameter, value: Any) -> list[Any]:
    accepted, wrap = INPUT_TYPES[parameter.type_name]
    wrap = _TABLE_WRAPPERS.get(parameter.name, wrap)
    if isinstance(value, list | tuple) and all(map(_is_input, value)):
        values = list(value)
    else:
        values = [value if _is_input(value) or wrap is None else wrap(value)]
    if len(values) > 1 and not parameter.is_repeated:
        raise _core.InputError(f"`{parameter.name}` takes one input, not {len(values)}")
    if not values and parameter.name == "maps":
        raise _core.InputError("the list of maps is empty; pass None for built-in mocks")
    for item in values:
        if not isinstance(item, str | os.PathLike | accepted):
            expected = f"a path or {parameter.type_name}"
            raise _core.InputError(
                f"`{parameter.name}` takes {expected}, not {type(item).__name__}"
            )
    return [item if isinstance(item, Dataset) else os.fsencode(item) for item in values]


def convert_argument(parameter: Parameter, value: Any) -> list[Any]:
    """The values that `_core.run_command` takes for a parameter. Text and paths become bytes."""
    if parameter.type_name in INPUT_TYPES:
        return _convert_inputs(parameter, value)
    if isinstance(value, str | os.PathLike):
        return [os.fsencode(value)]
    if isinstance(value, Mapping):
        return [{str(role).lower(): str(name) for role, name in value.items()}]
    if parameter.type_name.startswith("Sequence"):
        items = [
            v.item() if isinstance(v, np.generic) else v
            for v in (value if np.ndim(value) else [value])
        ]
        if not items:
            return []
        return [list(map(str, items)) if "str" in parameter.type_name else items]
    if parameter.type_name == "str":
        return [str(value).encode()]
    return [value.item() if isinstance(value, np.generic) else value]
