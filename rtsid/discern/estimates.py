"""The coordinates in which parameters are estimated, and how an estimate is reported."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rtsid.estimate import ParameterEstimate
from rtsid.plants.plant import Array, Plant, bounds

Estimates = dict[str, ParameterEstimate]

# The data can tell a parameter whose deviation is at most this share of the prior's, and of the value on a log scale.
_TOLD = 0.25
_BLIND = 0.005
_CLOSE = 0.02  # of a value: an interval that reaches no further is good, whatever made it so


class Coordinates:
    """Each parameter or its logarithm. `prior` is the deviation of one that may be anywhere in its range."""

    def __init__(self, plant: Plant, logarithmic: Sequence[bool]) -> None:
        self.logarithmic, self._ranges = list(logarithmic), plant.parameters
        self._limits = bounds(plant.parameters)
        self.low, self.high = self.of(self._limits)
        self.prior = (self.high - self.low) / np.sqrt(12)
        self._told = _TOLD * np.where(self.logarithmic, np.minimum(self.prior, 1), self.prior)

    def of(self, values: ArrayLike) -> Array:
        return np.log(values, out=np.array(values, float), where=self.logarithmic)

    def values(self, coordinates: Array) -> Array:
        inside = np.clip(coordinates, self.low, self.high)
        return np.clip(np.exp(inside, out=inside, where=self.logarithmic), *self._limits)

    def report(self, centre: Array, deviations: Array, blind: Array | float = 0) -> Estimates:
        """`blind` is the share of each prior's variance that lies along ways that the data cannot see."""
        deviations = np.minimum(deviations, self.prior)
        value, low, high = self.values(centre + np.outer([0, -1.96, 1.96], deviations))
        close = (high - low) / 2 <= _CLOSE * np.abs(value)
        cannot_tell = ((deviations > self._told) | (blind > _BLIND)) & ~close
        room = np.minimum(centre - self.low, self.high - centre)
        columns = {
            "value": value.tolist(),
            "deviation": (deviations * np.where(self.logarithmic, value, 1)).tolist(),
            "interval": list(zip(low.tolist(), high.tolist(), strict=True)),
            "cannot_tell": cannot_tell.tolist(),
            "at_limit": (room <= deviations * ~cannot_tell).tolist(),
        }
        rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
        return dict(zip(self._ranges, map(ParameterEstimate, rows), strict=True))
