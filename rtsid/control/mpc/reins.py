"""The simple law that overrules a plan beyond known ground, where the model is a guess."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.control.drive import Drive, pair
from rtsid.control.law import Matrix

_MEMORY = 0.05  # the weight of a new command in the mean
_EASED = 0.8  # of a one-way input's mean


class Reins:
    """While an output runs on past its set-point, its command must do less than it has lately done on average."""

    def __init__(self, drives: Sequence[Drive], effects: Matrix, tracked: Sequence[int]) -> None:
        self._drives, self._outputs = drives, pair(abs(effects.T).tolist(), tracked)
        self._signs = [math.copysign(1, effects[output, j]) for j, output in enumerate(self._outputs)]
        self.means: list[float] = []

    def note(self, sent: Sequence[float]) -> None:
        means = zip(self.means or sent, sent, strict=True)
        self.means = [mean + _MEMORY * (value - mean) for mean, value in means]

    def bounds(self, j: int, low: float, high: float, runaways: dict[int, float]) -> tuple[float, float]:
        """`runaways` has the direction of each output that runs on."""
        if (direction := runaways.get(self._outputs[j])) is None:
            return low, high
        drive, side = self._drives[j], direction * self._signs[j]
        most = drive.safe + _EASED * (self.means[j] - drive.safe) if drive.way == side else self.means[j]
        most = min(max(most, low), high)
        return (low, most) if side > 0 else (most, high)
