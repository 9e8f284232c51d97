"""Checks of what users pass to an Identifier or a Model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.model.member import MOST_SIGNALS

_LARGEST = 1e60  # a value whose sums of squares are still far from overflow
_SHORTEST_DT = 1e-12


def as_names(names: str | Iterable[str], what: str) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) and name for name in listed):
        raise InputError(f'{what} must be a list of names, such as ["speed"], not {names!r:.60}.')
    if len(listed) > MOST_SIGNALS:
        raise InputError(f"{len(listed)} {what} are too many: a model has at most {MOST_SIGNALS}.")
    return tuple(map(str, listed))


def check_dt(dt: Any) -> float:
    if not isinstance(dt, int | float | np.number) or not _SHORTEST_DT <= float(dt) < math.inf:
        raise InputError(f"dt must be a positive number of seconds, not {dt!r:.60}.")
    return float(dt)


def as_rows(table: Any, names: Sequence[str], what: str, missing: bool = False) -> Floats:
    """A (samples, signals) array. A data frame gives the columns of these names, and one signal may be flat.

    `what` names the argument in a message. NaN passes only with `missing`.
    """
    if hasattr(table, "columns") and not all(isinstance(column, int) for column in table.columns):
        if absent := [name for name in names if name not in table.columns]:
            raise InputError(f'{what} has no column "{absent[0]}".')
        table = table[list(names)] if names else np.empty((len(table), 0))
    rows = _numbers(table, what, missing)
    if rows.ndim < 2 and (len(names) == 1 or rows.size == len(names) > 0):
        rows = rows.reshape(-1, len(names))
    if rows.ndim != 2 or rows.shape[1] != len(names):
        raise InputError(f"{what} must have shape (n, {len(names)}), not {rows.shape}.")
    return rows


def as_samples(Y: Any, U: Any, outputs: Sequence[str], inputs: Sequence[str]) -> tuple[Floats, Floats]:
    """The outputs and the inputs as arrays. One data frame may hold both."""
    y = as_rows(Y, outputs, "Y", missing=True)
    if U is None and inputs and not hasattr(Y, "columns"):
        raise InputError("U is missing. Only a data frame can hold both the outputs and the inputs.")
    return y, as_rows(Y if U is None else U, inputs, "U") if inputs else np.empty((len(y), 0))


def as_point(values: Any, names: Sequence[str], what: str) -> Floats:
    point = _numbers(values, what).ravel()
    if len(point) != len(names):
        raise InputError(f"{what} must have length {len(names)}, not {len(point)}.")
    return point


def _numbers(values: Any, what: str, missing: bool = False) -> Floats:
    """A contiguous array of doubles, or an InputError that names the first unusable value."""
    try:
        array = np.ascontiguousarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{what} must be an array of numbers: {error}") from error
    if (unusable := np.abs(array) > _LARGEST if missing else ~(np.abs(array) <= _LARGEST)).any():
        place = np.argwhere(unusable)[0]
        raise InputError(
            f"{what}{place.tolist()} is {array[tuple(place)]}, but every value must be finite and within ±{_LARGEST:g}."
        )
    return array
