"""Potts and Sammut's 2D function and their cart and pendulum, as samples to learn from and to test on."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_are

from rtsid import Plant
from rtsid.plants import Cart

Array = NDArray[np.float64]

GRAVITY = 9.81
TRACK_END = 2.0
MOST_FORCE = 7.0
SENSOR_NOISE = 0.1


class Task(NamedTuple):
    x: Array
    y: Array
    test_x: Array
    test_y: Array

    def scaled(self) -> Task:
        """Every column from -1 to 1 over the training samples, which gives RFWR's settings a meaning."""

        def scale(values: Array, by: Array) -> Array:
            return 2 * (values - by.min(axis=0)) / np.ptp(by, axis=0) - 1

        return Task(
            scale(self.x, self.x), scale(self.y, self.y), scale(self.test_x, self.x), scale(self.test_y, self.y)
        )


def surface(x: Array) -> Array:
    """Equation 2."""
    first, second = x[..., 0] ** 2, x[..., 1] ** 2
    return np.maximum.reduce([np.exp(-10 * first), np.exp(-50 * second), 1.25 * np.exp(-5 * (first + second))])


def function_2d(rng: np.random.Generator, samples: int, tests: int, noise: float = 0.1) -> Task:
    x, test_x = rng.uniform(-1, 1, (samples, 2)), rng.uniform(-1, 1, (tests, 2))
    return Task(x, rng.normal(surface(x), noise)[:, None], test_x, surface(test_x)[:, None])


def cart(rng: np.random.Generator, samples: int, tests: int) -> Task:
    x, y = _swing(rng, samples)
    test_x, test_y = _swing(rng, 2 * tests)
    drawn = rng.permutation(2 * tests)[:tests]
    return Task(x, rng.normal(y, SENSOR_NOISE), test_x[drawn], test_y[drawn]).scaled()


def balancing_gains(plant: Plant, upright: float, parameters: Array | None, force_cost: float = 1) -> Array:
    """A linear-quadratic regulator in which each state costs 1 at the end of its range."""
    A, B = plant.linearize([0, 0, upright, 0], [0], parameters)
    costs = np.array([4 / (high - low) ** 2 for low, high in (plant.states | plant.inputs).values()])
    to_go = solve_discrete_are(A, B, np.diag(costs[:4]), force_cost * costs[4])
    return (B.T @ to_go @ A / (force_cost * costs[4] + B.T @ to_go @ B))[0]


class _Acrobat:
    """Swings the pendulum up, balances it for a second or two, brings it down, and starts again."""

    def __init__(self, plant: Cart, rng: np.random.Generator) -> None:
        self._gains, self._rng = balancing_gains(plant, math.pi, None, force_cost=3), rng
        self._to_balance, self._to_rest = 30, 0

    def force(self, seen: Array) -> float:
        x, v, theta, omega = seen.tolist()
        tilt = math.remainder(theta - math.pi, math.tau)
        if self._to_rest:
            self._to_rest -= 1
        elif abs(tilt) < 0.35 and abs(x + 0.4 * v) < 1.3:
            self._to_balance -= 1
            if not self._to_balance:
                self._to_balance, self._to_rest = self._rng.integers((20, 30), (40, 70)).tolist()
            return -float(self._gains @ (x, v, tilt, omega))
        sin, cos = math.sin(theta), math.cos(theta)
        height = (2 - cos**2) * omega**2 / (4 * GRAVITY) - cos  # the swing's energy: -1 hanging, 1 upright
        shortfall = (-1 if self._to_rest else 1) - height
        centring = 2.5 * (x - sin / 2) + 3.5 * (v - omega * cos / 2)
        return 5 * math.tanh(1.2 * shortfall * omega * cos) - centring


def _swing(rng: np.random.Generator, samples: int) -> tuple[Array, Array]:
    """Rows of [state, force], and the next states. The next angle is not wrapped, so that it has no jump."""
    plant = Cart()
    acrobat, physics, derivative = _Acrobat(plant, rng), plant.values(None), plant.dynamics.derivative
    before, after, state = np.empty((samples, 5)), np.empty((samples, 4)), np.zeros(4)
    for k, noise in enumerate(rng.normal(0, SENSOR_NOISE, (samples, 4))):
        before[k, :4] = state
        before[k, 4] = min(max(acrobat.force(state + noise), -MOST_FORCE), MOST_FORCE)
        force = before[k, 4:]
        for _ in range(5):
            state += 0.01 * derivative(state, force, physics)
            if abs(state[0]) > TRACK_END:
                state[:2] = math.copysign(TRACK_END, state[0]), 0
        after[k] = state
        state[2] = math.remainder(state[2], math.tau)
    return before, after
