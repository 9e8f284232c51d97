"""Tells when the safe values hold an output at its set-point, or as near to it as any command could."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rtsid.control.gauge import Gauge
from rtsid.control.setpoints import Trend

_LONGEST_SPIKE = 5  # samples: a few wild readings must not start a motor that was told to stop


class Rest:
    """For one tracked output. Times are in samples."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self.push = 0.0
        """The one direction in which its inputs can move it, or 0 if they move it both ways or are not yet known."""
        self.resting = False
        self._level: float | None = None
        self._near = self._astray = 0
        self._nearest, self._trend = math.inf, Trend()

    @property
    def level(self) -> float:
        """Where the safe values leave the output."""
        return self._gauge.rest if self._level is None else self._level

    def settle(self) -> None:
        """The output has come to a stand here, with its inputs at their safe values."""
        self._level = self._gauge.level

    def start(self, pushes: Iterable[float]) -> None:
        """Takes the direction of each of its inputs. A heater and a fan together move it both ways."""
        directions = set(pushes)
        self.push = directions.pop() if len(directions) == 1 else 0.0
        self.resting, self._level = False, None

    def shortfall(self, target: float, level: float) -> float:
        """How far a command could bring the output from `level` towards the target."""
        return self.push * (target - level) if self.push else abs(target - level)

    def update(self, target: float, tolerance: float, calm: int, patience: float) -> bool:
        """Whether to rest. An output that can be braked must first have been at the target for `calm` samples.

        One that is still coasting there has `patience` samples to show that it comes nearer.
        """
        shortfall = self.shortfall(target, self._gauge.value)
        passing = self._trend.ramps(target) and not self.push  # on its way through the rest
        # Half of the tolerance is hysteresis, or noise would start and end a rest by turns.
        if self.shortfall(target, self.level) > (tolerance if self.resting else tolerance / 2):
            self.resting, self._near = False, 0
        elif not self.resting:
            self._near = self._near + 1 if shortfall <= tolerance else 0
            self.resting = bool(self.push) or (self._near >= calm and not passing)
            self._nearest, self._astray = shortfall, 0
        elif shortfall <= tolerance or (not self.push and shortfall < self._nearest - tolerance / 2):
            self._nearest, self._astray = shortfall, 0
        else:
            self._astray += 1
            if self._astray > _LONGEST_SPIKE + (0 if self.push else patience):
                self._wake()
        return self.resting

    def _wake(self) -> None:
        """The rig was warm at the start, or has a new load, so it does not rest where it was thought to."""
        value, first = self._gauge.value, self._gauge.rest
        self.resting, self._level = False, first if self.push * (value - first) > 0 else value
