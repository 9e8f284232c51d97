"""For small signals, the planner and its filter are a linear-quadratic-Gaussian (LQG) controller, which has margins."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rtsid._planner import AugmentedModel
from rtsid.arrays import Flags, Floats, Rows
from rtsid.control.linear import LEAK, ClosedLoop, DesignProblem, LinearController, delay_feedthrough, kalman_gain
from rtsid.control.mpc.design import Task
from rtsid.lti import Linear, spectral_radius

_CREEP = 0.03  # of the crossover: an integrator is often fitted as a pole that grows this slowly


class RobustnessBounds(NamedTuple):
    """What a design must keep to."""

    sensitivity: float
    """At its peak. A bound of M guarantees a gain margin of M / (M - 1)."""
    complementary: float
    """The peak of the complementary sensitivity."""
    delayed_sensitivity: float
    """The peak sensitivity with `extra_delay` more steps of delay."""
    extra_delay: float = 1.0
    input_noise: float = math.inf
    """The standard deviation that the sensors' noise gives a command, as a share of its span."""


class Tuning(NamedTuple):
    """What detuning may change. The fields are as in `Design` and `FilterDesign`."""

    horizon: int
    move_penalties: Floats
    drifts: Floats
    process_scale: float = 1.0
    noise_inflation: Floats | float = 1.0
    """The filter takes each sensor's noise to be this many times as large."""
    longest_horizon: float = np.inf
    """That this computer has time for. It is passed only if no shorter one has safe margins."""


class LinearizedMpc:
    """The loop at one operating point, for any tuning. The context's gains do nothing to a small signal."""

    def __init__(
        self, task: Task, system: AugmentedModel, linear: Linear, noise_std: Floats, weights: Floats, loads: Flags
    ) -> None:
        """`linear` has the Jacobians of `system`, and `weights` are on each output's squared error.

        `loads` marks the states of the context that are not gains.
        """
        linear = delay_feedthrough(linear._replace(B=linear.B[:, task.driven], D=linear.D[:, task.driven]))
        self._system, self._task, self._noise_std, self._weights = system, task, noise_std, weights
        self._loads = loads
        self._linear = linear._replace(B=linear.B * task.spans)
        own = np.r_[: system.n_dynamic, system.order : len(linear.A)]  # all states but the context
        plant = linear._replace(A=linear.A[np.ix_(own, own)], B=linear.B[own], C=linear.C[:, own])
        self.problem = DesignProblem(plant, list(task.tracked), task.spans, noise_std)

    def admits(self, bounds: RobustnessBounds, loop: ClosedLoop) -> bool:
        """Whether the loop is stable and within the bounds.

        An output without a set-point may keep its integrators, as a position does while its speed is held.
        """
        free = len(self._weights) > np.count_nonzero(self._weights)
        return bool(
            loop.input_noise() <= bounds.input_noise
            and loop.peak_sensitivity() <= bounds.sensitivity
            and loop.peak_complementary() <= bounds.complementary
            and loop.peak_sensitivity(bounds.extra_delay) <= bounds.delayed_sensitivity
            and spectral_radius(loop.system.A) < 1 + free * _CREEP * loop.crossover
        )

    def close(self, tuning: Tuning) -> ClosedLoop:
        """Raises ValueError if the filter's Riccati equation has no solution."""
        tuning = tuning._replace(drifts=tuning.drifts * self._loads)
        A, B, C, *_ = self._linear
        system, tracked, spans = self._system, list(self._task.tracked), self._task.spans
        n, m = B.shape
        gain, feedback = self._filter_gain(tuning), self._state_feedback(tuning)
        # The controller's state is its estimate, without the context that never drifts, and then its last command.
        kept = np.r_[self._estimated(tuning), system.order : n + m]
        estimate = np.hstack([np.eye(n) - gain @ C, np.zeros((n, m)), gain, np.zeros((n, len(tracked)))])
        others = np.eye(n + m + len(C) + len(tracked))[np.r_[n : n + m, -len(tracked) : 0]]
        command = spans[:, None] * (feedback @ np.vstack([estimate, others]))
        update = np.hstack([np.pad(A @ estimate, ((0, m), (0, 0))), np.vstack([B, np.eye(m)]) / spans])
        unused = np.setdiff1d(np.arange(n + m), kept)
        controller = LinearController(np.delete(command, unused, 1), np.delete(update[kept], unused, 1))
        return ClosedLoop(self.problem, controller)

    def load_lag(self, drifts: Floats) -> float:
        """The mean delay, in steps, with which a filter finds a load if it has these drifts and no process noise."""
        tuning = Tuning(horizon=0, move_penalties=np.empty(0), drifts=drifts, process_scale=0.0)
        A, C, kept = self._linear.A, self._linear.C, self._estimated(tuning)
        errors = ((np.eye(len(A)) - self._filter_gain(tuning) @ C) @ A)[np.ix_(kept, kept)]
        return float(np.diag(np.linalg.inv(np.eye(len(kept)) - (1 - LEAK) * errors))[self._system.n_dynamic :].min())

    def _estimated(self, tuning: Tuning) -> Rows:
        """The states that the filter corrects: the dynamic ones, and the context that drifts."""
        return np.r_[: self._system.n_dynamic, self._system.n_dynamic + np.flatnonzero(tuning.drifts)]

    def _filter_gain(self, tuning: Tuning) -> Floats:
        """The steady Kalman gain: (states, outputs)."""
        system, A, C = self._system, self._linear.A, self._linear.C
        own = system.order - 2 * system.n_driven
        process = np.diag(np.r_[np.zeros(system.n_dynamic), tuning.drifts])
        process[:own, :own] += tuning.process_scale * np.reshape(system.process_noise, (own, own))
        kept = self._estimated(tuning)
        pairs, gain = np.ix_(kept, kept), np.zeros((len(A), len(C)))
        gain[kept] = kalman_gain(A[pairs], C[:, kept], process[pairs], self._noise_std * tuning.noise_inflation)
        return gain

    def _state_feedback(self, tuning: Tuning) -> Floats:
        """The first command of a plan, from [state, last command, set-points]: finite-horizon LQR on the moves."""
        A, B, C, *_ = self._linear
        tracked, (n, m) = list(self._task.tracked), B.shape
        F = linalg.block_diag(A, np.eye(m + len(tracked)))
        G = np.vstack([B, np.eye(m), np.zeros((len(tracked), m))])
        F[:n, n : n + m] = B
        errors = np.hstack([C, np.zeros((len(C), m)), -np.eye(len(C))[:, tracked]])
        Q, R = errors.T @ (self._weights[:, None] * errors), np.diag(tuning.move_penalties)
        P, K = Q, np.zeros((m, len(F)))
        for _step in range(tuning.horizon - 1 + self._system.delay):
            GP = G.T @ P
            K = -np.linalg.solve(R + GP @ G, GP @ F)
            closed = F + G @ K
            P = Q + closed.T @ P @ closed + K.T @ R @ K
        return K + np.eye(len(F))[n : n + m]
