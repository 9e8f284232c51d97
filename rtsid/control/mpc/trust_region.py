"""A trust region: how far beyond the ground that a model knows its plans may go."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rtsid.control.drive import Drive
from rtsid.control.law import Matrix

_OUTPUT_ROOM = 0.8  # of the ground's width
# The same for a command, and the share of it that is won in a step: a command counts as tried only once its effect has
# had time to show. One that drives one way cannot take back what it has done, and gets half of all three.
_COMMAND_ROOM, _COMMAND_PACE = 0.5, 0.1
_CALM = 4.0  # the surprise up to which ground is won at full speed
_FAMILIAR = 4.0  # times that speed
_KNOWN = 1.04  # an output that closes in on a set-point never quite gets there
_FITTED = 1.2  # times the width that the model was fitted to: within this, no ground is new


class Frontier:
    """For each output and then each command. Ground is won where the rig has been, the faster the less it surprised."""

    def __init__(self, ground: Matrix, drives: Sequence[Drive]) -> None:
        self._outputs = outputs = ground.shape[1] - len(drives)
        self._low, self._high = ground.tolist()
        self._fitted = (ground[1] - ground[0]).tolist()
        self._known = ground.T.tolist()
        boldness = [0.5 if drive.way else 1.0 for drive in drives]
        self._rooms = [_OUTPUT_ROOM * min(boldness)] * outputs + [_COMMAND_ROOM * each for each in boldness]
        self._age, self._stair = 0, round(1 / _COMMAND_PACE / min(boldness))
        self.commands: list[tuple[float, float]] = []
        """Their bounds. These widen in stairs, since a step teaches a model and the guard more than a creep does."""
        self._paces = [1.0] * outputs + [_COMMAND_PACE * each for each in boldness]

    def inherit(self, earlier: Frontier) -> None:
        """A new fit has seen every command, even those whose effect is yet to come. So it wins no ground for them."""
        commands = slice(self._outputs, None)
        self._low[commands], self._high[commands] = earlier._low[commands], earlier._high[commands]
        self.commands, self._age = earlier.commands, earlier._age

    def advance(self, values: Sequence[float], surprise: float, familiar: bool) -> None:
        """On the way to `familiar` set-points, a surprise is a load, which needs commands that are larger still."""
        calm = _FAMILIAR if familiar else 1 / max(1, surprise / _CALM)
        for i, value in enumerate(values):
            if value > self._high[i]:
                self._high[i] += min(calm * self._paces[i], 1) * (value - self._high[i])
            elif value < self._low[i]:
                self._low[i] += min(calm * self._paces[i], 1) * (value - self._low[i])
        if familiar or self._age % self._stair == 0:
            self.commands = [self.bounds(i) for i in range(self._outputs, len(values))]
        self._age += 1

    def bounds(self, i: int) -> tuple[float, float]:
        """An output's room grows more slowly than its ground, or it would run ahead exponentially."""
        width = self.width(i)
        room = self._rooms[i] * (math.sqrt(self._fitted[i] * width) if i < self._outputs else width)
        return self._low[i] - room, self._high[i] + room

    def width(self, i: int) -> float:
        return self._high[i] - self._low[i]

    def knows(self, i: int, value: float) -> bool:
        low, high = self._known[i]
        return abs(2 * value - low - high) <= _KNOWN * (high - low)

    @property
    def is_fitted(self) -> bool:
        """Whether the outputs have stayed about where the model has seen them."""
        return all(self.width(i) < _FITTED * self._fitted[i] for i in range(self._outputs))
