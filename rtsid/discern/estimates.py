"""The coordinates in which parameters are estimated, and how an estimate is reported."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rtsid.arrays import Floats
from rtsid.estimate import NORMAL_95, ParameterEstimate
from rtsid.plants.plant import Plant, bounds

Estimates = dict[str, ParameterEstimate]

# The data can tell a parameter whose deviation is at most this share of the prior's, and of the value on a log scale.
_TOLD = 0.25
_MOST_UNSEEN = 0.005  # and that has no more of its prior's variance in directions that are not identifiable
_CLOSE = 0.02  # of a value: an interval that reaches no further is good, whatever made it so


class Coordinates:
    """Each parameter or its logarithm. `prior` is the deviation of one that may be anywhere in its range."""

    def __init__(self, plant: Plant, logarithmic: Sequence[bool]) -> None:
        self.logarithmic, self._ranges = list(logarithmic), plant.parameters
        self.low, self.high = self.of(bounds(plant.parameters))
        self.prior = (self.high - self.low) / np.sqrt(12)
        told = _TOLD * np.where(self.logarithmic, np.minimum(self.prior, 1), self.prior)
        self._columns = np.column_stack([self.low, self.high, self.prior, told]).tolist()

    def of(self, values: ArrayLike) -> Floats:
        """The coordinates of these values."""
        return np.log(values, out=np.array(values, float), where=self.logarithmic)

    def report(self, centre: Floats, deviations: Floats, unseen: Floats | None = None) -> Estimates:
        """The estimates by name, from the coordinates' means and deviations.

        `unseen` is the share of each prior's variance that lies in directions that the data cannot see. A tick calls
        this, so it works on plain floats: a cold call of NumPy costs as much as one whole estimate.
        """
        shares = [0.0] * len(centre) if unseen is None else unseen.tolist()
        found = map(self._estimate, self._ranges, range(len(centre)), centre.tolist(), deviations.tolist(), shares)
        return dict(zip(self._ranges, found, strict=True))

    def _estimate(self, name: str, i: int, centre: float, deviation: float, unseen: float) -> ParameterEstimate:
        (lowest, highest, prior, told), (least, most) = self._columns[i], self._ranges[name]
        deviation, points = min(deviation, prior), []
        for sigmas in (0, -NORMAL_95, NORMAL_95):
            inside = min(max(centre + sigmas * deviation, lowest), highest)
            points.append(float(min(max(math.exp(inside) if self.logarithmic[i] else inside, least), most)))
        value, low, high = points
        cannot_tell = (deviation > told or unseen > _MOST_UNSEEN) and not (high - low) / 2 <= _CLOSE * abs(value)
        return ParameterEstimate(
            value=value,
            deviation=deviation * value if self.logarithmic[i] else deviation,
            interval=(low, high),
            cannot_tell=cannot_tell,
            at_limit=min(centre - lowest, highest - centre) <= deviation * (not cannot_tell),
        )
