"""The base of the inputs and results that consist of named arrays."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core

Path = str | os.PathLike[str]
Value = bool | int | float | str
Array = NDArray[Any]


class Column(NamedTuple):
    values: Array | None  # None for a catalogue's column that holds no numbers
    unit: str = ""
    undefined: Array | None = None


def make_column(name: str, values: ArrayLike) -> Column:
    """Borrows the array without a copy, with the mask and unit of NumPy's or astropy's classes."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.array(values)
    array = np.atleast_1d(np.asarray(getattr(values, "unmasked", values)))
    if array.dtype.kind not in "biufO":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if array.dtype.kind == "O" or array.itemsize > 8:
        array = array.astype(float)
    mask = getattr(values, "mask", None)
    is_masked = isinstance(mask, np.ndarray | np.bool_) and mask.any()
    undefined = np.broadcast_to(np.asarray(mask), array.shape) if is_masked else None
    return Column(array, str(getattr(values, "unit", None) or ""), undefined)


class Dataset:
    """Named arrays and their header. `data["NAME"]` returns one of the arrays."""

    _kind: ClassVar[str]  # selects the file's writer
    _table_name: ClassVar[str | None] = None  # the extension that holds all arrays as columns

    summary: dict[str, Any]
    """What the command's --json would print."""

    def __init__(self, arrays: Mapping[str, ArrayLike | None], header: Mapping[str, Any]) -> None:
        self._columns = {n: make_column(n, v) for n, v in arrays.items() if v is not None}
        plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in header.items()}
        self._keywords = {name: value for name, value in plain.items() if isinstance(value, Value)}
        self._provenance: dict[str, Value] = {}
        self.summary = {}

    @classmethod
    def _from_result(cls, columns: Mapping[str, Any], keywords: dict[str, Value]) -> Self:
        result = cls.__new__(cls)
        Dataset.__init__(result, {}, keywords)
        result._columns = {name: Column(*fields) for name, fields in columns.items()}
        return result

    def _list_contents(self) -> list[dict[str, Value] | Column]:
        """Headers and arrays, in the order in which a checkpoint's CRC covers them."""
        if self._table_name:
            return [self._provenance, self._keywords, *self._columns.values()]
        pairs = [(self._keywords, column) for column in self._columns.values()]
        return [self._provenance, *(item for pair in pairs for item in pair)]

    @property
    def _pixel_arcmin(self) -> float:
        return float(self._keywords.get("PIXSCALE", 0))

    def __getitem__(self, name: str) -> Array:
        """An image or a column, or the first column of the table with this name."""
        key = next(iter(self._columns)) if name.upper() == self._table_name else name.upper()
        values = self._columns.get(key, Column(None)).values
        if values is None:
            raise KeyError(f"this {type(self).__name__} has no {name}: {self!r}")
        return values

    def __repr__(self) -> str:
        shapes = (f"{name} {np.shape(column.values)}" for name, column in self._columns.items())  # type: ignore[arg-type]
        return f"<{type(self).__name__}: {', '.join(shapes)}>"

    @property
    def header(self) -> dict[str, Value]:
        """The FITS keywords, which `astropy.wcs.WCS` accepts."""
        return self._provenance | self._keywords

    def write(self, path: Path, overwrite: bool = False) -> None:
        """Writes the file that the commands read and write."""
        _core.write_output(os.fsencode(path), self._kind, self, overwrite)


class ArrayAttribute:
    """A descriptor that returns one array of a Dataset."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, data: Dataset, owner: type | None = None) -> Array:
        try:
            return self if data is None else data[self.name]
        except KeyError as error:
            raise AttributeError(*error.args) from None


class Table(Dataset):
    """Named columns: a catalogue, a spectrum or a list of rings."""

    _table_name = "TABLE"

    def __init__(self, columns: Mapping[str, Column]) -> None:
        super().__init__({}, {})
        self._columns = dict(columns)
