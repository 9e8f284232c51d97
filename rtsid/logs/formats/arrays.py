"""From named arrays to tables: those of one length are the columns of one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs.columns.long_form import find_key
from rtsid.logs.formats.limits import check_signals, check_values
from rtsid.logs.names import distinct, listed, split_unit, unnamed
from rtsid.logs.table import OmissionNote, ReaderOptions, Table
from rtsid.logs.text.cells import TIME_OF_DAY, read_cell
from rtsid.logs.text.rows import PROBED_LINES

Array = NDArray[Any]


def tables_of(arrays: Iterable[tuple[str, Array]], source: str, reading: ReaderOptions) -> list[Table]:
    """A matrix has its samples along its longer side. Its columns are numbered, or named by `reading.columns`."""
    by_length: dict[int, list[tuple[str, Array]]] = defaultdict(list)
    others, values, signals = [], 0, 0
    for name, array in arrays:
        check_values(values := values + array.size)
        for column_name, column in _columns(name, np.squeeze(array), reading.columns):
            check_signals(signals := signals + 1)
            if column.ndim == 1 and column.dtype.kind in "biufmMOUST" and len(column):
                by_length[len(column)].append((column_name, column))
            else:
                others.append(column_name)
    tables = [_table(columns, source, reading.decimal) for columns in by_length.values()]
    others += [name for _, texts in tables for name in texts]
    notes: list[str] = [OmissionNote(f"Skipped {listed(others)}: not a series of numbers.", others)] if others else []
    if not any(table.columns for table, _ in tables):
        raise InputError(" ".join(["it has no series of numbers.", *notes]))
    return [replace(table, notes=notes) for table, _ in tables if table.columns]


def _columns(name: str, array: Array, given: Sequence[str]) -> Iterator[tuple[str, Array]]:
    """The named columns of a vector, a matrix or a structured array."""
    if array.dtype.kind == "f":  # once for a whole matrix, whose columns are slow to pass over
        array = finite(array)
    if array.dtype.names:
        names = [f"{name}.{field}" if name else field for field in array.dtype.names]
        if array.ndim == 1 and all(array.dtype[field] == np.float64 for field in array.dtype.names):
            yield from zip(names, finite(structured_to_unstructured(array)).T, strict=True)
        else:
            for column, field in zip(names, array.dtype.names, strict=True):
                yield from _columns(column, array[field], ())
    elif array.ndim == 2 and array.size:
        columns = array.T if array.shape[0] >= array.shape[1] else array
        check_signals(len(columns))
        numbered = (f"{name}{place + 1}" if name else unnamed(place) for place in range(len(columns)))
        yield from zip(given if len(given) == len(columns) else numbered, columns, strict=True)
    else:
        yield name or (given[0] if len(given) == 1 else unnamed(0)), array


def _table(arrays: Sequence[tuple[str, Array]], source: str, decimal: str | None) -> tuple[Table, list[str]]:
    """A table of arrays of one length, and the names of those that hold text."""
    columns, units, dates, texts = {}, {}, {}, {}
    for name, (_, array) in zip(distinct(name for name, _ in arrays), arrays, strict=True):
        values, unit = _numbers(array, decimal)
        if values is None:
            texts[name] = array
        elif unit == TIME_OF_DAY:
            dates[name] = values
        elif not (math.isnan(values[0]) and np.isnan(values).all()):
            columns[name], units[name] = values, unit or split_unit(name)[1]
    labels = {}
    if key := find_key({name: list(map(str, array[:PROBED_LINES])) for name, array in texts.items()}, list(columns)):
        codes: dict[str, int] = {}
        columns[key] = np.array([codes.setdefault(str(text), len(codes)) for text in texts.pop(key)], float)
        check_signals(len(codes))
        units[key], labels[key] = "", list(codes)
    name = max(dates, key=lambda name: len(np.unique(dates[name][:PROBED_LINES])), default="")
    gaps = np.zeros(len(arrays[0][1]), bool)
    return Table(source, columns, units, gaps, dates.get(name), name, labels=labels), list(texts)


def _numbers(array: Array, decimal: str | None) -> tuple[Floats | None, str]:
    """The array's values, or None for text, and their unit if their type tells it."""
    if array.dtype.kind == "M":
        return (array - np.datetime64(0, "s")) / np.timedelta64(1, "s"), TIME_OF_DAY
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s"), "s"
    if array.dtype.kind in "biuf":
        return np.asarray(array, float), ""
    # A column with one stray word comes as text, and so do dates that nobody parsed.
    probe = [read_cell(text) for text in map(_text, array[:PROBED_LINES])]
    numbers = [cell for cell in probe if cell and not math.isnan(cell.value)]
    if not numbers or len(numbers) < probe.count(None):
        return None, ""
    unit = numbers[0].unit
    cells = (read_cell(text, decimal or "") for text in map(_text, array))
    return finite(np.array([cell.value if cell and cell.unit == unit else math.nan for cell in cells])), unit


def _text(item: object) -> str:
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


def finite(array: Array) -> Floats:
    """As doubles, with an infinite value as a missing one."""
    with np.errstate(all="ignore"):
        values = np.asarray(array, float)
        flat = values.ravel("K")
        if math.isfinite(flat @ flat):  # the quickest pass over all of them
            return values
    return np.where(np.isinf(values), math.nan, values)
