"""The gains at one operating point: a steady Kalman filter, and the first move of a plan that meets no limit.

The move is in velocity form. It is linear in what the model says will change under the present commands, and in the
errors. So it is 0 only at the set-points, wherever the model rests there, and there is no integral to wind up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.control.linear import ClosedLoop, DesignProblem, LinearController, kalman_gain
from rtsid.control.mpc.design import Design, Task
from rtsid.export.board.equations import Equations
from rtsid.lti import Linear

# The peak sensitivity, the same a sample late, and the noise on a command as a share of its range. The planner's filter
# quickens only when alarmed. This one is as quick all the time as the first bounds allow.
_CALM_BOUNDS, _USUAL_BOUNDS, _WIDE_BOUNDS = (2.0, 4.0, 0.015), (2.5, 8.0, 0.015), (4.0, 20.0, 0.03)
_QUICKER, _SLOWER = 6, 8  # rungs of the filter to either side of the planner's, each a factor of 4 in variance
_LEAST_DRIFT = 1e-4  # of a reading's variance, for a load on it


class BoardGains(NamedTuple):
    filter: Floats
    """By state and output."""
    move: Floats
    """For each command: on the states' changes, the steps within `past`, the errors, the set-points' slopes."""
    peak_sensitivity: float


class OperatingPoint:
    """The model linearised at one point, for which gains are designed."""

    def __init__(self, equations: Equations, slopes: Floats, task: Task, design: Design) -> None:
        """Its state is the model's, and then `past`, whose first row has the last commands."""
        n, nu, size = equations.order, len(equations.inputs), slopes.shape[1]
        self._equations, self._task, self._design = equations, task, design
        self._held = np.eye(size, k=-nu)
        self._held[: n + nu] = np.eye(size)[: n + nu]
        self._held[:n] += slopes[:n]
        commands = n + np.array(task.driven)
        self._last, self._B, self._C = np.eye(size)[commands], self._held[:, commands], slopes[n:]
        self._A = self._held - self._B @ self._last
        self._changing = np.r_[:n, n + nu : size]
        self._kept = np.r_[:n, n + np.flatnonzero(np.isin(np.arange(size - n) % nu, task.driven))]
        own = np.delete(self._kept, np.s_[equations.moving : n])
        plant = Linear(self._A[np.ix_(own, own)], self._B[own], self._C[:, own], 0 * self._C @ self._B, 1.0)
        self._problem = DesignProblem(plant, list(task.tracked), np.ones(len(commands)), design.noise_std)

    def tune(self, landing: float, dearer: float, skipped: int) -> BoardGains | None:
        """The quickest gains that keep their margins.

        `landing` is the time constant of a step's end, in samples. Moves cost `dearer` times what the planner's do.
        The `skipped` quickest filters are not tried.
        """
        tried = []
        for gains, figures in self._ladder(landing, dearer, skipped):
            if np.less_equal(figures, _CALM_BOUNDS).all() and not self._design.unstable:
                return gains
            tried.append((gains, figures))
        admitted = (g for bounds in (_USUAL_BOUNDS, _WIDE_BOUNDS) for g, f in tried if np.less_equal(f, bounds).all())
        return next(admitted, None)

    def _ladder(
        self, landing: float, dearer: float, skipped: int
    ) -> Iterator[tuple[BoardGains, tuple[float, float, float]]]:
        estimation, move = self._design.estimation, self._move(landing, dearer)
        for rung in range(skipped - _QUICKER, _SLOWER):
            caution = 4.0 ** max(rung, 0)
            drifts = estimation.drifts / caution + estimation.alarm_drifts * 4.0 ** (-_QUICKER - rung) * (rung < 0)
            try:
                move = self._move(landing, dearer * math.sqrt(caution)) if rung > 0 else move
                loop = self._close(gain := self._filter(drifts, 1 / caution), move)
                if loop.stable:
                    peak = loop.peak_sensitivity()
                    yield BoardGains(gain, move, peak), (peak, loop.peak_sensitivity(1), loop.input_noise())
            except ValueError:  # the Riccati equation has no solution for these variances
                continue

    def _filter(self, drifts: Floats, process: float) -> Floats:
        n, moving, estimation = self._equations.order, self._equations.moving, self._design.estimation
        deviations, own = self._design.noise_std, moving + len(self._C)
        unknown = np.diag(np.r_[np.zeros(moving), drifts[: n - moving]])
        unknown[:own, :own] += process * np.reshape(estimation.system(self._task).process_noise, (own, own))
        if n > own:
            unknown[moving:own, moving:own] += np.diag(process * _LEAST_DRIFT * estimation.noise)
        return kalman_gain(self._A[:n, :n], self._C[:, :n], unknown, deviations)

    def _move(self, landing: float, caution: float) -> Floats:
        """Least squares over the planner's horizon. Errors are to fade from what they are at the end of the delay."""
        design, tracked, m = self._design, list(self._task.tracked), len(self._last)
        horizon, delay = design.horizon, design.estimation.system(self._task).delay
        sums, row = [np.zeros((m, len(self._held)))], self._C[tracked]
        for _ in range(delay + horizon):
            sums.append(sums[-1] + row)
            row = row @ self._held
        free = np.array([np.hstack([s[:, self._changing], np.eye(m), -k * np.eye(m)]) for k, s in enumerate(sums)])
        free = free[delay + 1 :] - np.exp(-np.arange(1, horizon + 1) / landing)[:, None, None] * free[delay]
        steps, ages = np.array(sums[delay + 1 :]) @ self._B, np.subtract.outer(*[np.arange(horizon)] * 2)
        forced = (steps[ages] * (ages >= 0)[:, :, None, None]).transpose(0, 2, 1, 3).reshape(horizon * m, -1)
        weights = np.tile(1 / design.scales[tracked], horizon)[:, None]
        forced, penalties = weights * forced, np.diag(np.tile(caution * design.move_penalties, horizon))
        first = np.linalg.solve(forced.T @ forced + penalties, np.eye(horizon * m, m)).T
        return -first @ forced.T @ (weights * free.reshape(horizon * m, -1))

    def _close(self, gain: Floats, move: Floats) -> ClosedLoop:
        (size, m), ny, kept = self._B.shape, len(self._C), self._kept
        gain = np.pad(gain, ((0, size - len(gain)), (0, 0)))
        estimate = np.hstack([(np.eye(size) - gain @ self._C)[:, kept], gain, np.zeros((size, m))])
        errors = self._C[list(self._task.tracked)] @ estimate - np.eye(len(kept) + ny + m)[-m:]
        changes = ((self._held - np.eye(size)) @ estimate)[self._changing]
        command = self._last @ estimate + move[:, :-m] @ np.vstack([changes, errors])
        return ClosedLoop(self._problem, LinearController(command, np.hstack([self._A @ estimate, self._B])[kept]))
