"""Linear rigs with several inputs, outputs and resonances, whose gains and order are known."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, signal

NOISE = 0.05  # of each output's deviation
GIVEN = 100  # rows, before a free run


class Verdict(NamedTuple):
    error: float
    """Of a free run against the outputs without noise, in deviations."""
    intervals_missed: float
    covered: float
    """The share of new readings inside the prediction band."""


class LinearRig:
    """`speeds` are the least and the greatest natural frequency, in radians a sample."""

    def __init__(self, width, order, seed, damping=(0.05, 0.6), speeds=(0.05, 1.0)):
        self.random = random = np.random.default_rng([seed, width, order])
        frequency, ratio = np.exp(random.uniform(*np.log(speeds), order // 2)), random.uniform(*damping, order // 2)
        poles = np.exp(frequency * (-ratio + 1j * np.sqrt(1 - ratio**2)))
        self.A = linalg.block_diag(*([[pole.real, pole.imag], [-pole.imag, pole.real]] for pole in poles))
        self.B = random.standard_normal((order, width)) * np.sqrt(1 - abs(poles) ** 2).repeat(2)[:, None]
        self.C = random.standard_normal((width, order))
        self.gains = self.C @ np.linalg.solve(np.eye(order) - self.A, self.B)

    def respond(self, u):
        return signal.dlsim((self.A, self.B, self.C, 0 * self.gains, 1), u)[1]

    def record(self, rows):
        u = (-1.0) ** np.cumsum(self.random.random((rows, len(self.C))) < 0.2, axis=0)
        y = self.respond(u)
        return u, y + NOISE * y.std(axis=0) * self.random.standard_normal(y.shape)

    def judge(self, model):
        u, y = self.record(1500)
        band, true = model.predict(u, y[:GIVEN]), self.respond(u)
        error = np.mean(np.sqrt(np.mean((band.mean - true)[GIVEN:] ** 2, axis=0)) / true.std(axis=0))
        missed = [value not in gain for value, gain in zip(self.gains.flat, model.gains.values(), strict=True)]
        return Verdict(
            float(error), float(np.mean(missed)), float(np.mean(((band.low <= y) & (y <= band.high))[GIVEN:]))
        )
