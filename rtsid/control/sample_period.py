"""The time between a controller's samples, which is not the loop's period if the rig prints more slowly."""

from __future__ import annotations

_MISSED = 1.75  # times the usual time: a slower rig's samples come a tick late at most, and so never as late as this
_ENOUGH = 10  # samples
_SAME_RATE = 0.02


class Cadence:
    def __init__(self, period_s: float, first_s: float) -> None:
        self.dt = self._period_s = period_s
        self._first_s = self._last_s = first_s
        self._samples = 0

    def count(self, time_s: float) -> int:
        """How many samples a new one ends: more than 1 if some were lost."""
        elapsed, self._last_s = (time_s - self._last_s) / self.dt, time_s
        samples = round(elapsed) if self._samples > _ENOUGH and elapsed > _MISSED else 1
        self._samples += samples
        measured = (time_s - self._first_s) / self._samples
        self.dt = self._period_s if abs(measured / self._period_s - 1) < _SAME_RATE else measured
        return samples
