"""A simulated run on the model, the same for the planner and for the board's law: steps, a ramp, and then a load."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.mpc.design import Design, Task
from rtsid.control.mpc.switching import Successor
from rtsid.model.model import Model

# Set-points, as shares of their spans. The first is not scored. Steps to the middle drive hardest and then brake.
_LEGS = (0.5, 0.9, 0.5, 0.1, 0.5, 0.2, 0.7, 0.4, 0.4)
_STEPS, _RAMP, _LOADED = range(1, 7), 7, 8  # places among the legs
_LOAD = 0.03  # of each command's range
_SHORTEST_LEG, _LONGEST_LEG = 120, 600  # samples

Controller = Callable[[int, Floats, Floats], Floats]
"""From the sample's number, its readings and the last inputs, to the commands."""


class Outcome(NamedTuple):
    """In shares of the set-points' spans. All are infinite if an output has left its range."""

    error: float
    """The mean."""
    overshoot: float
    """The largest, as a share of its step."""
    unsettled: float
    """The largest mean error over the last quarter of a leg."""
    load_error: float
    """The mean under the load."""


class ScenarioRun(NamedTuple):
    states: Floats
    y: Floats
    u: Floats
    outcome: Outcome


class Scenario:
    """Runs any controller on the model through the same set-points, noise and load."""

    def __init__(self, model: Model, task: Task, design: Design, spans: Floats) -> None:
        """`spans` has the least and the most set-point for each tracked output."""
        self._model, self._task, self._design, self._widths = model, task, design, np.ptp(spans, axis=1)
        self._leg = int(np.clip(max(3 * design.horizon, design.settling, model.horizon), _SHORTEST_LEG, _LONGEST_LEG))
        legs = np.repeat(np.array(_LEGS)[:, None], self._leg, axis=1)
        legs[_RAMP, : self._leg // 2] = np.linspace(_LEGS[_RAMP - 1], _LEGS[_RAMP], self._leg // 2)
        # Coupled outputs cannot each go to the ends of their spans at once.
        self.goals = spans.mean(axis=1) + (legs.reshape(-1, 1) - 0.5) * self._widths / len(spans)

    def planner(self) -> Controller:
        """It is told the present set-point and slope, as the board is."""
        task, rests = self._task, self._model.operating_point[0].tolist()
        mpc = Successor(task, self._design, rows=np.empty((0, 0)), rests=rests).finish()
        ahead = mpc.planner.delay + 1 + np.arange(len(mpc.setpoints))[:, None]

        def step(k: int, y: Floats, u: Floats) -> Floats:
            ramping = 0 < k - _RAMP * self._leg < self._leg // 2
            path = self.goals[k] + ramping * ahead * (self.goals[k] - self.goals[k - 1])
            mpc.setpoints[:, list(task.tracked)] = np.clip(path, self.goals.min(axis=0), self.goals.max(axis=0))
            mpc.observer.observe(y.tolist(), u.tolist())
            return np.array(mpc.step(y.tolist(), u[task.driven].tolist(), (), ()) or task.safe)

        return step

    def run(self, controller: Controller) -> ScenarioRun:
        """Simulate the closed loop, and score it."""
        task, system, random = self._task, self._model.state_space, np.random.default_rng(0)
        y, u = (each.copy() for each in self._model.operating_point)
        y[list(task.tracked)], u[task.driven] = self.goals[0], task.safe
        x, acting = system.filter(y[None], u[None])[0], u.copy()
        low, high = np.transpose([(signal.low, signal.high) for signal in task.rig.outputs])
        rows = []
        for k in range(len(self.goals)):
            y = system.output(x, acting)
            if not np.isfinite(y).all():
                break
            u[task.driven] = controller(k, y + self._design.noise_std * random.standard_normal(len(y)), u)
            acting[task.driven] = u[task.driven] - _LOAD * task.spans * (k >= _LOADED * self._leg)
            rows.append((x[: system.order], y, acting.copy()))
            x = system.step(x, acting)
        states, outputs, inputs = map(np.array, zip(*rows, strict=True))
        kept = len(rows) == len(self.goals) and ((low <= outputs) & (outputs <= high)).all()
        return ScenarioRun(states, outputs, inputs, self._score(outputs) if kept else Outcome(*[math.inf] * 4))

    def _score(self, y: Floats) -> Outcome:
        """The outcome of a run whose outputs were `y`, of shape (samples, outputs)."""
        errors = ((y[:, list(self._task.tracked)] - self.goals) / self._widths).reshape(len(_LEGS), self._leg, -1)
        overshoots = []
        for leg in _STEPS:
            step = (_LEGS[leg] - _LEGS[leg - 1]) / len(self._widths)
            short = errors[leg, 0] / step < 0  # else it never reached the last set-point, and starts beyond this one
            overshoots.append((errors[leg] / step * short).max())
        unsettled = np.abs(errors[1:, -self._leg // 4 :]).mean(axis=1).max()
        figures = np.abs(errors[1:]).mean(), max(0, *overshoots), unsettled, np.abs(errors[_LOADED]).mean()
        return Outcome(*map(float, figures))
