"""Holmstrom, Santiago and Lendaris's experiments: a pole-cart whose pole is replaced every 50 steps."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter
from tasks import Array, balancing_gains

from rtsid import CDN, Discerner
from rtsid.discern.cdn import GradientDescent
from rtsid.discern.protocols import Protocol, Transitions
from rtsid.plants import PoleCart

STEPS_A_POLE = 50
LIGHTEST, HEAVIEST = 0.02, 1.5  # also the shortest and longest


class Setting(NamedTuple):
    dither_n: float | None  # None: no controller, and a random state and force at every step
    noise: float
    ekf_drift: float  # how far the EKF expects a parameter to move in a step


SETTINGS = {
    "Random states (the paper's test)": Setting(None, 0, 0.3),
    "Balancing, ±5 N of dither": Setting(5, 0.001, 0.03),
    "Balancing, ±1 N of dither": Setting(1, 0.001, 0.03),
    "Balancing, no dither": Setting(0, 0.001, 0.03),
}


class Trace(NamedTuple):
    truth: Array  # (steps, 2): mass and length
    estimates: Array  # likewise, after each step
    model_error: Array  # squared, of each next state, by the estimate before it
    microseconds: float

    def misses(self) -> Array:
        """The larger relative error of the two, by pole and step."""
        return np.abs(self.estimates / self.truth - 1).max(axis=1).reshape(-1, STEPS_A_POLE)

    def settling_steps(self) -> float:
        """The median over poles of the steps until both stay within 10%. 51 is never."""
        stays = np.logical_and.accumulate(self.misses()[:, ::-1] < 0.1, axis=1)
        return float(np.median(STEPS_A_POLE + 1 - stays.sum(axis=1)))


class JointFilter(ExtendedKalmanFilter):
    """filterpy's extended Kalman filter over the state and the parameters, with the interface of a CDN."""

    def __init__(self, plant: PoleCart, setting: Setting) -> None:
        super().__init__(dim_x=6, dim_z=4)
        self._dynamics, self._force = plant.dynamics, None
        self.x = np.full(6, (LIGHTEST + HEAVIEST) / 2)
        self.P *= (HEAVIEST - LIGHTEST) ** 2 / 12
        self.Q = np.diag([0.0] * 4 + [setting.ekf_drift**2] * 2)
        self.R *= max(setting.noise, 1e-5) ** 2

    @property
    def parameters(self) -> dict[str, float]:
        return {"mass": self.x[4], "length": self.x[5]}

    def gap(self) -> None:
        self._force = None

    def predict_x(self, u: Array) -> None:
        nudged = self.x + np.vstack([np.zeros(6), 1e-6 * np.eye(6)])
        ends = self._dynamics.advance_many(nudged[:, :4], np.tile(u, (7, 1)), nudged[:, 4:])
        self.x[:4], self.F[:4] = ends[0], 1e6 * (ends[1:] - ends[0]).T

    def observe(self, y: Array, u: Array) -> None:
        if self._force is None:
            self.x[:4], self.P = y, np.block([[self.R, np.zeros((4, 2))], [np.zeros((2, 4)), self.P[4:, 4:]]])
        else:
            self.predict(self._force)
            self.update(y, lambda _: np.eye(4, 6), lambda x: x[:4])
            self.x[4:] = self.x[4:].clip(LIGHTEST, HEAVIEST)
        self._force = u


def run(seed: int, poles: int) -> dict[str, dict[str, Trace]]:
    """Each estimator's trace in each setting."""
    plant, found = PoleCart(), {}
    for name, setting in SETTINGS.items():
        rng = np.random.default_rng(seed)
        if setting.dither_n is None:
            steps = Protocol().run(plant, rng, poles, STEPS_A_POLE)
        else:
            steps = _balance(plant, rng, poles, setting)
        estimators = {
            "CDN": CDN.published(plant),
            "Gradient descent": GradientDescent(plant),
            "EKF": JointFilter(plant, setting),
            "Discerner, ours": Discerner(plant, noise=setting.noise),
        }
        found[name] = {label: _follow(one, plant, steps, setting) for label, one in estimators.items()}
    return found


def _balance(plant: PoleCart, rng: np.random.Generator, poles: int, setting: Setting) -> Transitions:
    """One unbroken run, under a regulator that is told each pole."""
    truth = rng.uniform(LIGHTEST, HEAVIEST, (poles, 2))
    state, seen, forces = np.zeros(4), [rng.normal(0, setting.noise, 4)], []
    for pole in truth:
        gains = balancing_gains(plant, 0, pole)
        for dither in setting.dither_n * rng.uniform(-1, 1, (STEPS_A_POLE, 1)):
            forces.append(np.clip(dither - gains @ seen[-1], -20, 20))
            state = plant.advance(state, forces[-1], pole)
            seen.append(rng.normal(state, setting.noise))
    return Transitions(np.array(seen[:-1]), np.array(forces), np.array(seen[1:]), truth.repeat(STEPS_A_POLE, axis=0))


def _follow(estimator: Any, plant: PoleCart, steps: Transitions, setting: Setting) -> Trace:
    estimates, began = [list(estimator.parameters.values())], time.process_time()
    for k, next_force in enumerate(np.roll(steps.u, -1, axis=0)):
        if k == 0 or setting.dither_n is None:
            estimator.gap()
            estimator.observe(steps.before[k], steps.u[k])
        estimator.observe(steps.after[k], next_force)
        estimates.append(list(estimator.parameters.values()))
    microseconds = 1e6 * (time.process_time() - began) / len(steps.u)
    expected = plant.dynamics.advance_many(steps.before, steps.u, np.array(estimates[:-1]))
    return Trace(steps.truth, np.array(estimates[1:]), np.sum((expected - steps.after) ** 2, axis=1), microseconds)
