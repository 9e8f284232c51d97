"""LQR on an observer that also estimates steady loads, which gives it integral action.

The structure is that of Pannocchia and Rawlings, "Disturbance models for offset-free model-predictive control".
The weights are not the user's to choose: they are searched for the best rejection of loads within the margins.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from scipy import linalg

from rtsid.control.law import Matrix, Regulator
from rtsid.control.linear import Bounds, Loop, Problem

_RUNG = 1.2  # between neighbouring bandwidths
_LOWEST_RUNG = 54
# How many rungs the observer is below the regulator, and how much of the unknown input is white rather than steady.
_BALANCES = ((-8, 1.0), (-5, 0.0), (0, 1.0), (5, 0.0), (5, 2.0), (12, 1.0))


def best_lqr(problem: Problem, bounds: Bounds) -> Loop | None:
    try:
        family = _Family(problem)
    except np.linalg.LinAlgError:  # no steady input holds the tracked outputs where they are wanted
        return None
    found = [loop for balance in _BALANCES if (loop := family.fastest(bounds, *balance))]
    return min(found, key=Loop.load_error, default=None)


class _Family:
    """Works on inputs as shares of their ranges, and on outputs as shares of their sizes."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        A, tracked = problem.plant.A, problem.tracked
        B, C = problem.plant.B * problem.spans, problem.plant.C / problem.sizes[:, None]
        scaled = (problem.response * problem.spans / problem.sizes[:, None])[:, tracked]
        # Falling with frequency, so that a resonance or a zero leaves the rungs in order.
        self._strength = np.maximum.accumulate(np.linalg.svd(scaled, compute_uv=False).mean(axis=1)[::-1])[::-1]
        order, outputs, count = len(A), len(C), len(tracked)
        # One load for each output: on the inputs for those tracked, and as a sensor's offset for the others.
        useful = np.linalg.svd(np.vstack([scaled[0].real, scaled[0].imag]))[2][:count].T
        loads_in = np.pad(B @ useful, ((0, 0), (0, outputs - count)))
        loads_out = np.pad(np.delete(np.eye(outputs), tracked, axis=1), ((0, 0), (count, 0)))
        self._A, self._B, self._C, self._useful = A, B, C, useful
        self._A_all = np.block([[A, loads_in], [np.zeros((outputs, order)), np.eye(outputs)]])
        self._B_all = np.pad(B, ((0, outputs), (0, 0)))
        self._C_all = np.hstack([C, loads_out])
        # The state and input at which the rig rests at the set-points, given those and the loads.
        balance = np.block([[np.eye(order) - A, -B @ useful], [C[tracked], np.zeros((count, count))]])
        self._target = np.linalg.solve(balance, linalg.block_diag(loads_in, np.eye(count)))
        self._regulator_gain = cache(self._solve_regulator)
        self._observer_gain = cache(self._solve_observer)

    def fastest(self, bounds: Bounds, lag: int, white: float) -> Loop | None:
        def attempt(rung: int) -> Loop | None:
            try:
                loop = self._close(rung, rung + lag, white)
            except ValueError:  # the Riccati equation has no solution for these weights
                return None
            return loop if bounds.admit(loop) else None

        first = max(0, -lag)
        if self._problem.falls:  # at a limit the rig is lost, so ask no more of the input than its fall does
            first = max(first, math.ceil(math.log(2 / self._problem.growth, _RUNG)))
        for rung in range(first, _LOWEST_RUNG, 4):
            if loop := attempt(rung):
                for step in (2, 1):
                    if rung - step >= first and (faster := attempt(rung - step)):
                        loop, rung = faster, rung - step
                return loop
        return None

    def _bandwidth(self, rung: int) -> tuple[float, float]:
        """A frequency, and the rig's gain there."""
        frequency = 2.0 / _RUNG**rung
        return frequency, float(np.interp(frequency, self._problem.frequencies, self._strength))

    def _solve_regulator(self, rung: int) -> Matrix:
        _, strength = self._bandwidth(rung)
        watched = self._C[self._problem.tracked] / strength
        A, B, unit = self._A, self._B, np.eye(self._B.shape[1])
        cost = linalg.solve_discrete_are(A, B, watched.T @ watched, unit)
        return np.linalg.solve(unit + B.T @ cost @ B, B.T @ cost @ A)

    def _solve_observer(self, rung: int, white: float) -> Matrix:
        frequency, strength = self._bandwidth(rung)
        problem, count = self._problem, len(self._problem.tracked)
        drifts = np.full(len(self._C), 0.02 * frequency)
        drifts[:count] = frequency / strength
        pushes = white / strength * self._B
        noise = problem.noise / problem.sizes
        noise /= math.exp(np.log(noise[problem.tracked]).mean())
        unknown = linalg.block_diag(pushes @ pushes.T, np.diag(drifts**2))
        seen = self._C_all / noise[:, None]
        spread = linalg.solve_discrete_are(self._A_all.T, seen.T, unknown, np.eye(len(seen)))
        return np.linalg.solve(seen @ spread @ seen.T + np.eye(len(seen)), seen @ spread).T / noise

    def _close(self, regulator_rung: int, observer_rung: int, white: float) -> Loop:
        problem, order, outputs = self._problem, len(self._A), len(self._C)
        K, L = self._regulator_gain(regulator_rung), self._observer_gain(observer_rung, white)
        rest = K @ self._target[:order] + self._useful @ self._target[order:]
        on_estimate = np.hstack([-K, rest[:, :outputs]])
        on_setpoints = rest[:, outputs:] / problem.sizes[problem.tracked]
        estimate = np.hstack([np.eye(len(L)) - L @ self._C_all, L / problem.sizes])
        command = problem.spans[:, None] * np.hstack([on_estimate @ estimate, on_setpoints])
        update = [self._A_all @ estimate, np.zeros((len(L), len(problem.tracked))), self._B_all / problem.spans]
        return Loop(problem, Regulator(command, np.hstack(update)))
