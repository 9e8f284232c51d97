"""The planner and its filter for small signals: a linear controller, whose margins can be known."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rtsid._planner import Adapted
from rtsid.control.law import Matrix, Regulator
from rtsid.control.linear import Loop, Problem, System
from rtsid.control.mpc.design import Task
from rtsid.lti import spectral_radius
from rtsid.model.member import Flags, Rows

_CREEP = 0.03  # of the crossover: such an integrator is often fitted as a pole that grows this slowly
_LEAK = 1e-6  # lets the filter's Riccati equation be solved where two loads cannot be told apart


class Bounds(NamedTuple):
    """What a design must keep to."""

    sensitivity: float
    """At its peak. A bound of M guarantees a gain margin of M / (M - 1)."""
    complement: float
    late_sensitivity: float
    lateness: float = 1.0
    """The extra delay for `late_sensitivity`, in steps."""
    input_noise: float = math.inf
    """The deviation that the sensors' noise gives a command, as a share of its span."""


class Tuning(NamedTuple):
    horizon: int
    penalties: Matrix
    drifts: Matrix
    process: float
    muffling: Matrix | float = 1.0
    """The filter takes each sensor's noise to be this many times as large."""


class SmallSignals:
    """`slopes` are the Jacobians of `system`. Its gains are left out, since they do nothing to a small signal."""

    def __init__(
        self, task: Task, system: Adapted, slopes: System, deviations: Matrix, weights: Matrix, loads: Flags
    ) -> None:
        """`weights` are on each output's squared error. `loads` marks the states of the context that are no gains."""
        A, B, C, D = slopes
        slopes = System(A, B[:, task.driven], C, D[:, task.driven]).read_first()
        self._system, self._task, self._deviations, self._weights = system, task, deviations, weights
        self._loads = loads
        self._slopes = slopes._replace(B=slopes.B * task.spans)
        own = np.r_[: system.moving, system.order : len(slopes.A)]
        plant = System(slopes.A[np.ix_(own, own)], slopes.B[own], slopes.C[:, own], slopes.D)
        self.problem = Problem(plant, list(task.tracked), task.spans, deviations, 1.0)

    def admits(self, bounds: Bounds, loop: Loop) -> bool:
        """An output without a set-point may keep its integrators, as a position does while its speed is held."""
        free = len(self._weights) > np.count_nonzero(self._weights)
        return bool(
            loop.input_noise() <= bounds.input_noise
            and loop.peak_sensitivity() <= bounds.sensitivity
            and loop.peak_complement() <= bounds.complement
            and loop.peak_sensitivity(bounds.lateness) <= bounds.late_sensitivity
            and spectral_radius(loop.closed.A) < 1 + free * _CREEP * loop.crossover
        )

    def close(self, tuning: Tuning) -> Loop:
        tuning = tuning._replace(drifts=tuning.drifts * self._loads)
        A, B, C, _ = self._slopes
        system, tracked, spans = self._system, list(self._task.tracked), self._task.spans
        n, m = B.shape
        gain, law = self._filter_gain(tuning), self._law(tuning)
        # The controller's state is its estimate, without the context that never drifts, and then its last command.
        kept = np.r_[self._estimated(tuning), system.order : n + m]
        estimate = np.hstack([np.eye(n) - gain @ C, np.zeros((n, m)), gain, np.zeros((n, len(tracked)))])
        others = np.eye(n + m + len(C) + len(tracked))[np.r_[n : n + m, -len(tracked) : 0]]
        command = spans[:, None] * (law @ np.vstack([estimate, others]))
        update = np.hstack([np.pad(A @ estimate, ((0, m), (0, 0))), np.vstack([B, np.eye(m)]) / spans])
        unused = np.setdiff1d(np.arange(n + m), kept)
        return Loop(self.problem, Regulator(np.delete(command, unused, 1), np.delete(update[kept], unused, 1)))

    def load_lag(self, tuning: Tuning) -> float:
        """The mean delay, in steps, with which the filter finds a load."""
        A, _, C, _ = self._slopes
        kept = self._estimated(tuning)
        errors = ((np.eye(len(A)) - self._filter_gain(tuning) @ C) @ A)[np.ix_(kept, kept)]
        return float(np.diag(np.linalg.inv(np.eye(len(kept)) - (1 - _LEAK) * errors))[self._system.moving :].min())

    def _estimated(self, tuning: Tuning) -> Rows:
        """The states that the filter corrects: those that move, and the context that drifts."""
        return np.r_[: self._system.moving, self._system.moving + np.flatnonzero(tuning.drifts)]

    def _filter_gain(self, tuning: Tuning) -> Matrix:
        system, (A, _, C, _) = self._system, self._slopes
        drifts, deviations = tuning.drifts, self._deviations * tuning.muffling
        own = system.order - 2 * system.n_driven
        unknown = np.diag(np.r_[np.zeros(system.moving), drifts])
        unknown[:own, :own] += tuning.process * np.reshape(system.process, (own, own))
        kept = self._estimated(tuning)
        pairs, seen = np.ix_(kept, kept), C[:, kept] / deviations[:, None]
        spread = linalg.solve_discrete_are((1 - _LEAK) * A[pairs].T, seen.T, unknown[pairs], np.eye(len(C)))
        gain = np.zeros((len(A), len(C)))
        gain[kept] = np.linalg.solve(seen @ spread @ seen.T + np.eye(len(C)), seen @ spread).T / deviations
        return gain

    def _law(self, tuning: Tuning) -> Matrix:
        """The first command of a plan, from the state, the last command and the set-points: Riccati's recursion."""
        A, B, C, _ = self._slopes
        tracked, (n, m) = list(self._task.tracked), B.shape
        F = linalg.block_diag(A, np.eye(m + len(tracked)))
        G = np.vstack([B, np.eye(m), np.zeros((len(tracked), m))])
        F[:n, n : n + m] = B
        errors = np.hstack([C, np.zeros((len(C), m)), -np.eye(len(C))[:, tracked]])
        stage, moves = errors.T @ (self._weights[:, None] * errors), np.diag(tuning.penalties)
        value, law = stage, np.zeros((m, len(F)))
        for _ in range(tuning.horizon - 1 + self._system.delay):
            ahead = G.T @ value
            law = -np.linalg.solve(moves + ahead @ G, ahead @ F)
            closed = F + G @ law
            value = stage + closed.T @ value @ closed + law.T @ moves @ law
        return law + np.eye(len(F))[n : n + m]
