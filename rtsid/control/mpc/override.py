"""Override control: a simple law that bounds the plan outside the known range, where the model is a guess."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rtsid.control.drive import Drive, pair_loops
from rtsid.control.mpc.design import Design

_COMMAND_SMOOTHING = 0.05  # the weight of a new command in its running mean
_SPEED_SMOOTHING = 0.3  # the same for an output's change in a step
_EASED = 0.8  # of its mean: the most that a one-way input may keep
_HARDEST_BRAKING = 0.4  # of the commands that are allowed: a response from near a deadband understates their effect
_RETURN_STEPS = 20  # in which an output is to come back, and in which the speed of a step response is read


class OvershootOverride:
    """While an output runs on past its set-point, its command must do less than it has lately done on average.

    It must do so much less as would turn that output back, by the model's linear step response.
    """

    def __init__(self, drives: Sequence[Drive], design: Design, tracked: Sequence[int], delay: int) -> None:
        # All lists are by command, and speeds are those of the output that it is paired with.
        self._drives, self._outputs = drives, pair_loops(abs(design.gains.T).tolist(), tracked)
        self._signs = [math.copysign(1, design.gains[output, j]) for j, output in enumerate(self._outputs)]
        speeds = np.abs(np.diff(design.responses[: delay + _RETURN_STEPS], axis=0)).max(axis=0) + 1e-300
        self._unit_speeds = [float(speeds[output, j]) for j, output in enumerate(self._outputs)]
        self._means: list[float] = []
        self._speeds = [0.0] * len(drives)

    def inherit(self, earlier: OvershootOverride) -> None:
        self._means, self._speeds = earlier._means, earlier._speeds

    def update(self, sent: Sequence[float], y: Sequence[float], last_y: Sequence[float]) -> None:
        """Takes each step's commands and readings."""
        means = zip(self._means or sent, sent, strict=True)
        self._means = [mean + _COMMAND_SMOOTHING * (value - mean) for mean, value in means]
        for j, i in enumerate(self._outputs):
            if math.isfinite(step := y[i] - last_y[i]):
                self._speeds[j] += _SPEED_SMOOTHING * (step - self._speeds[j])

    def bounds(self, j: int, low: float, high: float, overshoots: dict[int, float]) -> tuple[float, float]:
        """Narrows command j's bounds if its output is among `overshoots`, which has the error of each that runs on."""
        if (error := overshoots.get(self._outputs[j])) is None:
            return low, high
        drive, side = self._drives[j], math.copysign(1, error) * self._signs[j]
        eased = (1 - _EASED) * abs(self._means[j] - drive.safe) * (drive.direction == side)
        speed = math.copysign(1, error) * (self._speeds[j] + error / _RETURN_STEPS)
        braking = min(speed / self._unit_speeds[j], _HARDEST_BRAKING * (high - low))
        most = self._means[j] - side * max(eased, braking)
        most = min(max(most, low), high)
        return (low, most) if side > 0 else (most, high)
