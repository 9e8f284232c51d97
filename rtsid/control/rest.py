"""Tells when the safe values hold an output at its set-point, or as near to it as any command could."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.setpoints import RampDetector

_LONGEST_SPIKE = 5  # samples: a few wild readings must not start a motor that was told to stop


class RestDetector:
    """Decides when one tracked output "rests", with its inputs left at their safe values. Times are in samples."""

    def __init__(self, output: LevelSlopeFilter) -> None:
        self._output = output
        self.direction = 0.0
        """The one direction in which its inputs can move it, or 0 if they move it both ways or are not yet known."""
        self.resting = False
        self._level: float | None = None
        self._samples_near = self._samples_away = 0
        self._least_shortfall, self._ramp = math.inf, RampDetector()

    @property
    def level(self) -> float:
        """Where the safe values leave the output."""
        return self._output.rest if self._level is None else self._level

    def settle(self) -> None:
        """Notes that the output has come to a stand where it now is, with its inputs at their safe values."""
        self._level = self._output.level

    def start(self, directions: Iterable[float]) -> None:
        """Takes the direction in which each of its inputs moves it. A heater and a fan together move it both ways."""
        distinct = set(directions)
        self.direction = distinct.pop() if len(distinct) == 1 else 0.0
        self.resting, self._level = False, None

    def shortfall(self, target: float, level: float) -> float:
        """How far a command could bring the output from `level` towards the target; negative if it is beyond."""
        return self.direction * (target - level) if self.direction else abs(target - level)

    def update(self, target: float, tolerance: float, calm: int, patience: float) -> bool:
        """Updates and returns `resting`. An output that can be braked must first have been there for `calm` samples.

        One that is still coasting there has `patience` samples to show that it comes nearer.
        """
        shortfall = self.shortfall(target, self._output.value)
        passing = self._ramp.update(target) and not self.direction  # on its way through the rest
        # Half of the tolerance is hysteresis, or noise would start and end a rest by turns.
        if self.shortfall(target, self.level) > (tolerance if self.resting else tolerance / 2):
            self.resting, self._samples_near = False, 0
        elif not self.resting:
            self._samples_near = self._samples_near + 1 if shortfall <= tolerance else 0
            self.resting = bool(self.direction) or (self._samples_near >= calm and not passing)
            self._least_shortfall, self._samples_away = shortfall, 0
        elif shortfall <= tolerance or (not self.direction and shortfall < self._least_shortfall - tolerance / 2):
            self._least_shortfall, self._samples_away = shortfall, 0
        else:
            self._samples_away += 1
            if self._samples_away > _LONGEST_SPIKE + (0 if self.direction else patience):
                self._wake()
        return self.resting

    def _wake(self) -> None:
        """Ends a rest that has not held: the rig was warm at the start, or has a new load, and so rests elsewhere."""
        value, first = self._output.value, self._output.rest
        self.resting, self._level = False, first if self.direction * (value - first) > 0 else value
