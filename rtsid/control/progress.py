"""Judges by its errors alone whether a loop can ever reach its set-point. Times are in steps of the model."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from rtsid.control.drive import Drive
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.rest import RestDetector
from rtsid.errors import RigError

_AT_LIMIT = 0.01  # of a span
_FIRST_LOOK = 3  # settling times at a limit. Each further look waits as long again as all before it
# An output has all but stopped if its progress since the last look is under both of these.
_SLOWED = 0.5  # of its progress until then
_HOPELESS = 0.1  # of the way that is left

_OFF = 0.05  # of a span: the kicks that noise gives a command at its safe value
_STALLED = 0.9  # an excess that keeps this share through a settling time is not about to go away


def out_of_reach(output: LevelSlopeFilter, drive: Drive, limit: float, target: float) -> RigError:
    """A sensor that has slipped looks just like a weak drive, so this must not advise more power."""
    return RigError(
        f'"{output.signal.name}" stays at {output.level:.4g} with "{drive.name}" at its limit of {limit:g}, so it '
        f"cannot reach {target:g}. Check that the sensor is in place and reads true, and that nothing holds the rig "
        "back. If all is well, choose a nearer set-point."
    )


class SaturationMonitor:
    """Stops the run once a command has been at its limit for long, and its output has all but stopped short."""

    def __init__(self, drive: Drive, output: LevelSlopeFilter) -> None:
        self._drive, self._output = drive, output
        self._saturated_steps, self._next_look = 0, 0
        self._levels = [0.0]  # of the output, as the command saturated and at each look since

    def update(self, command: float, target: float, tolerance: float, settling: int) -> None:
        drive, level = self._drive, self._output.level
        limit = drive.high if command > drive.safe else drive.low
        if limit == drive.safe or abs(command - limit) > _AT_LIMIT * (drive.high - drive.low):
            self._saturated_steps = 0
            return
        if not self._saturated_steps:
            self._next_look, self._levels = _FIRST_LOOK * settling, [level]
        self._saturated_steps += 1
        if self._saturated_steps < self._next_look:
            return
        self._next_look *= 2
        self._levels.append(level)
        if len(self._levels) > 2:
            left, side = abs(target - level), 1 if target > level else -1
            early, late = side * (self._levels[-2] - self._levels[0]), abs(level - self._levels[-2])
            if left > tolerance and late < min(_HOPELESS * left, max(_SLOWED * early, tolerance)):
                raise out_of_reach(self._output, drive, limit, target)


class StallMonitor:
    """Finds an output that stays beyond its set-point with its one-way inputs off, as in a warm room, and rests it."""

    def __init__(self, rest: RestDetector, output: LevelSlopeFilter, drives: Mapping[int, Drive]) -> None:
        """`drives` are those that serve the output, by their positions among the commands."""
        self._rest, self._output, self._drives = rest, output, drives
        self._steps, self._last_excess, self._target = 0, math.inf, math.nan

    def update(self, commands: Sequence[float], target: float, tolerance: float, settling: int) -> None:
        rest, target_moved, self._target = self._rest, target != self._target, target
        excess = -rest.shortfall(target, self._output.level)
        if not rest.direction or rest.resting or excess < tolerance or target_moved or not self._is_off(commands):
            self._steps, self._last_excess = 0, math.inf
            return
        if self._steps % settling == 0:
            if excess > _STALLED * self._last_excess:
                rest.settle()
            self._last_excess = excess
        self._steps += 1

    def _is_off(self, commands: Sequence[float]) -> bool:
        return all(abs(commands[j] - drive.safe) < _OFF * (drive.high - drive.low) for j, drive in self._drives.items())
