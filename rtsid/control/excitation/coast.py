"""Predicts where an output would stop if its one-way input were cut now. Times are in samples."""

from __future__ import annotations

from collections import deque

from rtsid.control.level_slope import LevelSlopeFilter

# Durations until a step of power shows fully in the slope: the sensor's lag and the filter's own both have a tail.
_UNSEEN_FOR = 1.5


class CoastPredictor:
    """A Smith predictor for an integrator: the present slope, and the power that has yet to show in it."""

    def __init__(self, output: LevelSlopeFilter, duration: float, gain: float) -> None:
        self._output = output
        self.duration = duration
        """How long the output goes on after the cut."""
        self.gain = gain
        """The output's slope for one unit of power, with its sign."""
        self._powers, self._sum = deque([0.0]), 0.0

    def update(self, power: float) -> None:
        """Takes each sample's distance of the input from its safe value."""
        self._powers.append(power)
        self._sum += power
        if len(self._powers) > _UNSEEN_FOR * self.duration + 1:  # it never shrinks, which errs on the safe side
            self._sum -= self._powers.popleft()

    def final_level(self) -> float:
        unseen = max(self._sum - len(self._powers) * self._powers[0], 0.0)
        return self._output.ahead(self.duration) + self.gain * unseen
