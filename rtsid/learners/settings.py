"""A learner's constructor arguments: checked once, then kept to print and to copy it."""

from __future__ import annotations

import math
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtsid.errors import InputError

MOST_OUTPUTS = 1024


class Configured:
    """Gives a compiled learner its repr, and lets it be copied and pickled."""

    _settings: dict[str, Any]

    def _keep(self, **settings: Any) -> dict[str, Any]:
        self._settings = settings
        return settings

    def _name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self._name()}({', '.join(f'{name}={value!r}' for name, value in self._settings.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._settings), (), self.__getstate__()


def whole(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def sizes(n_inputs: object, n_outputs: object, most_inputs: int) -> dict[str, int]:
    return {
        "n_inputs": whole("n_inputs", n_inputs, 1, most_inputs),
        "n_outputs": whole("n_outputs", n_outputs, 1, MOST_OUTPUTS),
    }


def positive(name: str, value: object, *, most: float = math.inf, or_zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (math.isfinite(number) and number <= most and (number > 0 or (or_zero and number == 0))):
        limits = ("0 or more" if or_zero else "above 0") + (f" and at most {most:g}" if most < math.inf else "")
        raise InputError(f"{name} must be a number {limits}, not {value!r}")
    return number


def box(bounds: ArrayLike | None, n_inputs: int) -> list[tuple[float, float]]:
    """The range of each input; -1 to 1 if not given."""
    try:
        pairs: NDArray[np.float64] = np.array([(-1, 1)] * n_inputs if bounds is None else bounds, dtype=float)
    except (TypeError, ValueError):
        pairs = np.empty(0)
    if pairs.shape != (n_inputs, 2) or not np.isfinite(pairs).all() or (pairs[:, 0] >= pairs[:, 1]).any():
        raise InputError(f"bounds must be {n_inputs} finite (low, high) pairs with low < high, not {bounds!r:.80}")
    return [(low, high) for low, high in pairs.tolist()]
