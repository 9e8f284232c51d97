"""A pandas DataFrame as a log."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rtsid.logs.formats.arrays import Array, tables_of
from rtsid.logs.names import unnamed
from rtsid.logs.table import ReaderOptions, Table

if TYPE_CHECKING:
    from pandas import DataFrame, Index, Series

SOURCE = "the DataFrame"


def read(frame: DataFrame, reading: ReaderOptions) -> list[Table]:
    return tables_of(_arrays(frame, reading), SOURCE, reading)


def _arrays(frame: DataFrame, reading: ReaderOptions) -> Iterator[tuple[str, Array]]:
    """Each level of the index that tells something, and then each column."""
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if name is not None or index.dtype.kind in "mMf":  # an unnamed index of whole numbers only counts rows
            yield ("index" if index.dtype.kind == "f" else "time") if name is None else str(name), _array(index)
    for place, (name, column) in enumerate(frame.items()):
        if len(reading.columns) == frame.shape[1]:
            name = reading.columns[place]
        elif name == place:
            name = unnamed(place)
        yield ".".join(map(str, name)) if isinstance(name, tuple) else str(name), _array(column)


def _array(column: Series | Index) -> Array:
    if column.dtype.kind == "M":
        return np.asarray(column.to_numpy("datetime64[ns]"))
    return np.asarray(column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "biuf" else column)
