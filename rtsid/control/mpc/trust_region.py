"""A trust region: how far plans may go beyond the range of outputs and commands that the rig has been seen in."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.arrays import Floats
from rtsid.control.drive import Drive

_OUTPUT_ROOM = 0.8  # beyond each end of the range seen, in its widths
_COMMAND_ROOM = 0.5
# Of a command's way beyond the range, that is added in a step: it counts as tried only once its effect has shown.
_COMMAND_GROWTH = 0.1
_ONE_WAY = 0.5  # times all three, for a command that cannot take back what it has done
_CALM_NIS = 4.0  # up to this, the range grows at its full speed
_FAMILIAR_GROWTH = 4.0  # times that speed, on the way to set-points that the model has seen
_KNOWN_WIDTH = 1.04  # times the model's range, since an output that closes in on a set-point never quite gets there
_FITTED_WIDTH = 1.2  # times the model's range: within this, the rig has been nowhere new


class TrustRegion:
    """Signals are numbered as in `Design.known_range`: the outputs, and then the commands.

    The range seen starts as the model's. It grows to where the rig has been, the faster the better that was predicted.
    """

    def __init__(self, known_range: Floats, drives: Sequence[Drive]) -> None:
        self._outputs = outputs = known_range.shape[1] - len(drives)
        self._low, self._high = known_range.tolist()
        self._known, self._known_widths = known_range.T.tolist(), (known_range[1] - known_range[0]).tolist()
        factors = [_ONE_WAY if drive.direction else 1.0 for drive in drives]
        self._rooms = [_OUTPUT_ROOM * min(factors)] * outputs + [_COMMAND_ROOM * each for each in factors]
        self._growths = [1.0] * outputs + [_COMMAND_GROWTH * each for each in factors]
        self._age, self._stair_steps = 0, round(1 / _COMMAND_GROWTH / min(factors))
        self.command_bounds: list[tuple[float, float]] = []
        """These widen in stairs, since a step teaches a model and the guard more than a creep does."""

    def inherit(self, earlier: TrustRegion) -> None:
        """Keeps the commands' range. A new fit has seen every command, even those whose effect is yet to come."""
        commands = slice(self._outputs, None)
        self._low[commands], self._high[commands] = earlier._low[commands], earlier._high[commands]
        self.command_bounds, self._age = earlier.command_bounds, earlier._age

    def update(self, values: Sequence[float], mean_nis: float, familiar: bool) -> None:
        """Takes each step's outputs and commands, and the filter's mean normalised innovation squared.

        On the way to `familiar` set-points, large innovations are a load, which needs commands that are larger still.
        """
        speed = _FAMILIAR_GROWTH if familiar else 1 / max(1, mean_nis / _CALM_NIS)
        for i, value in enumerate(values):
            if value > self._high[i]:
                self._high[i] += min(speed * self._growths[i], 1) * (value - self._high[i])
            elif value < self._low[i]:
                self._low[i] += min(speed * self._growths[i], 1) * (value - self._low[i])
        if familiar or self._age % self._stair_steps == 0:
            self.command_bounds = [self.bounds(i) for i in range(self._outputs, len(values))]
        self._age += 1

    def bounds(self, i: int) -> tuple[float, float]:
        """The range seen, with its room. An output's grows as a square root, or it would run ahead exponentially."""
        width = self.width(i)
        room = self._rooms[i] * (math.sqrt(self._known_widths[i] * width) if i < self._outputs else width)
        return self._low[i] - room, self._high[i] + room

    def width(self, i: int) -> float:
        """Of the range seen."""
        return self._high[i] - self._low[i]

    def is_known(self, i: int, value: float) -> bool:
        """Whether this value lies in the range that the model was fitted to."""
        low, high = self._known[i]
        return abs(2 * value - low - high) <= _KNOWN_WIDTH * (high - low)

    @property
    def is_fitted(self) -> bool:
        """Whether the outputs have stayed about where the model has seen them."""
        return all(self.width(i) < _FITTED_WIDTH * self._known_widths[i] for i in range(self._outputs))
