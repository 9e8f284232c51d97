"""The board's law in Python, line for line as in controller.h, so that it can be tried without a compiler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.mpc.design import Task
from rtsid.export.board.equations import Equations
from rtsid.export.board.gains import BoardGains


@dataclass(frozen=True, eq=False)
class Law:
    """A gain-scheduled observer and state feedback on the model's equations."""

    task: Task
    equations: Equations
    setpoints: Floats
    """The least and the most for each tracked output."""
    gains: Sequence[BoardGains]
    """At even steps across the first of `setpoints`."""

    @property
    def first_levels(self) -> list[float]:
        """Of the commands, before the first step."""
        curves = [self.equations.inputs[i] for i in self.task.driven]
        return [curve.to_level(safe) for curve, safe in zip(curves, self.task.safe, strict=True)]

    def gains_at(self, output: float) -> tuple[Floats, Floats]:
        place = float(np.interp(output, self.setpoints[0], (0, len(self.gains) - 1)))
        below, above, share = self.gains[int(place)], self.gains[min(int(place) + 1, len(self.gains) - 1)], place % 1
        return below.filter + share * (above.filter - below.filter), below.move + share * (above.move - below.move)


class RunningLaw:
    """A law with its state. Unlike controller.h, it does not check the readings."""

    def __init__(self, law: Law) -> None:
        self._law, self._started = law, False

    def step(self, y: Floats, setpoints: Floats, u: Floats) -> Floats:
        """Of `u`, only the measured inputs are read."""
        law, equations = self._law, self._law.equations
        driven, tracked = law.task.driven, list(law.task.tracked)
        goals = np.clip(setpoints, *law.setpoints.T)
        row = np.array([curve.to_level(value) for curve, value in zip(equations.inputs, u.tolist(), strict=True)])
        if not self._started:
            row[driven] = law.first_levels
            levels = [curve.to_level(value) for curve, value in zip(equations.outputs, y.tolist(), strict=True)]
            self._x, self._past = equations.rest @ np.r_[1, levels], np.tile(row, (equations.depth, 1))
            self._goals, self._rises, self._started = goals, 0 * goals, True
        x, past = self._x, self._past
        row[driven] = past[0, driven]
        past[0] = row
        expected = equations.evaluate(x, past)[1]
        gain, move = law.gains_at(expected[tracked[0]])
        x += gain @ (y - expected)
        changes, expected = equations.evaluate(x, past)
        rises = goals - self._goals
        slopes = np.clip(rises, np.minimum(self._rises, 0), np.maximum(self._rises, 0))
        self._goals, self._rises = goals, rises
        signs = np.concatenate([changes, (past[:-1] - past[1:]).ravel(), expected[tracked] - goals, slopes])
        past[0, driven] = np.clip(past[0, driven] + move @ signs, 0, 1)
        x += equations.evaluate(x, past)[0]
        past[1:] = past[:-1].copy()
        return np.array([equations.inputs[i].to_signal(past[0, i]) for i in driven])
