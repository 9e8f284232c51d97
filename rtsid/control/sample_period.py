"""The time between a controller's samples, which is not the loop's period if the rig prints more slowly."""

from __future__ import annotations

_MISSED = 1.75  # times the usual time: a slower rig's samples come a tick late at most, and so never as late as this
_FEWEST_SAMPLES = 10  # before the usual time is known well enough to count lost ones
_SAME_RATE = 0.02  # a mean time within this share of the loop's period is that period


class SamplePeriod:
    def __init__(self, period_s: float, first_s: float) -> None:
        """Takes the loop's period, and the time of the first sample."""
        self.dt = self._period_s = period_s
        self._first_s = self._last_s = first_s
        self._samples = 0

    def count(self, time_s: float) -> int:
        """Updates `dt` with a new sample's time. Returns how many samples it ends: more than 1 if some were lost."""
        elapsed, self._last_s = (time_s - self._last_s) / self.dt, time_s
        samples = round(elapsed) if self._samples > _FEWEST_SAMPLES and elapsed > _MISSED else 1
        self._samples += samples
        measured = (time_s - self._first_s) / self._samples
        self.dt = self._period_s if abs(measured / self._period_s - 1) < _SAME_RATE else measured
        return samples
