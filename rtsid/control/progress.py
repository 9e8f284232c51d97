"""Judges by its errors alone whether a loop can ever reach its set-point. Times are in steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from rtsid.control.drive import Drive
from rtsid.control.gauge import Gauge
from rtsid.control.rest import Rest
from rtsid.control.swing import out_of_reach

_AT_LIMIT = 0.01  # of a span
_STRAIN = 3  # settling times at a limit before a first look. Each further look waits as long again as all before
_OFF = 0.05  # of a span: the kicks that noise gives a command at its safe value
_STALLED = 0.9  # an excess that keeps this share through a settling time is not about to go away
_SLOWED, _HOPELESS = 0.5, 0.1  # of the progress in the first half of that time, and of the way that is left


class Strain:
    """Of one command, and the output that it serves."""

    def __init__(self, drive: Drive, gauge: Gauge) -> None:
        self._drive, self._gauge = drive, gauge
        self._pinned, self._due, self._levels = 0, 0, [0.0]

    def update(self, command: float, target: float, tolerance: float, settling: int) -> None:
        """Raises RigError once the command has been at its limit for long, and the output has all but stopped short."""
        drive, level = self._drive, self._gauge.level
        limit = drive.high if command > drive.safe else drive.low
        if limit == drive.safe or abs(command - limit) > _AT_LIMIT * (drive.high - drive.low):
            self._pinned = 0
            return
        if not self._pinned:
            self._due, self._levels = _STRAIN * settling, [level]
        self._pinned += 1
        if self._pinned < self._due:
            return
        self._due *= 2
        self._levels.append(level)
        if len(self._levels) > 2:
            left, side = abs(target - level), 1 if target > level else -1
            early, late = side * (self._levels[-2] - self._levels[0]), abs(level - self._levels[-2])
            if left > tolerance and late < min(_HOPELESS * left, max(_SLOWED * early, tolerance)):
                raise out_of_reach(self._gauge, drive, limit, target)


class Stall:
    """Finds an output that stays beyond its set-point with its one-way inputs off, as in a warm room, and rests it."""

    def __init__(self, rest: Rest, gauge: Gauge, drives: Mapping[int, Drive]) -> None:
        """`drives` are those that serve it, by their places."""
        self._rest, self._gauge, self._drives = rest, gauge, drives
        self._age, self._excess, self._target = 0, math.inf, math.nan

    def update(self, commands: Sequence[float], target: float, tolerance: float, settling: int) -> None:
        rest, moved, self._target = self._rest, target != self._target, target
        excess = -rest.shortfall(target, self._gauge.level)
        if not rest.push or rest.resting or excess < tolerance or moved or not self._is_off(commands):
            self._age, self._excess = 0, math.inf
            return
        if self._age % settling == 0:
            if excess > _STALLED * self._excess:
                rest.settle()
            self._excess = excess
        self._age += 1

    def _is_off(self, commands: Sequence[float]) -> bool:
        return all(abs(commands[i] - drive.safe) < _OFF * (drive.high - drive.low) for i, drive in self._drives.items())
