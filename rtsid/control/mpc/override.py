"""The simple law that overrules a plan beyond known ground, where the model is a guess."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rtsid.control.drive import Drive, pair
from rtsid.control.mpc.design import Design

_MEMORY, _SPEED_MEMORY = 0.05, 0.3  # the weights of a new command and of a new step in their means
_EASED = 0.8  # of a one-way input's mean
_HARDEST = 0.4  # of the commands that are allowed: a response from near a deadband understates their effect
_SOON = 20  # steps of a response in which its speed is read, and in which an output is to come back


class Reins:
    """While an output runs on past its set-point, its command must do less than it has lately done on average.

    It must do so much less as would turn that output back, by the model's linear step response.
    """

    def __init__(self, drives: Sequence[Drive], design: Design, tracked: Sequence[int], delay: int) -> None:
        self._drives, self._outputs = drives, pair(abs(design.effects.T).tolist(), tracked)
        self._signs = [math.copysign(1, design.effects[output, j]) for j, output in enumerate(self._outputs)]
        speeds = np.abs(np.diff(design.responses[: delay + _SOON], axis=0)).max(axis=0) + 1e-300
        self._unit_speeds = [float(speeds[output, j]) for j, output in enumerate(self._outputs)]
        self._means: list[float] = []
        self._speeds = [0.0] * len(drives)

    def inherit(self, earlier: Reins) -> None:
        self._means, self._speeds = earlier._means, earlier._speeds

    def note(self, sent: Sequence[float], y: Sequence[float], last_y: Sequence[float]) -> None:
        means = zip(self._means or sent, sent, strict=True)
        self._means = [mean + _MEMORY * (value - mean) for mean, value in means]
        for j, i in enumerate(self._outputs):
            if math.isfinite(step := y[i] - last_y[i]):
                self._speeds[j] += _SPEED_MEMORY * (step - self._speeds[j])

    def bounds(self, j: int, low: float, high: float, runaways: dict[int, float]) -> tuple[float, float]:
        """`runaways` has the error of each output that runs on."""
        if (error := runaways.get(self._outputs[j])) is None:
            return low, high
        drive, side = self._drives[j], math.copysign(1, error) * self._signs[j]
        eased = (1 - _EASED) * abs(self._means[j] - drive.safe) * (drive.way == side)
        speed = math.copysign(1, error) * (self._speeds[j] + error / _SOON)
        stopping = min(speed / self._unit_speeds[j], _HARDEST * (high - low))
        most = self._means[j] - side * max(eased, stopping)
        most = min(max(most, low), high)
        return (low, most) if side > 0 else (most, high)
